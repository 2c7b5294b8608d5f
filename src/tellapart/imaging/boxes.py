"""Box arithmetic. A box is left, top, right, bottom, in fractions of the upright image."""

from typing import Any

import numpy as np
import numpy.typing as npt

from tellapart.imaging.decoding import Box

Boxes = npt.NDArray[np.floating[Any]]


def compute_box_area(boxes: Boxes) -> Boxes:
    """Map `[..., 4]` boxes to their areas. An inverted box has area 0."""
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1))


def compute_iou(first: Boxes, second: Boxes) -> Boxes:
    """Compute the intersection over union (IoU) of `[..., 4]` boxes, with broadcasting."""
    top_left = np.maximum(first, second)[..., :2]
    bottom_right = np.minimum(first, second)[..., 2:]
    intersection = compute_box_area(np.concatenate([top_left, bottom_right], axis=-1))
    union = compute_box_area(first) + compute_box_area(second) - intersection
    return np.asarray(intersection / np.maximum(union, 1e-12))


def convert_center_boxes(center_boxes: Boxes) -> Boxes:
    """Convert rows of center x, center y, width and height to corners."""
    centers = center_boxes[..., :2]
    half_sizes = center_boxes[..., 2:] / 2
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)


def expand_box(box: Box | Boxes, margin: float) -> Box:
    """Add `margin` times the box's width and height on each side, and clip it to the image."""
    left, top, right, bottom = map(float, box)
    dx = margin * (right - left)
    dy = margin * (bottom - top)
    return max(left - dx, 0.0), max(top - dy, 0.0), min(right + dx, 1.0), min(bottom + dy, 1.0)
