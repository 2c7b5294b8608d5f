import pytest

from support.configs import resolve_preset, split_config
from tellapart.config.resolution import Hardware
from tellapart.config.schema import StageConfig
from tellapart.training.localization import build_localizer_config


@pytest.mark.parametrize("preset", ["fast", "balanced", "best"])
def test_presets_adapt_to_the_set(preset):
    few, many, small = (
        resolve_preset(preset, 200),
        resolve_preset(preset, 7000),
        resolve_preset(preset, image_size=64),
    )
    assert few.epochs > many.epochs
    assert max(small.sizes) < small.size < many.size
    assert resolve_preset(preset, image_size=4000) == resolve_preset(preset)


def test_explicit_settings_are_not_adapted():
    recipe = resolve_preset(image_count=100, image_size=40, epochs=3, size=320, muon_rate=0.02)
    assert (recipe.epochs, recipe.size, recipe.stages[0].muon_rate) == (3, 320, 0.02)
    assert 200 < recipe.sizes[-1] < 320


def test_colour_limits_that_the_user_sets_hold_for_every_picture():
    asked = ({}, {"hue": 0}, {"saturation": 0.05}, {"hue": 0, "recolour": 0.5})
    assert [resolve_preset(**settings).recolour for settings in asked] == ["auto", 0, 0, 0.5]


def test_mixup_follows_the_length_of_the_run():
    asked = ({}, {"epochs": 3}, {"mixup": 0})
    assert [resolve_preset(image_count=1000, **settings).mixup for settings in asked] == [0.2, 0, 0]
    assert [resolve_preset(image_count=10_000, **s).mixup for s in ({}, {"epochs": 60})] == [0, 0.2]
    timed = [
        resolve_preset(image_count=8000, hardware=Hardware(1, gpu), minutes=4)
        for gpu in (False, True)
    ]
    assert [config.mixup for config in timed] == [0, 0.2]


def test_published_presets_are_as_published_on_any_set():
    mixup, staged = resolve_preset("mixup-v3", 50, 40), resolve_preset("staged-v2", 50, 40)
    assert mixup.stages == (StageConfig(300, 0, "adam", 3e-4),)
    assert (mixup.mixup, mixup.batch, mixup.size, mixup.seed, mixup.val_share) == (
        0.2,
        16,
        224,
        42,
        0.2,
    )
    assert [(s.epochs, s.optimiser, s.rate) for s in staged.stages] == [
        (50, "adam", 2e-4),
        (10, "rmsprop", 2e-5),
    ]


def test_epochs_shorten_a_preset_in_proportion():
    assert [s.epochs for s in resolve_preset("staged-v2", epochs=6).stages] == pytest.approx([5, 1])
    assert resolve_preset("mixup-v3", epochs=60).plateau_patience == 2


@pytest.mark.parametrize(
    ("preset", "photos", "ranks", "gpu", "batch"),
    [
        ("balanced", 6500, 2, False, 32),
        ("balanced", 6500, 4, False, 64),
        ("balanced", 6500, 1, True, 128),
        ("balanced", 100_000, 4, True, 512),
        ("balanced", 1_000_000, 40, True, 2560),
        ("balanced", 300, 1, True, 32),
        ("mixup-v3", 6500, 1, True, 16),
    ],
)
def test_batch_size_scales_with_hardware_and_run_length(preset, photos, ranks, gpu, batch):
    assert resolve_preset(preset, photos, 400, Hardware(ranks, gpu)).batch == batch
    assert resolve_preset(preset, photos, 400, Hardware(ranks, gpu), batch=24).batch == 24


def test_the_locator_takes_only_a_part_of_a_time_limit():
    timed = resolve_preset(image_count=300, minutes=1, crop="bird")
    assert build_localizer_config(split_config(timed), 300).epochs == timed.epochs / 4


def test_explicit_val_share_lifts_val_limit():
    assert resolve_preset(val_share=0.3).val_limit == 0
