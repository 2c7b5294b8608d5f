"""Training of the localizer, which finds the box that a cropping classifier is given."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from tellapart.backends.base import Backend
from tellapart.backends.selection import create_backend
from tellapart.config.parsing import UserConfig
from tellapart.config.resolution import DatasetStats, resolve_config
from tellapart.config.resolved import AugmentConfig, FitConfig, ResolvedConfig, TrainingStage
from tellapart.config.schema import DEFAULT_MUON_RATE
from tellapart.data.image_cache import ImageCache
from tellapart.data.preparation import ImageSubset
from tellapart.imaging.boxes import Boxes
from tellapart.imaging.decoding import FULL_BOX
from tellapart.models.backbones import create_backbone
from tellapart.models.classifier import ImageModel, build_classifier
from tellapart.models.cropping import Cropper
from tellapart.models.localizer import (
    LOCALIZER_BACKBONE,
    build_box_localizer,
    build_saliency_localizer,
    decode_boxes,
)
from tellapart.models.weights import (
    LOCALIZER_PREFIX,
    load_localizer,
    load_tensors,
    restore_localizer,
    save_tensors,
    select_prefixed,
)
from tellapart.runs.manifest import CroppingRecord
from tellapart.training.loader import iter_eval_batches
from tellapart.training.loop import FitData, fit_model
from tellapart.training.tasks import LocalizationTask, create_classification_task

_BATCH_SIZE = 32
_MAX_STEP_COUNT = 400  # A box is learned quickly.
_TIME_LIMIT_FRACTION = 0.25  # Of the epochs, under a time limit that the classifier shares.
_MAX_SALIENCY_SAMPLE_COUNT = 6_000


@dataclass(frozen=True)
class LocalizationResult:
    """A localizer on the CPU, and the boxes that the classifier trains and validates on."""

    localizer: ImageModel
    boxes: Boxes  # The training images' and then the validation images', without the margin.
    record: CroppingRecord

    def build_cropper(self, crop_size: int, margin: float, median_image_size: float) -> Cropper:
        """Build a cropper whose input is large enough to leave a small subject some pixels."""
        size = self.record["locator_size"]
        # A whole multiple, so that average pooling can downsample it for the localizer.
        input_size = size * max(2, round(min(median_image_size, 1.75 * crop_size) / size))
        return Cropper(self.localizer, size, input_size, crop_size, margin)

    def save(self, path: Path) -> None:
        tensors = self.localizer.state_dict(prefix=LOCALIZER_PREFIX)
        save_tensors(path, tensors | {"boxes": torch.from_numpy(self.boxes)}, self.record)

    @classmethod
    def load(cls, path: Path) -> "LocalizationResult":
        tensors, record = load_tensors(path)
        weights = select_prefixed(tensors, LOCALIZER_PREFIX)
        localizer = restore_localizer(weights, record["locator_size"])
        return cls(localizer, tensors["boxes"].numpy(), record)


def get_localizer_size(classifier_size: int) -> int:
    """Return an input size at which localizing costs under half as much as classifying."""
    return min(max(32 * int(classifier_size * 0.7 / 32), 64), 160)


def build_localizer_config(config: ResolvedConfig, image_count: int) -> FitConfig:
    """Return the settings for box regression: as many epochs as the classifier, up to a limit."""
    epochs = config.fit.epochs * (_TIME_LIMIT_FRACTION if config.time_limit_seconds else 1)
    epochs = min(epochs, _MAX_STEP_COUNT * _BATCH_SIZE / image_count)
    # Moving the subject is what teaches localization. Rotation would loosen the boxes.
    augment = AugmentConfig(
        min_area=0.5,
        shift=0.15,
        zoom=0.35,
        flip_horizontal=config.fit.augment.flip_horizontal,
        flip_vertical=config.fit.augment.flip_vertical,
        saturation=0.2,
        brightness=0.2,
        contrast=0.2,
    )
    return FitConfig(
        stages=(TrainingStage(epochs, frozen_stage_count=4, muon_learning_rate=0.005),),
        image_sizes=(get_localizer_size(config.model.image_size),),
        batch_size=_BATCH_SIZE,
        seed=config.fit.seed,
        augment=augment,
    )


def build_saliency_config(config: ResolvedConfig, image_count: int) -> ResolvedConfig:
    """Return a short, shallow `fast` training: a longer one attends to ever smaller parts."""
    augment = config.fit.augment
    settings = {
        "seed": config.fit.seed,
        "frozen": 6,
        "muon_rate": DEFAULT_MUON_RATE,
        "sizes": [max(get_localizer_size(config.model.image_size) - 32, 64)],
        "flip_horizontal": augment.flip_horizontal,
        "keep_orientation": augment.unflipped_classes,
        "saturation": augment.saturation,
        "brightness": augment.brightness,
        "contrast": augment.contrast,
    }
    stats = DatasetStats(image_count, config.model.image_size)
    fast = ResolvedConfig.from_settings(resolve_config(UserConfig("fast", settings), stats))
    max_epochs = _MAX_SALIENCY_SAMPLE_COUNT / image_count
    epochs = min(fast.fit.epochs / 2, config.fit.epochs / 2, max_epochs)
    stage = replace(fast.fit.stages[0], epochs=epochs)
    return replace(fast, fit=replace(fast.fit, stages=(stage,)))


def predict_boxes(backend: Backend, subsets: Sequence[ImageSubset]) -> Boxes:
    """Return the localizer's box for each image of each subset."""
    batches = (batch for samples in subsets for batch in iter_eval_batches(samples))
    return decode_boxes(backend.predict_batches(batches)).double().numpy()


