"""Activation statistics on calibration images, and the choice of quantization parameters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tellapart.export.graph import Array, OnnxGraph
from tellapart.export.quantization.equalization import find_activation_floors
from tellapart.imaging.decoding import Pixels
from tellapart.utils.concurrency import map_in_order

_BIN_COUNT = 1024
_CLIPPING_WEIGHT = 4  # Rare large values decide the class, whereas rounding errors average out.
_MAX_SAMPLED_VALUES = 16_384  # per tensor and image


class QuantizationParams(NamedTuple):
    """An affine quantization: level `n`, from 0 to 255, stands for `scale * (n - zero_point)`."""

    scale: float
    zero_point: int

    @classmethod
    def from_range(cls, minimum: float, maximum: float) -> Self:
        """Return the parameters that cover `minimum`, `maximum` and 0."""
        minimum = min(minimum, 0)
        maximum = max(maximum, 0)
        scale = float(np.float32(max(maximum - minimum, 1e-6) / 255))
        return cls(scale, round(-minimum / scale))

    def quantize(self, values: Array) -> Array:
        """Round `values` to uint8 levels."""
        return np.asarray((np.rint(values / self.scale) + self.zero_point).clip(0, 255), np.uint8)


@dataclass(frozen=True)
class ChannelStatistics:
    """A tensor's per-channel statistics over all images and positions."""

    minimum: Array
    maximum: Array
    mean: Array


def measure_channel_statistics(
    graph: OnnxGraph, names: Sequence[str], images: Sequence[Pixels]
) -> dict[str, ChannelStatistics]:
    """Measure the tensors `names` on `images`."""

    def summarize_channels(_: str, values: Array) -> Array:
        channels = np.moveaxis(values, 1, 0).reshape(values.shape[1], -1)
        return np.stack([channels.min(1), channels.max(1), channels.mean(1)])

    by_image = _summarize_activations(graph, names, images, summarize_channels)
    by_tensor = map(np.stack, zip(*by_image, strict=True))
    return {
        name: ChannelStatistics(rows[:, 0].min(0), rows[:, 1].max(0), rows[:, 2].mean(0))
        for name, rows in zip(names, by_tensor, strict=True)
    }


def choose_quantization_params(
    graph: OnnxGraph, ranges: Mapping[str, tuple[float, float]], images: Sequence[Pixels]
) -> dict[str, QuantizationParams]:
    """Choose each tensor's parameters within `ranges`, by histogram-based MSE calibration."""
    names = list(ranges)

    def compute_histogram(name: str, values: Array) -> Array:
        minimum, maximum = ranges[name]
        sample = values.ravel()[:: values.size // _MAX_SAMPLED_VALUES | 1]
        sample = sample[sample != 0]  # Zero is always represented exactly.
        bins = ((sample - minimum) * (_BIN_COUNT / max(maximum - minimum, 1e-6))).astype(np.intp)
        return np.bincount(bins.clip(max=_BIN_COUNT - 1), minlength=_BIN_COUNT)

    by_image = _summarize_activations(graph, names, images, compute_histogram)
    histograms = sum(map(np.stack, by_image), np.zeros((1, 1)))
    return {
        name: _minimize_squared_error(histogram, *ranges[name])
        for name, histogram in zip(names, histograms, strict=True)
    }


def _summarize_activations(
    graph: OnnxGraph,
    names: Sequence[str],
    images: Sequence[Pixels],
    summarize: Callable[[str, Array], Array],
) -> Iterator[list[Array]]:
    """Yield, for each image, `summarize(name, values)` of each tensor in `names`."""
    run_graph = graph.create_runner(names)
    floors = find_activation_floors(graph)

    def summarize_image(pixels: Pixels) -> list[Array]:
        tensors = run_graph(pixels)
        for name in floors.keys() & tensors.keys():
            tensors[name] = np.maximum(tensors[name], floors[name])
        return [summarize(name, tensors[name]) for name in names]

    return map_in_order(summarize_image, images)


def _minimize_squared_error(histogram: Array, minimum: float, maximum: float) -> QuantizationParams:
    """Search a grid of clipping bounds for the least sum of rounding and clipping error."""
    bin_centers = minimum + (np.arange(_BIN_COUNT) + 0.5) * (maximum - minimum) / _BIN_COUNT
    fractions = np.linspace(1, 0.1, 46)[:, None]
    lower_bounds = min(minimum, 0) * fractions
    upper_bounds = max(maximum, 0) * fractions
    lower_errors = (lower_bounds - bin_centers).clip(0) ** 2 @ histogram
    upper_errors = (bin_centers - upper_bounds).clip(0) ** 2 @ histogram
    rounding_errors = histogram.sum() * ((upper_bounds.T - lower_bounds) / 255) ** 2 / 12
    errors = rounding_errors + _CLIPPING_WEIGHT * (lower_errors[:, None] + upper_errors)
    lower_index, upper_index = np.unravel_index(errors.argmin(), errors.shape)
    return QuantizationParams.from_range(lower_bounds[lower_index, 0], upper_bounds[upper_index, 0])
