import numpy as np
import pytest

from tellapart.server.ui.jobs import RemainingTimeEstimator


def test_estimate_is_steady_and_accurate_under_uneven_steps():
    step_seconds = np.random.default_rng(0).exponential(0.5, 400)
    step_seconds[0] = 8  # Warm-up.
    times = step_seconds.cumsum()
    estimator = RemainingTimeEstimator(start_time=0, start_fraction=0)
    end_times = []
    for step, now in enumerate(times, start=1):
        estimator.update_fraction(step / len(times), now)
        end_times.append(now + estimator.estimate_remaining_seconds(now))

    assert np.abs(np.diff(end_times[100:])).max() < 0.01 * times[-1]
    assert end_times[200] == pytest.approx(times[-1], rel=0.15)


def test_no_estimate_before_measurable_progress():
    estimator = RemainingTimeEstimator(start_time=0, start_fraction=0.5)  # A resumed training.
    estimator.update_fraction(0.5, now=10)
    assert estimator.estimate_remaining_seconds(10) is None
    estimator.update_fraction(0.6, now=20)
    assert estimator.estimate_remaining_seconds(20) == pytest.approx(80)
