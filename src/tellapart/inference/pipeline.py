"""Run a model over the caller's images, on every core and in input order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tellapart.errors import ConfigError, UnreadableImageError
from tellapart.inference.heatmaps import HeatmapWriter
from tellapart.inference.inputs import InputImage, InputReader, Inputs, check_inputs_type
from tellapart.inference.predictions import Prediction
from tellapart.inference.predictor import Predictor
from tellapart.inference.sorting import ImageSorter
from tellapart.utils.arguments import parse_optional_path
from tellapart.utils.concurrency import map_in_order
from tellapart.utils.extras import require_extra

ORDERS = ("input", "uncertainty")
MIN_FRAME_INTERVAL = 0.001  # In seconds: the resolution of timestamps.


@dataclass(frozen=True)
class PredictOptions:
    """The options of `Model.predict`, which documents them."""

    top: int
    order: str
    every: float | None
    explain: Path | None
    sort_into: Path | None


def parse_predict_options(
    top: object, order: object, every: object, explain: object, sort_into: object
) -> PredictOptions:
    """Validate the arguments of `Model.predict`, or raise ConfigError."""
    if isinstance(top, bool) or not isinstance(top, int | np.integer):
        raise ConfigError(f"'top' must be an int, got {type(top).__name__}.")
    if top < 1:
        raise ConfigError(f"'top' must be at least 1, got {top}.")
    if not isinstance(order, str) or order not in ORDERS:
        raise ConfigError(f"'order' must be 'input' or 'uncertainty', got {order!r}.")
    return PredictOptions(
        top=int(top),
        order=order,
        every=None if every is None else _parse_frame_interval(every),
        explain=parse_optional_path("explain", explain),
        sort_into=parse_optional_path("sort_into", sort_into),
    )


def _parse_frame_interval(every: object) -> float:
    if isinstance(every, bool) or not isinstance(every, Real):
        raise ConfigError(f"'every' must be a number, got {type(every).__name__}.")
    if not MIN_FRAME_INTERVAL <= float(every) < math.inf:
        raise ConfigError(
            f"'every' must be finite and at least {MIN_FRAME_INTERVAL} seconds, got {every}."
        )
    return float(every)


def predict_images(
    predictor: Predictor, inputs: Inputs, options: PredictOptions, *, is_streaming: bool
) -> Iterator[Prediction]:
    """Return an iterator over the predictions for `inputs`.

    If `is_streaming`, an item of an iterator gets its prediction before the next one is read.
    """
    check_inputs_type(inputs)
    if options.every is not None:
        require_extra("video", "Reading a video")
    reader = InputReader(predictor.decode_options, options.every, options.sort_into)
    sorter = ImageSorter(options.sort_into, predictor) if options.sort_into else None
    heatmap_writer = HeatmapWriter(options.explain, predictor) if options.explain else None

    def predict_image(job: tuple[InputImage, str]) -> tuple[InputImage, Prediction]:
        image, heatmap_stem = job
        try:
            outputs = predictor.run_model(predictor.preprocess_image(image.get_source()))
            prediction = Prediction.from_outputs(predictor, outputs, options.top)
            if heatmap_writer:
                prediction = heatmap_writer.write_heatmaps(heatmap_stem, image, outputs, prediction)
        except UnreadableImageError as error:
            prediction = Prediction(None, error=str(error))
        return image, replace(prediction, path=image.path, timestamp=image.timestamp)

    def iter_predictions() -> Iterator[Prediction]:
        # Names are reserved and copies are made in this thread, so that they are deterministic.
        jobs = (
            (image, heatmap_writer.reserve_stem(image.stem) if heatmap_writer else "")
            for image in reader.iter_images(inputs)
        )
        results = map_in_order(
            predict_image, jobs, is_barrier=lambda job: is_streaming and job[0].is_live
        )
        for image, prediction in results:
            if sorter:
                sorter.copy_image(image, prediction)
            yield prediction

    predictions = iter_predictions()
    return _sort_by_uncertainty(predictions) if options.order == "uncertainty" else predictions


def _sort_by_uncertainty(predictions: Iterator[Prediction]) -> Iterator[Prediction]:
    """Yield the most uncertain prediction first and errors last. Ties keep their order."""
    yield from sorted(
        predictions, key=lambda item: math.inf if item.uncertainty is None else -item.uncertainty
    )


def compute_output(predictor: Predictor, inputs: Inputs, name: str) -> npt.NDArray[np.float32]:
    """Return the model's output `name` as `[N, width]`, with a row for each image of `inputs`.

    Raises:
        UnreadableImageError: An image cannot be read. Skipping it would misalign the rows.
    """

    def compute_row(job: tuple[int, InputImage]) -> Any:
        index, image = job
        try:
            return predictor.run_model(predictor.preprocess_image(image.get_source()))[name]
        except UnreadableImageError as error:
            source = f" ({image.path})" if image.path else ""
            raise UnreadableImageError(
                f"Cannot read the image at index {index} of 'photos'{source}: {error}."
            ) from error

    images = InputReader(predictor.decode_options).iter_images(inputs)
    rows = list(map_in_order(compute_row, enumerate(images)))
    if not rows:
        blank_image = np.zeros((predictor.size, predictor.size, 3), np.uint8)
        return np.empty((0, len(predictor.run_model(blank_image)[name])), np.float32)
    return np.stack(rows, dtype=np.float32)
