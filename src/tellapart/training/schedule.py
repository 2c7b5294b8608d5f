"""The position of a training in its stages and image sizes, by step count or by elapsed time."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate

import numpy as np

from tellapart.config.resolved import FitConfig
from tellapart.runs.history import EpochMetrics

TimeBudget = Callable[[], float]  # Returns the fraction of the training time that has elapsed.


class Schedule:
    """Tracks a position among the steps that `config`'s epochs define.

    Without a `time_budget` each step advances the position by 1. With one, the position follows the
    elapsed time, so the stages and the learning rate complete when the time is up.
    """

    def __init__(
        self,
        config: FitConfig,
        steps_per_epoch: int,
        history: list[EpochMetrics],
        time_budget: TimeBudget | None = None,
    ) -> None:
        self._image_sizes = config.image_sizes
        self._steps_per_epoch = steps_per_epoch
        self._time_budget = time_budget
        step_counts = [max(round(stage.epochs * steps_per_epoch), 1) for stage in config.stages]
        self._stage_boundaries = [0, *accumulate(step_counts)]
        epoch_counts = [0 if time_budget else -(-n // steps_per_epoch) for n in step_counts]
        self._epochs_before_stage = [0, *accumulate(epoch_counts)]
        self.epoch_count = self._epochs_before_stage[-1] or None

        # A piecewise-linear map from position to work, since a step's time follows its pixel count.
        work = np.cumsum([0, *np.square(config.image_sizes)])
        self._knot_positions = np.linspace(0, sum(step_counts), len(work))
        self._knot_work = work / work[-1]

        self._step_length = 0.0 if time_budget else 1.0
        self._position = 0.0
        for metrics in history:
            start, end = self._stage_boundaries[metrics.stage - 1 : metrics.stage + 1]
            epoch_length = self._step_length * steps_per_epoch
            self._position = min(max(self._position, start) + epoch_length, end)
        self._epoch = history[-1].epoch if history else 0
        self._anchor_time = 0.0
        self._anchor_work = 0.0  # The fraction of the work that was done at `_anchor_time`.
        if time_budget:  # Stop short of the end, so that a last step is still taken and scored.
            position = min(self._convert_time_to_position(time_budget()), 0.999 * sum(step_counts))
            self._jump_to(max(self._position, position))

    def _convert_position_to_work(self, position: float) -> float:
        return float(np.interp(position, self._knot_positions, self._knot_work))

    def _convert_time_to_position(self, elapsed: float) -> float:
        remaining = (1 - elapsed) / (1 - self._anchor_time) if self._anchor_time < 1 else 0
        work = 1 - remaining * (1 - self._anchor_work)
        return float(np.interp(work, self._knot_work, self._knot_positions))

    def _jump_to(self, position: float) -> None:
        """Move to `position`, and give the remaining time to the remaining steps."""
        self._position = position
        if self._time_budget:
            self._anchor_time = self._time_budget()
            self._anchor_work = self._convert_position_to_work(position)

    @property
    def is_finished(self) -> bool:
        return self._position >= self._stage_boundaries[-1]

    @property
    def stage(self) -> int:
        """The current stage, counted from 1."""
        return bisect_right(self._stage_boundaries, self._position)

    @property
    def stage_progress(self) -> float:
        """The fraction of the stage that is done at the middle of the current step."""
        start, end = self._stage_boundaries[self.stage - 1 : self.stage + 1]
        return min((self._position + self._step_length / 2 - start) / (end - start), 1)

    @property
    def progress(self) -> float:
        """The fraction of all the work that is done at the end of the current step."""
        return self._convert_position_to_work(self._position + self._step_length)

    def skip_stage(self) -> None:
        self._jump_to(self._stage_boundaries[self.stage])

    def start_epoch(self) -> int:
        """Return the next epoch's number. The numbers of skipped epochs are not reused."""
        self._epoch = max(self._epoch, self._epochs_before_stage[self.stage - 1]) + 1
        return self._epoch

    def iter_image_sizes(self) -> Iterator[int]:
        """Yield each step's image size and advance, until the epoch or the stage ends."""
        end = self._stage_boundaries[self.stage]
        for _ in range(self._steps_per_epoch):
            size_index = self._position * len(self._image_sizes) // self._stage_boundaries[-1]
            yield self._image_sizes[int(size_index)]
            next_position = self._position + 1
            if self._time_budget:
                next_position = self._convert_time_to_position(self._time_budget())
            self._position = min(max(next_position, self._position), end)
            if self._position == end:
                return
