import pytest

from tellapart import TellapartError
from tellapart.config.parsing import UserConfig


def test_a_direct_length_wins_over_a_files_in_either_unit(tmp_path):
    for written, given in (("epochs = 3", {"minutes": 5}), ("minutes = 3", {"epochs": 5})):
        (tmp_path / "recipe.toml").write_text(written)
        assert UserConfig.from_sources(None, tmp_path / "recipe.toml", given).settings == given


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mixpu": 0.2}, "Unknown setting 'mixpu'. Did you mean 'mixup'"),
        ({"rotation": 400}, "Setting 'rotation' cannot be 400"),
        ({"epochs": 0}, "Setting 'epochs' cannot be 0"),
        ({"rate": float("nan")}, "Setting 'rate' cannot be nan"),
        ({"optimiser": "sgd"}, "Setting 'optimiser' cannot be 'sgd'.*'muon'"),
        ({"muon_rate": 7}, "Setting 'muon_rate' cannot be 7"),
        ({"recolour": True}, "Setting 'recolour' cannot be True: .* number, or be 'auto'"),
        ({"minutes": 2, "epochs": 3}, "not both"),
        ({"early_stopping": True}, "Setting 'early_stopping' cannot be True: .* number"),
        ({"stages": [{"epochs": True}]}, "Setting 'stages.1.epochs' cannot be True"),
        ({"seed": -1}, "Setting 'seed'"),
        (
            {"stages": [{"epochs": 1}, {"epochs": 1, "frozn": 2}]},
            "Unknown setting 'stages.2.frozn'",
        ),
        ({"stages": [{"rate": 0.1}]}, "Setting 'stages.1.epochs' is missing"),
    ],
)
def test_invalid_setting_is_named_in_the_error(settings, message):
    with pytest.raises(TellapartError, match=message):
        UserConfig("fast", settings)


def test_toml_file_as_notepad_saves_it(tmp_path):
    text = """preset = "fast"
        mixup = 0.4
        hue = 0.1
        [[stages]]
        epochs = 2
        [[stages]]
        epochs = 1
        frozen = 0
    """
    (tmp_path / "r.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    request = UserConfig.from_sources(None, tmp_path / "r.toml", {"hue": 0.2, "seed": None})
    recipe = request.base_config
    assert (request.preset, recipe.mixup, recipe.hue) == ("fast", 0.4, 0.2)
    assert [(s.epochs, s.frozen == 0) for s in recipe.stages] == [(2, False), (1, True)]


def test_broken_toml_names_the_line(tmp_path):
    (tmp_path / "r.toml").write_text("hue = 0.1\nmixup 0.2\n")
    with pytest.raises(TellapartError, match="line 2"):
        UserConfig.from_sources(None, tmp_path / "r.toml", {})


@pytest.mark.parametrize("settings", [{}, {"crop": "bird"}])
def test_box_table_has_no_minimum_box_size(settings):
    recipe = UserConfig("fast", settings).with_boxes(True).base_config
    assert (recipe.crop, recipe.crop_min_share) == ("boxes", 0)
