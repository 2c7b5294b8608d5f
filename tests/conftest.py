import shutil

import tellapart  # isort: skip  # First, because it sets the environment for its dependencies.

import pytest
import torch
from hypothesis import settings
from playwright.sync_api import sync_playwright

from support.datasets import CLASS_NAMES, SCRIPT_LABEL, write_leaves
from support.paths import SHARED_DATA
from tellapart.backends.selection import create_backend
from tellapart.config.parsing import UserConfig
from tellapart.models.backbones import create_backbone
from tellapart.models.classifier import build_classifier

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TELLAPART_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="class")  # as narrow as Hypothesis allows: one test, outside a class
def two_threads():
    """`make test` gives each worker one. Results that must be exact are tried on two."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "2")
        yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def shared():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real photo sets are not beside this checkout")
    return SHARED_DATA


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "leaves"
    write_leaves(root / "train", dict.fromkeys(CLASS_NAMES, 40))
    write_leaves(root / "test", dict.fromkeys(CLASS_NAMES, 10), seed=1)
    return root


@pytest.fixture
def photos_copy(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "leaves")


@pytest.fixture(scope="session")
def model(photos, tmp_path_factory):
    """A model that has really learned the leaves. Tests leave its folder as it is."""
    out = tmp_path_factory.mktemp("runs") / "leaves"
    return tellapart.train(photos, out, preset="fast", epochs=12, folds=0, size=128, progress=False)


@pytest.fixture
def backend():
    """The default network, pretrained, before any training."""
    network = build_classifier(create_backbone(UserConfig().base_config.model), "norm", 3)
    return create_backend(network, torch.device("cpu"))


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        found = shutil.which("chromium") or pytest.fail("Install Chromium, as `make test` does.")
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def page(browser):
    """A phone's screen. Any dialog, script error or refused resource fails the test."""
    tab = browser.new_page(viewport={"width": 390, "height": 800})
    faults = []
    for event in ("dialog", "pageerror", "requestfailed"):
        tab.on(event, lambda fault: faults.append(fault))
    yield tab
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    tab.close()
    assert not faults


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """A table and its model. One class is named as a script, and some labels are wrong."""
    root = write_leaves(tmp_path_factory.mktemp("hostile"), dict.fromkeys(CLASS_NAMES, 30))
    names, rows = (
        dict(zip(CLASS_NAMES, (SCRIPT_LABEL, "=1+1", "plain"), strict=True)),
        ["file,label,split"],
    )
    for path in sorted(root.glob("*/*.jpg")):
        number = int(path.stem)
        kind = path.parent.name
        label = names[CLASS_NAMES[CLASS_NAMES.index(kind) - (number == 0)]]
        rows.append(f"{kind}/{path.name},{label},{'test' if number < 6 else 'train'}")
    (root / "labels.csv").write_text("\n".join(rows))
    out = tmp_path_factory.mktemp("hostile-run")
    model = tellapart.train(root / "labels.csv", out, preset="fast", epochs=10, folds=0, size=96)
    return root / "labels.csv", model
