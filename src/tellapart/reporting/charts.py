"""The report's plots. Users' labels never reach Matplotlib, which would parse `$` as mathtext."""

import io
from collections.abc import Sequence
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tellapart.evaluation.intervals import Rate
from tellapart.reporting.recommendations import ConfidenceLevel
from tellapart.runs.history import EpochMetrics

_GRAY = "#8a94a0"
_BLUE = "#1769aa"
_MAX_MARKED_EPOCHS = 40


def _create_figure(title: str, x_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.2, 3.2))
    figure.subplots_adjust(left=0.12, right=0.96, bottom=0.15, top=0.9)
    axes = figure.add_subplot(xlabel=x_label)
    axes.set_title(title, loc="left")
    axes.grid(color="#e6e9ec")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _render_svg(figure: Figure, axes: Axes, is_percentage: bool) -> bytes:
    if is_percentage:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, -0.01), min(top, 1.01))
    axes.legend(frameon=False)
    buffer = io.BytesIO()
    FigureCanvasSVG(figure).print_svg(buffer, metadata={"Date": None})
    return buffer.getvalue()


def _draw_interval_band(
    axes: Axes, positions: Sequence[float], rates: Sequence[Rate], color: str, label: str = ""
) -> None:
    """Shade the 95% interval of each of `rates`. Only a band with a `label` is in the legend."""
    _, lows, highs = zip(*(rate.estimate for rate in rates), strict=True)
    axes.fill_between(positions, lows, highs, color=color, alpha=0.18, label=label)


def plot_history(
    history: Sequence[EpochMetrics], metric: Literal["loss", "accuracy"], validation_count: int
) -> bytes:
    """Plot `metric` against the epoch, as an SVG. A `validation_count` of 0 omits the interval."""
    figure, axes = _create_figure(metric.capitalize(), "Epoch")
    marker = "o" if len(history) <= _MAX_MARKED_EPOCHS else None
    for split, label, color in (("train", "training", _GRAY), ("val", "validation", _BLUE)):
        points = [(record.epoch, getattr(record, f"{split}_{metric}")) for record in history]
        points = [(epoch, value) for epoch, value in points if value is not None]
        if not points:
            continue
        epochs, values = zip(*points, strict=True)
        axes.plot(epochs, values, color=color, label=label, marker=marker, markersize=3)
        if (split, metric) == ("val", "accuracy") and validation_count:
            rates = [Rate.from_fraction(value, validation_count) for value in values]
            _draw_interval_band(axes, epochs, rates, color, "95% interval")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _render_svg(figure, axes, is_percentage=metric == "accuracy")


def plot_confidence_sweep(sweep: Sequence[ConfidenceLevel]) -> bytes:
    """Plot accuracy and coverage against the minimum accepted confidence, as an SVG."""
    figure, axes = _create_figure("Accepting only confident answers", "Least confidence accepted")
    levels, coverage, accuracy = zip(*sweep, strict=True)
    for rates, color, label in (
        (accuracy, _BLUE, "accuracy of those accepted"),
        (coverage, _GRAY, "photos accepted"),
    ):
        axes.plot(levels, [rate.estimate.value for rate in rates], color=color, label=label)
    _draw_interval_band(axes, levels, accuracy, _BLUE, "95% interval")
    _draw_interval_band(axes, levels, coverage, _GRAY)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _render_svg(figure, axes, is_percentage=True)
