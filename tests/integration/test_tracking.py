"""`train --log`, against the real TensorBoard and MLflow, and the API's events."""

import csv
import os
import shutil
import sys
import threading

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tellapart
from support.cli import assert_cli_error, run_cli
from support.paths import RUN_FIXTURES
from support.runs import SMOKE_CONFIG, SMOKE_OPTIONS
from tellapart.events import EpochCompleted, emit_event
from tellapart.workflows.tracking import track_training


def emit_epochs(losses):
    for epoch, loss in losses.items():
        emit_event(EpochCompleted(epoch, 1, 64, 0.01, loss, 0.5, None, None, 1.0))


def read_scalars(run_directory, tag):
    events = EventAccumulator(str(run_directory / "tensorboard")).Reload()
    return {scalar.step: scalar.value for scalar in events.Scalars(tag)}


@pytest.fixture
def finished_run(tmp_path):
    return shutil.copytree(RUN_FIXTURES / "2", tmp_path / "weeds")


@pytest.fixture
def mlflow_client(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    return mlflow.MlflowClient()


@pytest.mark.slow
def test_train_logs_its_history_to_tensorboard(photos, tmp_path):
    result = run_cli("train", photos, "--out", tmp_path, "--log", "tensorboard", *SMOKE_OPTIONS)

    assert result.returncode == 0, result.stderr
    with (tmp_path / "history.csv").open() as file:
        expected = {int(row["epoch"]): float(row["train_loss"]) for row in csv.DictReader(file)}
    assert read_scalars(tmp_path, "train_loss") == pytest.approx(expected, abs=1e-3)
    top1 = tellapart.load(tmp_path).scores.test.top1
    assert read_scalars(tmp_path, "test/top1") == pytest.approx({max(expected): top1})


def test_tensorboard_keeps_one_value_per_epoch_after_a_resume(finished_run):
    def train_until_interrupted():
        with track_training("tensorboard", finished_run):
            emit_epochs({1: 3.0, 2: 2.0, 3: 9.0, 4: 9.0})
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_until_interrupted()
    with track_training("tensorboard", finished_run):
        emit_epochs({3: 1.0})

    assert read_scalars(finished_run, "train_loss") == {1: 3.0, 2: 2.0, 3: 1.0}


@pytest.mark.slow
def test_mlflow_gets_epochs_scores_settings_and_status(finished_run, photos, mlflow_client):
    with track_training("mlflow", finished_run):
        emit_epochs({1: 3.0, 2: 2.0})
    cancel = threading.Event()

    def cancel_after_first_epoch(event):
        if isinstance(event, EpochCompleted):
            cancel.set()

    with pytest.raises(tellapart.CancelledError):
        tellapart.train(
            photos,
            "cancelled",
            log="mlflow",
            on_event=cancel_after_first_epoch,
            cancel=cancel,
            **SMOKE_CONFIG,
        )

    runs = {run.info.run_name: run for run in mlflow_client.search_runs(["0"])}
    statuses = {name: run.info.status for name, run in runs.items()}
    assert statuses == {"weeds": "FINISHED", "cancelled": "KILLED"}
    history = mlflow_client.get_metric_history(runs["weeds"].info.run_id, "train_loss")
    assert {metric.step: metric.value for metric in history} == {1: 3.0, 2: 2.0}
    top1 = tellapart.load(finished_run).scores.validation.top1
    assert runs["weeds"].data.metrics["validation/top1"] == top1
    assert runs["weeds"].data.params["size"] == "64"


@pytest.mark.slow
def test_mlflow_reads_the_telemetry_opt_out(monkeypatch):
    from mlflow.telemetry import utils

    monkeypatch.setattr(utils, "_IS_IN_CI_ENV_OR_TESTING", False)  # It opts out under pytest.
    monkeypatch.delenv("DO_NOT_TRACK", raising=False)

    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert utils.is_telemetry_disabled()


def test_failing_tracker_warns_once_and_does_not_end_the_training(finished_run, caplog):
    (finished_run / "tensorboard").write_text("A file blocks the directory.")

    with track_training("tensorboard", finished_run):
        emit_epochs({1: 3.0, 2: 2.0})

    assert caplog.text.count("Stopped logging to tensorboard") == 1


def test_unknown_or_missing_tracker_is_refused_before_data_is_read(monkeypatch):
    assert_cli_error(run_cli("train", "missing", "--log", "wandb"), "'tensorboard' or 'mlflow'")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert_cli_error(run_cli("train", "missing", "--log", "mlflow"), "pip install mlflow")
