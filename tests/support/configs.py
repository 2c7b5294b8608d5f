from dataclasses import replace

from tellapart.config.parsing import UserConfig
from tellapart.config.resolution import DatasetStats, Hardware, resolve_config
from tellapart.config.resolved import ResolvedConfig


def resolve_preset(preset="balanced", image_count=6500, image_size=400, hardware=None, **settings):
    stats = DatasetStats(image_count, image_size)
    return resolve_config(UserConfig(preset, settings), stats, hardware or Hardware())


def split_config(config):
    """Return the typed parts of `config`, with a fixed value for each "auto" setting."""
    names = (
        "flip_horizontal",
        "flip_vertical",
        "recolour",
        "teachers",
        "refit_head",
    )
    changes = {name: 0 for name in names if getattr(config, name) == "auto"}
    stages = tuple(replace(stage, frozen=4, muon_rate=0.01) for stage in config.stages)
    return ResolvedConfig.from_settings(replace(config, stages=stages, **changes))
