from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from support.configs import resolve_preset
from support.subsets import make_leaf_subset
from tellapart.config.parsing import UserConfig
from tellapart.data.preparation import ImageSubset
from tellapart.imaging.decoding import load_image
from tellapart.training.auto_settings import resolution
from tellapart.training.auto_settings.resolution import resolve_auto_settings, restore_auto_settings


@pytest.mark.slow
def test_learning_rate_increases_with_domain_shift(backend, shared):
    rates = []
    before = {name: value.clone() for name, value in backend.model.state_dict().items()}
    for name in ("birds", "cars", "seedlings"):
        paths = sorted((shared / name / "train").glob("*/*"))
        photos = [load_image(path, 192, "bilinear") for path in paths[:: len(paths) // 96]]
        samples = ImageSubset(photos, range(len(photos)), np.zeros(len(photos), int))
        rates.append(
            resolve_auto_settings(UserConfig("fast").base_config, backend, samples)
            .stages[0]
            .muon_rate
        )
    assert 1.3 * rates[0] < rates[1] < rates[2] / 1.3
    assert all(
        torch.equal(value, before[name]) for name, value in backend.model.state_dict().items()
    )


def test_resume_restores_only_auto_settings():
    given = {
        "flip_horizontal": False,
        "recolour": 0.5,
        "muon_rate": 0.007,
        "group_subfolders": True,
    }
    earlier = asdict(UserConfig("best", given).base_config)
    resumed = restore_auto_settings(
        UserConfig("balanced", {"flip_vertical": True}).base_config, earlier
    )
    asked = {"flip_horizontal": False, "flip_vertical": True, "recolour": 0.5, "muon_rate": 0.007}
    assert resumed == UserConfig("balanced", asked).base_config


def test_color_invariance_is_measured_only_with_reference_model_and_no_crop(backend, monkeypatch):
    monkeypatch.setattr(
        "tellapart.training.auto_settings.resolution.is_color_invariant", lambda *_: True
    )
    recipe = UserConfig("balanced", {"flip_vertical": False, "muon_rate": 0.01}).base_config
    assert resolve_auto_settings(recipe, backend, make_leaf_subset(0)).recolour > 0
    assert (
        resolve_auto_settings(recipe, backend, make_leaf_subset(0), is_pretrained=False).recolour
        == 0
    )
    for change in ({"model": "mobilenetv2_100.ra_in1k"}, {"crop": "bird"}):
        assert (
            resolve_auto_settings(replace(recipe, **change), backend, make_leaf_subset(0)).recolour
            == 0
        )


@pytest.mark.parametrize(
    ("shift", "settings", "expected"), [(0.1, {}, 6), (0.18, {}, 4), (0.1, {"frozen": 2}, 2)]
)
def test_few_shot_frozen_depth_follows_domain_shift(
    backend, monkeypatch, shift, settings, expected
):
    monkeypatch.setattr(resolution, "measure_domain_shift", lambda *_: shift)
    config = resolve_preset(
        "balanced", 36, flip_horizontal=True, flip_vertical=False, recolour=0, **settings
    )
    resolved = resolve_auto_settings(config, backend, make_leaf_subset(0, 1))
    assert resolved.stages[0].frozen == expected
    assert restore_auto_settings(config, asdict(resolved)) == resolved
