import csv

import numpy as np
import pytest
import torch

import tellapart
from support.configs import resolve_preset
from support.runs import SMOKE_CONFIG
from tellapart.config.resolved import FitConfig, TrainingStage
from tellapart.events import ProgressUpdated
from tellapart.models.backbones import create_backbone
from tellapart.models.calibration import AdaptiveTemperature
from tellapart.runs.directory import HISTORY_FILE, read_finished_manifest
from tellapart.training import calibration

CONFIG = FitConfig((TrainingStage(2.5), TrainingStage(1.5)), image_sizes=(100, 200))


@pytest.mark.slow
def test_distillation_does_not_change_the_parameter_count(photos, tmp_path):
    options = SMOKE_CONFIG | {"preset": "best", "size": 96, "epochs": 3}
    taught = tellapart.train(photos, tmp_path / "taught", **options)
    alone = tellapart.train(photos, tmp_path / "alone", distil=0, **options)
    first, second = (read_finished_manifest(model.path) for model in (taught, alone))
    assert first["recipe"]["distil"] > 0 == resolve_preset("best", 5000).distil
    assert first["parameters"] == second["parameters"] < 5e6
    assert taught.scores.test.top1 > 0.7


@pytest.mark.slow
def test_float16_learns_with_its_gradients_scaled(photos, tmp_path, monkeypatch):
    """The path of a GPU without bfloat16, on a model that stock PyTorch runs."""
    monkeypatch.setattr(
        "tellapart.backends.selection.select_compute_dtype", lambda device: torch.float16
    )
    torch.manual_seed(0)
    weights = tmp_path / "weights.pt"
    torch.save(create_backbone("test_resnet", pretrained=False).state_dict(), weights)
    options = {
        "model": "test_resnet",
        "weights": weights,
        "frozen": 0,
        "epochs": 6,
        "device": "cpu",
    }
    model = tellapart.train(photos, tmp_path / "run", **SMOKE_CONFIG | options)
    losses = np.genfromtxt(model.path / HISTORY_FILE, delimiter=",", names=True)["train_loss"]
    assert "float16" in read_finished_manifest(model.path)["hardware"].split(", ")
    assert losses[-1] < losses[0] == pytest.approx(np.log(3), abs=0.02)


@pytest.mark.slow
def test_adaptive_temperature_is_preserved_by_export(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(
        calibration, "fit_adaptive_temperature", lambda *_: AdaptiveTemperature(0.2, 0.5)
    )
    model = tellapart.train(photos, tmp_path, **SMOKE_CONFIG | {"size": 96, "epochs": 6})
    expected = [result.confidence for result in model.predict(photos / "test")]
    for precision, tolerance in (("float", 1e-3), ("int8", 0.25)):
        results = tellapart.load(model.export("tflite", precision).path).predict(photos / "test")
        assert [result.confidence for result in results] == pytest.approx(expected, abs=tolerance)


@pytest.mark.slow
def test_time_limit_ends_training_with_decayed_learning_rate(photos, tmp_path, monkeypatch):
    steps = []

    def record_step(event):
        if isinstance(event, ProgressUpdated) and event.epoch:
            steps.append(event)

    # Each step takes 2% of the budget, regardless of the machine's speed.
    monkeypatch.setattr(
        "tellapart.workflows.train_fit.start_time_budget", lambda *_, **__: lambda: len(steps) / 50
    )
    options = {name: value for name, value in SMOKE_CONFIG.items() if name != "epochs"}
    model = tellapart.train(photos, tmp_path, minutes=1, on_event=record_step, **options)
    rows = list(csv.DictReader((model.path / "history.csv").read_text().splitlines()))
    assert len(steps) == 50
    assert float(rows[-1]["rate"]) < 0.05 * max(float(row["rate"]) for row in rows)
    assert model.scores.test.top1 > 0.6
