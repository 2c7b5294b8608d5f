"""Two Gloo processes on loopback, started by the real torchrun."""

import csv
import json
import subprocess
import sys

import pytest
import torch

from support.scripts import distributed_training
from tellapart.models.weights import load_tensors
from tellapart.runs.directory import HISTORY_FILE, METRICS_FILE, MODEL_FILE, read_finished_manifest

pytestmark = pytest.mark.slow


def torchrun(*words):
    start = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    start += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    result = subprocess.run(list(map(str, [*start, *words])), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def root(photos, tmp_path_factory):
    root = tmp_path_factory.mktemp("ranks")
    torchrun(distributed_training.__file__, photos, root)
    return root


def test_ranks_have_equal_weights_and_only_rank_0_writes(root):
    first, second = (load_tensors(root / f"rank-{rank}")[0] for rank in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert not (root / "elsewhere").exists()
    assert read_finished_manifest(root / "unbroken")["hardware"].startswith("2 x cpu")


def test_validation_counts_each_photo_once(root):
    last = list(csv.DictReader((root / "unbroken" / HISTORY_FILE).read_text().splitlines()))[-1]
    scores = json.loads((root / "unbroken" / METRICS_FILE).read_text())["validation"]
    assert scores["images"] == 36  # in three batches, so the ranks' shares are unequal
    assert float(last["val_accuracy"]) == pytest.approx(scores["top1"], abs=1e-5)
    assert scores["top1"] > 0.8


def test_resumed_run_is_identical_to_uninterrupted_run(root):
    resumed, unbroken = (
        (root / name / MODEL_FILE).read_bytes() for name in ("resumed", "unbroken")
    )
    assert resumed == unbroken


def test_only_rank_0_prints_with_localizer_and_time_limit(photos, tmp_path):
    options = ["--preset", "fast", "--set", "size=64", "--crop", "auto", "--minutes", 0.02]
    result = torchrun(
        "-m", "tellapart", "train", photos, "--out", tmp_path, "--device", "cpu", *options
    )
    assert result.stdout.count("Accuracy:") == result.stderr.count("Training mobilenet") == 1
    assert read_finished_manifest(tmp_path)["cropping"]
