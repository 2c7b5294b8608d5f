import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors import safe_open

import tellapart
from support.datasets import CLASS_NAMES, write_leaves
from support.scripts import crash_injection
from tellapart.runs.directory import (
    CHECKPOINT_FILE,
    LAST_WEIGHTS_FILE,
    METRICS_FILE,
    MODEL_FILE,
    WEIGHTS_FILE,
    is_run_directory,
    read_manifest,
)
from tellapart.utils.files import PARTIAL_SUFFIX

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="it forks with PyTorch loaded"),
]


def count_saved_epochs(run_directory):
    """Return the checkpoint's epoch count, or -1 if the directory has no manifest yet."""
    if not is_run_directory(run_directory):
        return -1
    assert not read_manifest(run_directory)["finished"]
    if not (run_directory / CHECKPOINT_FILE).exists():
        return 0
    with safe_open(run_directory / CHECKPOINT_FILE, "np") as file:
        return len(json.loads(file.metadata()["notes"]))


def get_committed_inodes(run_directory):
    return {path.name: path.stat().st_ino for path in run_directory.glob("[!.]*")}


def list_partial_files(run_directory):
    return list(run_directory.glob(f".*{PARTIAL_SUFFIX}"))


def check_faults_lose_nothing(write):
    before = Path(write["before"])
    assert len(write["cases"]) == 6
    for case in write["cases"]:
        after = Path(case["after"])
        assert case["status"] == crash_injection.EXIT_STATUS_BY_FAULT[case["fault"]], case
        assert get_committed_inodes(after) == get_committed_inodes(before), case
        assert count_saved_epochs(after) == count_saved_epochs(before), case
        assert len(list_partial_files(after)) == (case["fault"] == "SIGKILL"), case


@pytest.mark.slow
@pytest.mark.usefixtures("two_threads")
def test_fault_at_any_write_loses_nothing_and_resume_is_byte_identical(tmp_path):
    photos = write_leaves(tmp_path / "photos", dict.fromkeys(CLASS_NAMES, 8))
    script = [sys.executable, crash_injection.__file__, photos, tmp_path]
    result = subprocess.run(script, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    writes = json.loads(result.stdout)
    reference = tmp_path / crash_injection.RUN_DIRECTORY
    # A file that bypassed `files.atomic` would have escaped the injection.
    assert {write["name"] for write in writes} == {
        *get_committed_inodes(reference),
        CHECKPOINT_FILE,
    }
    for write in writes:
        check_faults_lose_nothing(write)

    # A resume reads only the manifest and the checkpoint, so the writes between two checkpoints
    # share a recovery point. Each point is resumed from its last SIGKILL, which leaves most behind.
    killed_directories = [Path(write["cases"][0]["after"]) for write in writes]
    recovery_points = {
        epoch_count: list(directories)[-1]
        for epoch_count, directories in itertools.groupby(killed_directories, count_saved_epochs)
    }
    assert list(recovery_points) == list(range(-1, crash_injection.OPTIONS["epochs"] + 1))
    expected = tellapart.load(reference).predict(photos)
    assert {prediction.label for prediction in expected} <= set(CLASS_NAMES)
    assert len(expected) == 8 * len(CLASS_NAMES)
    for run_directory in recovery_points.values():
        resumed_model = crash_injection.train(photos, run_directory)
        for name in (MODEL_FILE, WEIGHTS_FILE, LAST_WEIGHTS_FILE, METRICS_FILE):
            assert (run_directory / name).read_bytes() == (reference / name).read_bytes(), name
        assert get_committed_inodes(run_directory).keys() == get_committed_inodes(reference).keys()
        assert list_partial_files(run_directory) == []
        assert resumed_model.predict(photos) == expected
