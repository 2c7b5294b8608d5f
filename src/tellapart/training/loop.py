"""The training loop. It yields records, and never prints, plots or writes."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tellapart.backends.base import Backend
from tellapart.config.resolved import FitConfig
from tellapart.data.preparation import ImageSubset
from tellapart.errors import TrainingError
from tellapart.events import ProgressUpdated, emit_event
from tellapart.runs.history import EpochMetrics
from tellapart.training.batch_norm import recompute_batch_norm_stats
from tellapart.training.linear_probe import refit_output_layer
from tellapart.training.loader import TrainLoader
from tellapart.training.optimizers import OptimizerGroup
from tellapart.training.schedule import Schedule, TimeBudget
from tellapart.training.tasks import TrainingTask


@dataclass(frozen=True)
class FitData:
    """The images of one training. `train` and `val` are at the model's inference size."""

    train: ImageSubset
    val: ImageSubset
    # What the loader samples instead of `train`: a higher resolution, or added pseudo-labels.
    augmentation_source: ImageSubset | None = None

    def without_validation(self) -> Self:
        return replace(self, val=self.val.select(np.arange(0)))


class StepProgress(NamedTuple):
    """The loop's record of one optimizer step."""

    progress: float  # The fraction of the training that is done.
    epoch: int
    epoch_count: int | None  # None under a time budget.


@dataclass
class TrainState:
    """What the loop needs, besides the model, to resume after an epoch."""

    history: list[EpochMetrics] = field(default_factory=list)
    optimizer_state: dict[str, Tensor] = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def find_best_epoch(history: list[EpochMetrics]) -> EpochMetrics:
    """Return the epoch with the best validation accuracy. The validation loss breaks ties."""
    return max(history, key=lambda epoch: (epoch.val_accuracy or 0, -(epoch.val_loss or 0)))


def count_plateaus(accuracies: list[float], patience: int) -> int:
    """Count the times that `patience` consecutive epochs failed to beat the best accuracy."""
    best_accuracy = -1.0
    stale_epoch_count = 0
    plateau_count = 0
    for accuracy in accuracies:
        stale_epoch_count = 0 if accuracy > best_accuracy else stale_epoch_count + 1
        best_accuracy = max(best_accuracy, accuracy)
        if stale_epoch_count == patience:
            stale_epoch_count = 0
            plateau_count += 1
    return plateau_count


def finish_weights(backend: Backend, config: FitConfig, samples: ImageSubset) -> None:
    """Apply the steps after the last update, which use `samples` without augmentation."""
    if config.recompute_batch_norm:
        recompute_batch_norm_stats(backend, samples, config.seed)
    if config.refit_output_layer:
        refit_output_layer(backend, samples)


def iter_training(
    backend: Backend,
    config: FitConfig,
    task: TrainingTask,
    data: FitData,
    state: TrainState,
    time_budget: TimeBudget | None = None,
) -> Iterator[StepProgress | EpochMetrics]:
    """Train from `state`, which is up to date whenever `EpochMetrics` is yielded."""
    model = backend.model
    distributed = backend.distributed
    augmentation_device = backend.device if backend.device.type == "cuda" else None
    loader = TrainLoader(
        data.augmentation_source or data.train, config, distributed, augmentation_device
    )
    schedule = Schedule(config, loader.steps_per_epoch, state.history, time_budget)
    stage_number = None

    while not schedule.is_finished:
        stage_history = [metrics for metrics in state.history if metrics.stage == schedule.stage]
        accuracies = [m.val_accuracy for m in stage_history if m.val_accuracy is not None]
        patience = config.early_stopping_patience
        if patience and count_plateaus(accuracies, patience):
            schedule.skip_stage()
            continue
        if stage_number != schedule.stage:
            stage_number = schedule.stage
            stage = config.stages[stage_number - 1]
            model.freeze_stages(stage.frozen_stage_count)
            forward = distributed.wrap_ddp(backend)
            optimizers = OptimizerGroup(model, config.optimizer, stage, backend.dtype)
            optimizers.load_state_dict(state.optimizer_state if stage_history else {})

        start_time = time.perf_counter()
        epoch = schedule.start_epoch()
        plateau_count = count_plateaus(accuracies, config.optimizer.plateau_patience)
        epoch_seed = config.seed * 100_003 + epoch
        torch.manual_seed(epoch_seed * distributed.world_size + distributed.rank)  # For dropout.
        model.train()
        metric_sums = torch.zeros(2, device=backend.device)
        step_count = 0
        for batch in loader.iter_epoch(epoch, schedule.iter_image_sizes()):
            optimizers.update_learning_rates(schedule.stage_progress, plateau_count)
            loss, accuracy = task.compute_loss(forward(batch.pixels), *task.build_targets(batch))
            optimizers.backward_and_step(loss)
            metric_sums += torch.stack([loss.detach(), accuracy])
            step_count += 1
            yield StepProgress(schedule.progress, epoch, schedule.epoch_count)

        rank_means = distributed.all_gather((metric_sums / step_count).tolist())
        train_loss, train_accuracy = np.mean(rank_means, 0).tolist()
        distributed.broadcast_buffers(model)
        if schedule.is_finished:
            finish_weights(backend, config, data.train)
        val_loss, val_accuracy = task.validate(backend, data.val) if len(data.val) else (None, None)
        if not math.isfinite(train_loss + (val_loss or 0)):
            raise TrainingError(
                f"Training diverged in epoch {epoch}: the loss is not finite. "
                "Lower the settings 'rate' and 'muon_rate'."
            )
        metrics = EpochMetrics(
            epoch=epoch,
            stage=stage_number,
            size=batch.pixels.shape[1],
            rate=optimizers.learning_rate,
            train_loss=train_loss,
            train_accuracy=train_accuracy,
            val_loss=val_loss,
            val_accuracy=val_accuracy,
            seconds=time.perf_counter() - start_time,
        )
        state.history.append(metrics)
        state.optimizer_state = optimizers.state_dict()
        if config.keep_best_epoch and find_best_epoch(state.history) is metrics:
            state.best_weights = {name: t.clone() for name, t in model.state_dict().items()}
        yield metrics


def fit_model(
    backend: Backend, config: FitConfig, task: TrainingTask, data: FitData, phase: str
) -> None:
    """Train an auxiliary model from start to end, reporting its progress as `phase`."""
    for record in iter_training(backend, config, task, data, TrainState()):
        if isinstance(record, StepProgress):
            emit_event(ProgressUpdated(phase, record.progress, 1))
