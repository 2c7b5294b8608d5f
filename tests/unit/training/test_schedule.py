"""Stages, sizes and the clock."""

import pytest

from tellapart.config.resolved import FitConfig, TrainingStage
from tellapart.runs.history import EpochMetrics
from tellapart.training.schedule import Schedule
from tellapart.workflows.time_budget import start_time_budget

CONFIG = FitConfig((TrainingStage(2.5), TrainingStage(1.5)), image_sizes=(100, 200))


def record(stage):
    return EpochMetrics(1, stage, *[0] * 7)


def epochs(schedule):
    while not schedule.is_finished:
        yield (
            schedule.stage,
            [(size, schedule.stage_progress) for size in schedule.iter_image_sizes()],
        )


def test_steps_are_divided_among_stages_and_image_sizes():
    laid = list(epochs(Schedule(CONFIG, 10, [])))
    assert [(stage, len(steps)) for stage, steps in laid] == [
        (1, 10),
        (1, 10),
        (1, 5),
        (2, 10),
        (2, 5),
    ]
    assert [size for _, steps in laid for size, _ in steps] == [100] * 20 + [200] * 20
    for done in range(len(laid) + 1):
        history = [record(stage) for stage, _ in laid[:done]]
        assert list(epochs(Schedule(CONFIG, 10, history))) == laid[done:]


@pytest.mark.parametrize("pace", [0.002, 0.0005])
def test_time_budget_completes_each_stage_and_balances_image_sizes(pace):
    now, steps = 0.0, []
    schedule = Schedule(CONFIG, 10, [], lambda: now)
    while not schedule.is_finished:
        for size in schedule.iter_image_sizes():
            steps.append((schedule.stage, size, schedule.stage_progress))
            now += pace * (size / 100) ** 2
    assert now == pytest.approx(1, abs=0.01)
    assert sum(size == 100 for _, size, _ in steps) == pytest.approx(len(steps) / 2, abs=2)
    assert [max(t for s, _, t in steps if s == stage) > 0.98 for stage in (1, 2)] == [True, True]


def test_the_time_of_a_skipped_stage_goes_to_the_next():
    now = 0.1
    schedule = Schedule(CONFIG, 10, [], lambda: now)
    schedule.skip_stage()
    steps = schedule.iter_image_sizes()
    next(steps)
    now = 0.55
    next(steps)
    assert (schedule.stage, schedule.stage_progress) == (2, pytest.approx(0.5))


def test_a_run_that_is_resumed_past_its_time_still_takes_a_last_step():
    assert [len(steps) for _, steps in epochs(Schedule(CONFIG, 10, [record(2)], lambda: 7))] == [1]


def test_time_budget_excludes_overhead_but_keeps_a_quarter_for_training():
    now = 100
    ample = start_time_budget(60, overhead_seconds=20, resumed_seconds=10, clock=lambda: now)
    scarce = start_time_budget(60, overhead_seconds=55, resumed_seconds=0, clock=lambda: now)
    now = 110
    assert ample() == pytest.approx(20 / 40)
    assert scarce() == pytest.approx(10 / 15)
