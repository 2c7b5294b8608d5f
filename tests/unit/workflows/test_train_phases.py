import json
from types import SimpleNamespace

import numpy as np
import pytest

from support.configs import resolve_preset
from support.paths import RUN_FIXTURES
from tellapart.config.parsing import UserConfig
from tellapart.config.resolution import DatasetStats, resolve_config
from tellapart.config.resolved import ResolvedConfig
from tellapart.data.preparation import ImageSubset
from tellapart.errors import ConfigError, DatasetError, ModelError, RunError
from tellapart.runs.manifest import RUN_FORMAT, RunManifest, migrate_manifest
from tellapart.workflows import train
from tellapart.workflows.train_data import NO_FOLD, assign_held_out_folds
from tellapart.workflows.train_manifest import check_resumable


def read_fixture_manifest(version):
    return migrate_manifest(json.loads((RUN_FIXTURES / str(version) / "run.json").read_text()))


def make_prepared_dataset(targets, group_ids, seen_by_parent=()):
    cache = SimpleNamespace(image_ids=[f"{index:016x}" for index in range(len(targets))])
    return SimpleNamespace(
        train=ImageSubset(cache, range(len(targets)), np.array(targets)),
        train_group_ids=np.array(group_ids),
        train_seen_by_parent=np.isin(np.arange(len(targets)), seen_by_parent),
    )


@pytest.mark.parametrize(
    ("stats", "settings", "expected_folds"),
    [
        (DatasetStats(180, 300), {}, 5),
        (DatasetStats(3000, 300), {}, 0),
        (DatasetStats(3000, 300), {"folds": 3}, 3),
        (DatasetStats(180, 300, has_validation_split=True), {}, 0),
        (DatasetStats(180, 300), {"val_share": 0.2}, 0),
        (DatasetStats(180, 300), {"keep": "best"}, 0),
        (DatasetStats(180, 300), {"minutes": 2}, 0),
    ],
)
def test_small_datasets_are_cross_validated_by_default(stats, settings, expected_folds):
    assert resolve_config(UserConfig("balanced", settings), stats).folds == expected_folds


@pytest.mark.parametrize(
    "settings",
    [
        {"folds": 1},
        {"folds": 3, "minutes": 1},
        {"folds": 3, "keep": "best"},
        {"val_share": 0, "early_stopping": 2},
    ],
)
def test_settings_that_conflict_with_the_validation_method_are_refused(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        UserConfig("fast", settings)


def test_typed_configuration_refuses_an_unresolved_setting():
    with pytest.raises(ValueError, match="'muon_rate' must be resolved"):
        ResolvedConfig.from_settings(resolve_preset("fast"))


def test_training_continues_without_teachers_that_cannot_be_downloaded(monkeypatch, caplog):
    def fail_download(*arguments):
        raise ModelError("offline")

    monkeypatch.setattr(train, "download_teacher", fail_download)
    settings = resolve_config(UserConfig(), DatasetStats(180, 300, unlabeled_count=50))
    assert settings.teachers
    assert not train.check_teachers_available(settings).teachers
    assert "without the teachers" in caplog.text


def test_only_group_of_a_class_and_images_of_the_parent_get_no_fold():
    targets = [0, 0, 0, 0, 1, 1, 2, 2, 2]
    data = make_prepared_dataset(targets, [0, 0, 1, 2, 3, 3, 4, 5, 6], seen_by_parent=[0])
    folds = assign_held_out_folds(data, fold_count=2, seed=0)
    assert np.flatnonzero(folds == NO_FOLD).tolist() == [0, 1, 4, 5]
    assert set(folds[2:4]) == set(folds[6:]) == {0, 1}
    with pytest.raises(DatasetError, match="val_share=0"):
        assign_held_out_folds(make_prepared_dataset([0, 1], [0, 1]), fold_count=2, seed=0)


@pytest.mark.parametrize("version", [1, 2])
def test_migrated_manifest_has_every_required_key(version):
    manifest = read_fixture_manifest(version)
    assert RunManifest.__required_keys__ <= manifest.keys()
    assert RunManifest.__annotations__["data"].__required_keys__ <= manifest["data"].keys()


def test_older_run_is_left_if_finished_and_refused_if_unfinished(tmp_path):
    saved = read_fixture_manifest(2)
    current = saved | {"format": RUN_FORMAT, "data": saved["data"] | {"fingerprint": "new"}}
    check_resumable(saved, current, tmp_path)
    with pytest.raises(RunError, match="the preset was"):
        check_resumable(saved, current | {"preset": "best"}, tmp_path)
    with pytest.raises(RunError, match="an earlier release"):
        check_resumable(saved | {"finished": False}, current, tmp_path)
