"""Precision-recall curves as inline SVG."""

import numpy as np

from tellapart.evaluation.precision_recall import PrecisionRecallCurve


def format_curve_points(curve: PrecisionRecallCurve) -> str:
    """Format `curve` as the `points` of an SVG polyline in a 100 x 100 box, with y downwards.

    A report has hundreds of these, which Matplotlib would take minutes to draw. Each precision
    holds until the recall before it, so that the area under the line is the average precision.
    """
    has_new_positive = np.diff(curve.true_positives, prepend=0) > 0
    x = np.rint(100 * curve.recall[has_new_positive]).astype(int)
    y = np.rint(100 - 100 * curve.precision[has_new_positive]).astype(int)
    points = []
    previous_x = 0
    for current_x, current_y in dict(zip(x.tolist(), y.tolist(), strict=True)).items():
        points += [f"{previous_x},{current_y}", f"{current_x},{current_y}"]
        previous_x = current_x
    return " ".join(points)
