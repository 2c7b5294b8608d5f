import functools

import pytest

from tellapart.export.source import CALIBRATION_IMAGE_COUNT


@pytest.fixture(autouse=True)
def small_calibration_set(monkeypatch):
    monkeypatch.setitem(CALIBRATION_IMAGE_COUNT, "int8", 32)


@pytest.fixture(scope="session")
def export_model(model, tmp_path_factory):
    """Return a function that exports the shared run once for each format and precision."""
    directory = tmp_path_factory.mktemp("exports")
    return functools.cache(functools.partial(model.export, output=directory, progress=False))
