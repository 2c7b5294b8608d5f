"""The examples of docs/python.md run as they are printed, with shorter trainings."""

import functools
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import tellapart
from support.datasets import CLASS_NAMES, write_leaves
from support.paths import REPOSITORY_ROOT


@pytest.mark.slow
def test_python_examples_run(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    short_train = functools.partial(tellapart.train, size=64, epochs=2, folds=0)
    monkeypatch.setattr(tellapart, "train", short_train)
    write_leaves(tmp_path / "photos", dict.fromkeys(CLASS_NAMES, 6))
    shutil.copytree(photos / "test", "more-photos")
    shutil.copytree(photos / "test" / CLASS_NAMES[0], "new-photos")
    namespace = {"camera_frames": iter([np.asarray(Image.open("new-photos/0.jpg"))])}
    text = (REPOSITORY_ROOT / "docs/python.md").read_text(encoding="utf-8")

    for example in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(example, namespace)

    assert namespace["scores"].images == 30
    assert namespace["probabilities"].shape == (10, 3)
    assert np.diag(namespace["similarities"]) == pytest.approx(np.ones(10), abs=1e-4)
    assert namespace["outputs"]["probabilities"].sum().item() == pytest.approx(1)
    assert (tmp_path / "runs/trial/run.json").is_file()