@dataclass(frozen=True)
class LocalizerTrainer:
    """Trains or inherits a localizer for the images of `data`, on one process.

    Attributes:
        open_cache: Opens the cache of `data`'s whole images at a size, resized bilinearly.
        weights_path: The user's file of the localizer backbone's pretrained weights.
    """

    config: ResolvedConfig
    data: FitData
    labels: list[str]
    open_cache: Callable[[int], AbstractContextManager[ImageCache]]
    weights_path: Path | None
    device: torch.device

    def fit_from_boxes(self, boxes: Boxes) -> LocalizationResult:
        """Regress `boxes`. Training images keep theirs, and validation images get predictions."""
        train_boxes, val_boxes = np.split(boxes, [len(self.data.train)])
        fit_config = build_localizer_config(self.config, len(train_boxes))
        (size,) = fit_config.image_sizes
        backbone = create_backbone(LOCALIZER_BACKBONE, self.weights_path)
        backend = create_backend(build_box_localizer(backbone, size), self.device)
        task = LocalizationTask(train_boxes, val_boxes)
        record = CroppingRecord(
            locator_size=size,
            kept_whole=int((train_boxes == FULL_BOX).all(1).sum()),
            locator_iou=None,
        )
        with self.open_cache(size) as cache:
            val = self.data.val.with_cache(cache)
            fit_data = FitData(self.data.train, val)
            fit_model(backend, fit_config, task, fit_data, "Training the locator")
            if len(val):
                _, record["locator_iou"] = task.validate(backend, val)
                val_boxes = predict_boxes(backend, [val])
        all_boxes = np.concatenate([train_boxes, val_boxes])
        return LocalizationResult(backend.model.cpu(), all_boxes, record)

    def fit_weakly_supervised(self) -> LocalizationResult:
        """Train a small classifier, and derive boxes from its activations."""
        size = get_localizer_size(self.config.model.image_size)
        config = build_saliency_config(self.config, len(self.data.train))
        backbone = create_backbone(LOCALIZER_BACKBONE, self.weights_path)
        classifier = build_classifier(backbone, "norm", len(self.labels))
        task = create_classification_task(
            classifier, self.data.train.targets, config.label_smoothing
        )
        with self.open_cache(size) as cache:
            data = FitData(self.data.train.with_cache(cache), self.data.val.with_cache(cache))
            backend = create_backend(classifier, self.device)
            fit_model(backend, config.fit, task, data, "Finding the subject")
        return self._apply_localizer(
            build_saliency_localizer(backbone, size, classifier.head), size
        )

    def inherit_localizer(self, run_directory: Path) -> LocalizationResult:
        """Apply an earlier run's localizer without training it."""
        return self._apply_localizer(*load_localizer(run_directory, self.labels))

    def _apply_localizer(self, localizer: ImageModel, size: int) -> LocalizationResult:
        with self.open_cache(size) as cache:
            subsets = [self.data.train.with_cache(cache), self.data.val.with_cache(cache)]
            boxes = predict_boxes(create_backend(localizer, self.device), subsets)
        record = CroppingRecord(locator_size=size, kept_whole=0, locator_iou=None)
        return LocalizationResult(localizer.cpu(), boxes, record)
