"""The phases that fit one model: the run's final model, or one fold's in cross-validation."""

import copy
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch

from tellapart.backends.base import Backend
from tellapart.backends.distributed import DistributedContext
from tellapart.backends.selection import create_backend
from tellapart.config.resolution import DatasetStats
from tellapart.config.resolved import FitConfig, ResolvedConfig
from tellapart.config.schema import TrainConfig
from tellapart.data.preparation import ImageSubset
from tellapart.events import ProgressUpdated, emit_event
from tellapart.imaging.boxes import Boxes
from tellapart.models.classifier import build_classifier
from tellapart.models.localizer import LOCALIZER_BACKBONE
from tellapart.models.teachers import TEACHERS
from tellapart.models.weights import load_classifier
from tellapart.training.auto_settings.resolution import resolve_auto_settings
from tellapart.training.batch_norm import compensate_batch_norm
from tellapart.training.checkpoint import CheckpointWriter, restore_checkpoint
from tellapart.training.distillation import add_online_teacher
from tellapart.training.loader import iter_eval_batches
from tellapart.training.localization import LocalizationResult, LocalizerTrainer
from tellapart.training.loop import FitData, StepProgress, TrainState, iter_training
from tellapart.training.pseudo_labels import TrainingPool, build_training_pool, concatenate_images
from tellapart.training.schedule import TimeBudget
from tellapart.training.tasks import TrainingTask, create_classification_task
from tellapart.training.teacher_features import compute_teacher_features
from tellapart.workflows.time_budget import estimate_finalize_seconds, start_time_budget
from tellapart.workflows.train_arguments import TrainArguments
from tellapart.workflows.train_data import TrainingImages, open_fit_caches

_FIRST_ROUND_FRACTION = 0.35  # Of the main round's samples.
_MAX_FIRST_ROUND_EPOCHS = 40


@dataclass(frozen=True)
class ProgressSpan:
    """The part of the "Training" progress, from 0 to 1, that one training loop covers."""

    start: float = 0.0
    end: float = 1.0

    @classmethod
    def for_model(cls, model_index: int, model_count: int) -> "ProgressSpan":
        return cls(model_index / model_count, (model_index + 1) / model_count)

    def split_at(self, fraction: float) -> tuple["ProgressSpan", "ProgressSpan"]:
        middle = self.start + fraction * (self.end - self.start)
        return ProgressSpan(self.start, middle), ProgressSpan(middle, self.end)

    def emit_step(self, step: StepProgress) -> None:
        """Emit the overall progress, with the epoch if this is the run's last loop."""
        completed = self.start + step.progress * (self.end - self.start)
        epochs = (step.epoch, step.epoch_count) if self.end == 1 else ()
        emit_event(ProgressUpdated("Training", completed, 1, *epochs))


def _build_first_round_config(resolved: ResolvedConfig, unlabeled_ratio: float) -> FitConfig:
    """Return a training on the labelled images, with a fraction of the main round's steps."""
    config = resolved.fit
    factor = _FIRST_ROUND_FRACTION
    # Under a time limit, `epochs` already estimates the whole budget in labelled epochs.
    if not resolved.time_limit_seconds:
        factor *= 1 + unlabeled_ratio
    factor = min(factor, _MAX_FIRST_ROUND_EPOCHS / config.epochs)
    stages = tuple(replace(stage, epochs=stage.epochs * factor) for stage in config.stages)
    return replace(config, stages=stages, keep_best_epoch=False, early_stopping_patience=0)


def _fit_without_checkpoints(
    backend: Backend, config: FitConfig, task: TrainingTask, data: FitData, span: ProgressSpan
) -> None:
    for record in iter_training(backend, config, task, data.without_validation(), TrainState()):
        if isinstance(record, StepProgress):
            span.emit_step(record)


