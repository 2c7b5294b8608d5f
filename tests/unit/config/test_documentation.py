import re
from dataclasses import fields

from support.paths import REPOSITORY_ROOT
from tellapart.config.presets import PRESETS
from tellapart.config.schema import StageConfig, TrainConfig

PAGE = (REPOSITORY_ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
STAGE_SETTINGS = [field.name for field in fields(StageConfig)]


def format_value(value):
    if isinstance(value, bool | str):
        return str(value).lower().partition(".")[0]  # Without a model's tag.
    return f"{value:g}"


def format_cell(config, name):
    if name in STAGE_SETTINGS:
        values = [getattr(stage, name) for stage in config.stages]
    else:
        value = getattr(config, name)
        values = value if isinstance(value, tuple) else [value]
    return ", ".join(map(format_value, values)) or "none"


def test_documented_values_are_those_of_the_presets():
    documented = {}
    for line in PAGE.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if len(cells) == 2 + len(PRESETS):
            documented |= dict.fromkeys(re.findall(r"`(\w+)`", cells[0]), cells[2:])
    names = [field.name for field in fields(TrainConfig)] + STAGE_SETTINGS
    assert documented == {
        name: [format_cell(config, name) for config in PRESETS.values()]
        for name in names
        if name != "stages" and not name.startswith("crop")  # Every preset has the same cropping.
    }


def test_every_setting_is_named():
    names = [field.name for field in fields(TrainConfig)] + STAGE_SETTINGS
    assert [name for name in names if f"`{name}`" not in PAGE] == []
