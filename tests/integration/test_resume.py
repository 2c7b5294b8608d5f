import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tellapart
from support.cli import assert_cli_error, run_cli
from support.datasets import write_leaves
from support.runs import SMOKE_CONFIG, SMOKE_OPTIONS
from tellapart import TellapartError
from tellapart.runs.directory import (
    CHECKPOINT_FILE,
    HISTORY_FILE,
    MODEL_FILE,
    REPORT_FILE,
    find_resumable_run,
    lock_run_directory,
    reserve_default_directory,
)
from tellapart.training import checkpoint
from tellapart.training.checkpoint import write_checkpoint
from tellapart.training.optimizers import OptimizerGroup
from tellapart.workflows import finalize

STALLED = {"epochs": 9, "rate": 1e-9, "muon_rate": 1e-9}


def read_run_files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def interrupt_after(epoch, patch):
    save = write_checkpoint

    def save_then_stop(path, network, state):
        save(path, network, state)
        if state.history[-1].epoch == epoch:
            raise KeyboardInterrupt

    patch.setattr(checkpoint, "CHECKPOINT_INTERVAL_SECONDS", 0)
    patch.setattr(checkpoint, "write_checkpoint", save_then_stop)


@pytest.fixture
def unfinished(photos, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        interrupt_after(1, patch)
        with pytest.raises(KeyboardInterrupt):
            tellapart.train(photos, tmp_path / "run", **SMOKE_CONFIG)
    return tmp_path / "run"


def test_existing_run_or_files_are_never_overwritten(model, photos, tmp_path):
    before = read_run_files(model.path)
    with pytest.raises(TellapartError, match="already holds a run"):
        tellapart.train(photos, model.path, **SMOKE_CONFIG)
    tellapart.train(photos, model.path, resume=True, preset="fast", epochs=12, folds=0, size=128)
    with pytest.raises(TellapartError, match="size was 128 and is now 64"):
        tellapart.train(photos, model.path, resume=True, **SMOKE_CONFIG)
    with pytest.raises(TellapartError, match="number of classes was 3 and is now 2"):
        tellapart.train(write_leaves(tmp_path / "data", {"a": 2, "b": 2}), model.path, resume=True)
    assert read_run_files(model.path) == before
    (tmp_path / "report.html").write_text("mine")
    for resume in (False, True):
        with pytest.raises(TellapartError, match="not an empty folder"):
            tellapart.train(photos, tmp_path, resume=resume, **SMOKE_CONFIG)


@pytest.mark.slow
def test_default_run_directories_are_numbered(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [
        tellapart.train(photos, resume=r, **SMOKE_CONFIG).path.name for r in (True, False, True)
    ]
    assert names == ["leaves", "leaves-2", "leaves-2"]


def test_resume_finds_the_unfinished_run_whatever_its_number(model, unfinished, monkeypatch):
    monkeypatch.chdir(unfinished.parent)
    shutil.copytree(unfinished, "runs/leaves")
    shutil.copytree(model.path, "runs/leaves-2", copy_function=shutil.copy)
    assert find_resumable_run(Path("leaves")).name == "leaves"
    shutil.copytree(unfinished, "runs/leaves-7", copy_function=shutil.copy)
    assert find_resumable_run(Path("leaves")).name == "leaves-7"
    Path("runs/leaves/run.json").write_text("{")
    assert find_resumable_run(Path("leaves")).name == "leaves-7"
    shutil.copytree(unfinished, "runs/other-2")
    assert find_resumable_run(Path("other")) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "epoch"),
    [
        ({"epochs": 3}, 1),
        ({"epochs": 3}, 3),
        ({"preset": "mixup-v3", "epochs": 4}, 3),
        ({"preset": "staged-v2", "epochs": 2.4, "parts": "none"}, 2),
        ({"early_stopping": 1, "epochs": None, "stages": [STALLED, {"epochs": 2}]}, 10),
        ({"epochs": 3, "model": "mobilenetv4_conv_small"}, 2),
        pytest.param({"epochs": 3, "model": "resnet18.a1_in1k"}, 2, marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.usefixtures("two_threads")
def test_resumed_run_is_identical_to_uninterrupted_run(photos, tmp_path, settings, epoch):
    options = SMOKE_CONFIG | settings | {"device": "cpu"}
    unbroken = tellapart.train(photos, tmp_path / "unbroken", **options)
    with pytest.MonkeyPatch.context() as patch:
        interrupt_after(epoch, patch)
        with pytest.raises(KeyboardInterrupt):
            tellapart.train(photos, tmp_path / "broken", **options)
    resumed = tellapart.train(photos, tmp_path / "broken", resume=True, **options)
    assert read_run_files(resumed.path)["model.onnx"] == read_run_files(unbroken.path)["model.onnx"]
    assert not (resumed.path / CHECKPOINT_FILE).exists()


@pytest.mark.slow
def test_running_training_holds_the_lock_and_resumes_after_sigkill(photos, tmp_path):
    words = ["train", photos, "--out", tmp_path, *SMOKE_OPTIONS, "--epochs", "30"]
    with subprocess.Popen([sys.executable, "-m", "tellapart", *words]) as process:
        deadline = time.monotonic() + 300
        while not (tmp_path / HISTORY_FILE).exists():
            assert time.monotonic() < deadline
            assert process.poll() is None
            time.sleep(0.01)
        with (
            pytest.raises(TellapartError, match="Another training"),
            lock_run_directory(tmp_path, True),
        ):
            pass
        process.kill()
    assert_cli_error(run_cli("predict", tmp_path, photos), "unfinished")
    resumed = run_cli(*words, "--resume")
    assert "Resuming after epoch" in resumed.stderr
    assert len((tmp_path / HISTORY_FILE).read_text().splitlines()) == 31


@pytest.mark.slow
def test_report_of_resumed_run_has_the_original_command(photos, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        interrupt_after(1, patch)
        with pytest.raises(KeyboardInterrupt):
            tellapart.train(photos, tmp_path, muon_rate=0.003, **SMOKE_CONFIG)
    tellapart.train(photos, tmp_path, resume=True, **SMOKE_CONFIG)
    assert "--set muon_rate=0.003" in (tmp_path / REPORT_FILE).read_text(encoding="utf-8")


@pytest.mark.slow
def test_training_continues_while_history_file_is_locked(photos, tmp_path, monkeypatch):
    replace, locks = Path.replace, [PermissionError()]

    def locked_once(source, target):
        if target.name == HISTORY_FILE and locks:
            raise locks.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", locked_once)
    tellapart.train(photos, tmp_path, **SMOKE_CONFIG)
    assert not locks
    assert len((tmp_path / HISTORY_FILE).read_text().splitlines()) == 3


def test_resume_with_changed_settings_or_data_names_the_difference(unfinished, photos, photos_copy):
    with pytest.raises(TellapartError, match="seed was 0 and is now 5"):
        tellapart.train(photos, unfinished, resume=True, **SMOKE_CONFIG | {"seed": 5})
    first, second, _ = sorted((photos_copy / "train").iterdir())
    shutil.copy(photos_copy / "test" / first.name / "0.jpg", first / "0.jpg")
    with pytest.raises(TellapartError, match="photos or their labels have changed"):
        tellapart.train(photos_copy, unfinished, resume=True, **SMOKE_CONFIG)
    (second / "0.jpg").unlink()
    with pytest.raises(TellapartError, match="number of photos was 120 and is now 119"):
        tellapart.train(photos_copy, unfinished, resume=True, **SMOKE_CONFIG)


def test_moved_run_and_standalone_model_file_predict_identically(model, photos, tmp_path):
    moved = shutil.copytree(model.path, tmp_path / "moved")
    lone = shutil.copy(model.path / MODEL_FILE, tmp_path / "leaves.onnx")
    for path in (moved, lone):
        assert tellapart.load(path).predict(photos / "test") == model.predict(photos / "test")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("run.json", lambda old: old[:50], "damaged"),
        ("run.json", lambda old: json.dumps(json.loads(old) | {"format": 99}).encode(), "Upgrade"),
        ("model.onnx", lambda old: old[:5000], "damaged"),
    ],
)
def test_damaged_or_newer_run_is_refused_with_the_cause(model, tmp_path, name, change, cause):
    copy = shutil.copytree(model.path, tmp_path / "run")
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    with pytest.raises(TellapartError, match=cause):
        tellapart.load(copy)


def test_concurrent_commands_reserve_different_default_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    barrier = threading.Barrier(8, timeout=30)

    def reserve(_):
        with reserve_default_directory(Path("leaves")) as directory:
            barrier.wait()
            return directory.name

    with ThreadPoolExecutor(8) as pool:
        names = set(pool.map(reserve, range(8)))
    assert names == {"leaves", *(f"leaves-{number}" for number in range(2, 9))}
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.slow
def test_failed_onnx_export_loses_no_training(photos, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "CHECKPOINT_INTERVAL_SECONDS", float("inf"))
        patch.setattr(finalize, "serialize_onnx", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tellapart.train(photos, tmp_path, **SMOKE_CONFIG)
    monkeypatch.setattr(
        OptimizerGroup, "backward_and_step", lambda *_: pytest.fail("It trained again.")
    )
    assert tellapart.train(photos, tmp_path, resume=True, **SMOKE_CONFIG).scores.test.images == 30
