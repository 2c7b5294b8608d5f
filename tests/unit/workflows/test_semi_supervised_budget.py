"""The number of epochs of a training with unlabelled images."""

from dataclasses import replace
from pathlib import Path

import pytest

from tellapart.config.parsing import UserConfig
from tellapart.config.presets import PRESETS
from tellapart.config.resolution import SINGLE_CPU, DatasetStats
from tellapart.config.resolved import ResolvedConfig
from tellapart.workflows.train import readapt_settings, resolve_settings
from tellapart.workflows.train_arguments import TrainArguments
from tellapart.workflows.train_fit import _build_first_round_config


def test_unusable_unlabeled_images_do_not_shorten_the_training():
    arguments = TrainArguments(None, Path("run"), UserConfig("fast", {}), start_time=0)
    stats = DatasetStats(image_count=40, median_image_size=300)
    initial = resolve_settings(arguments, replace(stats, unlabeled_count=1_000), SINGLE_CPU)

    adapted = readapt_settings(initial, arguments, stats, SINGLE_CPU)

    assert adapted.epochs > initial.epochs
    assert adapted == resolve_settings(arguments, stats, SINGLE_CPU)


@pytest.mark.parametrize(("minutes", "expected_epochs"), [(0, 31.5), (1, 10.5)])
def test_first_round_takes_a_fraction_of_the_budget(minutes, expected_epochs):
    settings = PRESETS["mixup-v3"]
    settings = replace(settings, stages=(replace(settings.stages[0], epochs=30),), minutes=minutes)

    config = _build_first_round_config(ResolvedConfig.from_settings(settings), unlabeled_ratio=2)

    assert config.epochs == pytest.approx(expected_epochs)