@dataclass(frozen=True)
class ModelFitter:
    """The inputs that all of a run's models share. None of them depends on the labels' values."""

    arguments: TrainArguments
    images: TrainingImages
    stats: DatasetStats
    unlabeled: ImageSubset | None
    labels: list[str]
    pretrained_backbone: Any  # None when starting from a run.
    device: torch.device
    distributed: DistributedContext

    def build_backend(self, settings: TrainConfig) -> Backend:
        """Build a new classifier from the parent run, or else from the pretrained backbone."""
        torch.manual_seed(settings.seed)
        if self.arguments.parent_directory:
            model = load_classifier(self.arguments.parent_directory, self.labels)
        else:
            backbone = copy.deepcopy(self.pretrained_backbone)
            model = build_classifier(backbone, settings.head, len(self.labels))
        return create_backend(model, self.device, distributed=self.distributed)

    def measure_auto_settings(
        self, settings: TrainConfig, backend: Backend, data: FitData
    ) -> TrainConfig:
        """Resolve the "auto" settings on rank 0, from the training images only."""
        is_pretrained = self.arguments.parent_directory is None
        return self.distributed.run_on_primary(
            resolve_auto_settings, settings, backend, data.train, is_pretrained
        )

    def fit_localizer(
        self, config: ResolvedConfig, data: FitData, boxes: Boxes | None
    ) -> LocalizationResult:
        """Inherit or train a localizer. `boxes` has a row for each image of the cache."""
        arguments = self.arguments
        weights_path = arguments.weights_path if config.model.name == LOCALIZER_BACKBONE else None
        trainer = LocalizerTrainer(
            config, data, self.labels, self.images.open_cache, weights_path, self.device
        )
        if arguments.parent_directory and "crop" not in arguments.user_config.settings:
            return trainer.inherit_localizer(arguments.parent_directory)
        if boxes is None:
            return trainer.fit_weakly_supervised()
        return trainer.fit_from_boxes(boxes[[*data.train.cache_indices, *data.val.cache_indices]])

    def open_fit_data(
        self,
        config: ResolvedConfig,
        data: FitData,
        localization: LocalizationResult | None,
        stack: ExitStack,
    ) -> FitData:
        """Return `data` as the classifier trains on it. Caches stay open until `stack` closes."""
        boxes = localization.boxes if localization else None
        image_size = self.stats.median_image_size
        return open_fit_caches(
            self.images, data, config, boxes, image_size, self.distributed, stack
        )

    def fit_fold_classifier(
        self, config: ResolvedConfig, backend: Backend, data: FitData, span: ProgressSpan
    ) -> None:
        """Train on `data.train`, with no checkpoint and without looking at `data.val`."""
        task, data, span = self._prepare_main_round(config, backend, data, span)
        _fit_without_checkpoints(backend, config.fit, task, data, span)

    def fit_final_classifier(
        self, config: ResolvedConfig, backend: Backend, data: FitData, span: ProgressSpan
    ) -> TrainState:
        """Train from the run's last checkpoint, if it has one, and write new ones."""
        run_directory = self.arguments.run_directory
        task, data, span = self._prepare_main_round(config, backend, data, span)
        state = restore_checkpoint(run_directory, backend)
        time_budget = None
        if config.time_limit_seconds:
            time_budget = self._start_time_budget(config, backend, data, state)
        checkpoints = CheckpointWriter(run_directory, backend, state)
        for record in iter_training(backend, config.fit, task, data, state, time_budget):
            if isinstance(record, StepProgress):
                span.emit_step(record)
            else:
                checkpoints.save_if_due()
                emit_event(record)
        # If the ONNX export or the report then fails, --resume repeats no training.
        checkpoints.save_if_changed()
        return state

    def _prepare_main_round(
        self, config: ResolvedConfig, backend: Backend, data: FitData, span: ProgressSpan
    ) -> tuple[TrainingTask, FitData, ProgressSpan]:
        """Return the task and images of a model's main training, and what is left of `span`.

        With unlabelled images, a shorter training on the labels comes first, to pseudo-label them.
        """
        if config.compensates_batch_norm:
            compensate_batch_norm(backend, data.train, config.fit)
        task = create_classification_task(backend.model, data.train.targets, config.label_smoothing)
        if self.unlabeled is not None:
            first_span, span = span.split_at(_FIRST_ROUND_FRACTION / (1 + _FIRST_ROUND_FRACTION))
            unlabeled_ratio = len(self.unlabeled) / len(data.train)
            first_config = _build_first_round_config(config, unlabeled_ratio)
            _fit_without_checkpoints(backend, first_config, task, data, first_span)
            pool = self._pseudo_label(backend, data.train, self.unlabeled, config.uses_teachers)
            data = replace(data, augmentation_source=pool.samples)
            task = replace(task, train_targets=pool.soft_targets)
        if not config.distillation_weight:
            return task, data, span
        return add_online_teacher(task, data.train, backend, config.distillation_weight), data, span

    def _pseudo_label(
        self, backend: Backend, labeled: ImageSubset, unlabeled: ImageSubset, uses_teachers: bool
    ) -> TrainingPool:
        student_logits = backend.predict_batches(iter_eval_batches(unlabeled))
        features = None
        if uses_teachers:
            images = concatenate_images(labeled, unlabeled)
            features = self.distributed.run_on_primary(
                compute_teacher_features, TEACHERS, images, self.device
            )
        return build_training_pool(labeled, unlabeled, student_logits, features)

    def _start_time_budget(
        self, config: ResolvedConfig, backend: Backend, data: FitData, state: TrainState
    ) -> TimeBudget:
        """Return a time budget that follows rank 0's clock on every rank."""
        dataset = self.arguments.dataset
        finalize_seconds = self.distributed.run_on_primary(
            estimate_finalize_seconds,
            backend,
            config,
            data,
            dataset.train[0].path,
            len(dataset.test),
        )
        time_budget = start_time_budget(
            config.time_limit_seconds,
            overhead_seconds=time.monotonic() - self.arguments.start_time + finalize_seconds,
            resumed_seconds=sum(metrics.seconds for metrics in state.history),
        )
        return lambda: self.distributed.run_on_primary(time_budget)
