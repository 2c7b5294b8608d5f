"""The commands, where a real process matters: imports, pipes and the environment."""

import json
import os
import re
import subprocess
import sys

import pytest

from support.cli import (
    assert_cli_error,
    find_printed_commands,
    run_cli,
    run_cli_process,
    run_printed_commands,
)


@pytest.mark.parametrize("name", ["predict", "evaluate"])
def test_inference_commands_import_no_torch(model, photos, name):
    result = run_cli(name, model.path, photos / "test", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "onnxruntime" in imported
    assert not imported & {"torch", "timm", "numba", "cv2", "matplotlib"}


def test_predict_into_a_closed_pipe_ends_quietly(model, photos):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "tellapart", "predict", model.path, photos]
    result = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.slow
def test_offline_training_names_the_remedy(photos, tmp_path):
    result = run_cli("train", photos, cwd=tmp_path, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert_cli_error(result, "offline")
    assert "--weights" in result.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_demo_trains_evaluates_and_predicts(tmp_path, monkeypatch):
    result = run_cli_process("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    assert "synthetic" in result.stdout.splitlines()[0]
    assert re.findall(r"^\$ tellapart (\w+)", result.stdout, re.M) == [
        "train",
        "evaluate",
        "predict",
    ]
    assert json.loads((tmp_path / "runs/demo/run/metrics.json").read_text())["test"]["top1"] > 0.9
    monkeypatch.chdir(tmp_path)
    commands = find_printed_commands(result.stdout)
    names = run_printed_commands(commands, "runs/demo/new")
    assert names == ["train", "predict", "evaluate", "predict"]
