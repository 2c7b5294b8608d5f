"""Plot accuracy against time for the README, with one panel per dataset."""

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

BLUE = "#1769aa"
GREY = "#66707c"
DISPLAY_NAMES = {"plain": "plain timm loop"}


def plot_accuracy_against_time(means, baselines, path):
    datasets = sorted({data for data, _ in means})
    figure = Figure(figsize=(4.6 * len(datasets), 3.4), layout="constrained")
    for axes, data in zip(
        figure.subplots(1, len(datasets), squeeze=False)[0], datasets, strict=True
    ):
        points = {
            name: (row["seconds"] / 60, row["top1"])
            for (dataset, name), row in means.items()
            if dataset == data
        }
        preset_points = sorted(point for name, point in points.items() if name not in baselines)
        axes.plot(*zip(*preset_points, strict=True), "o-", color=BLUE, label="Tellapart")
        for name, point in points.items():
            color, offset = (GREY, (-7, -3)) if name in baselines else (BLUE, (0, 8))
            axes.plot(*point, "s" if name in baselines else "o", color=color)
            style = {"textcoords": "offset points", "ha": "right", "color": color}
            axes.annotate(DISPLAY_NAMES.get(name, name), point, offset, **style)
        axes.set(xscale="log", xlabel="Minutes for the whole command", ylabel="Test accuracy")
        axes.set_title(data.capitalize(), loc="left")
        axes.margins(0.15)
        low, high = axes.get_xlim()
        ticks = [tick for tick in (0.2, 0.5, 1, 2, 5, 10, 20, 60) if low < tick < high]
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_ylim(top=min(axes.get_ylim()[1], 1))
        axes.locator_params("y", steps=[1, 2, 5, 10], nbins=6)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
        axes.grid(color="#e6e9ec")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(loc="upper left")
    with matplotlib.rc_context({"svg.hashsalt": "tellapart", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
