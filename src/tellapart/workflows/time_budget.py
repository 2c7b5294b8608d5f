"""The setting `minutes`, which limits the whole command and not only its training loop."""

import copy
import logging
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from tellapart.backends.base import Backend
from tellapart.config.resolved import ResolvedConfig
from tellapart.errors import UnreadableImageError
from tellapart.imaging.decoding import load_image
from tellapart.training.batch_norm import BATCH_NORM_IMAGE_COUNT
from tellapart.training.loader import iter_eval_batches
from tellapart.training.loop import FitData
from tellapart.training.schedule import TimeBudget
from tellapart.utils.concurrency import get_core_count
from tellapart.workflows.train_calibration import MAX_REFERENCE_IMAGES

logger = logging.getLogger(__name__)

_MIN_TRAINING_FRACTION = 0.25  # Of the time limit, however long the other phases take.
_TIMED_BATCH_SIZE = 4
_ONNX_TIME_RATIO = 0.45  # ONNX Runtime's time for an image, relative to stock PyTorch's.
_CROPPING_TIME_RATIO = 1.5
_WRITING_SECONDS = 2.0  # For the model file and the report.


def _measure_seconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, number=1, repeat=3))


def estimate_finalize_seconds(
    backend: Backend, config: ResolvedConfig, data: FitData, sample_path: Path, test_count: int
) -> float:
    """Estimate the time of the phases after training, by timing this model on this machine."""
    model = copy.deepcopy(backend.model).cpu().eval()
    pixels = torch.from_numpy(next(iter_eval_batches(data.train, _TIMED_BATCH_SIZE)))
    with torch.no_grad():
        scoring_seconds = _ONNX_TIME_RATIO * _measure_seconds(partial(model, pixels)) / len(pixels)
    scoring_seconds *= torch.get_num_threads() / get_core_count()
    decoding_seconds = 0.0
    with suppress(UnreadableImageError):
        decode = partial(load_image, sample_path, config.model.image_size, config.model.resample)
        decoding_seconds = _measure_seconds(decode) / get_core_count()

    scored_count = 2 * len(data.val) + min(len(data.train), MAX_REFERENCE_IMAGES) + test_count
    decoded_count = scored_count if config.crop else test_count  # The cache holds only crops.
    if backend.device.type == "cpu":
        scored_count += len(data.val)
        if config.fit.recompute_batch_norm:
            scored_count += min(len(data.train), BATCH_NORM_IMAGE_COUNT)
        if config.fit.refit_output_layer:
            scored_count += len(data.train)
    if config.crop:
        scoring_seconds *= _CROPPING_TIME_RATIO
    return _WRITING_SECONDS + decoded_count * decoding_seconds + scored_count * scoring_seconds


def start_time_budget(
    limit_seconds: float,
    overhead_seconds: float,
    resumed_seconds: float,
    clock: Callable[[], float] = time.monotonic,
) -> TimeBudget:
    """Start timing the training loop.

    Args:
        overhead_seconds: The time of the phases before and after the loop.
        resumed_seconds: The time of the epochs that a resumed run has already trained.
    """
    start_time = clock()
    training_seconds = limit_seconds - overhead_seconds
    if training_seconds < _MIN_TRAINING_FRACTION * limit_seconds:
        training_seconds = _MIN_TRAINING_FRACTION * limit_seconds
        minutes = (overhead_seconds + training_seconds) / 60
        logger.info(f"Preparing and scoring take most of the time. Expect {minutes:.1f} minutes.")
    return lambda: (resumed_seconds + clock() - start_time) / training_seconds
