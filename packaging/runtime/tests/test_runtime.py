"""Tests of an installed runtime distribution. They need only pytest, and run on any platform."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
import tarfile
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tellapart
from tellapart.data.synthetic import draw_leaf

FIXTURES = Path(__file__).parents[3] / "tests" / "fixtures" / "runs"
LEAF = FIXTURES / "leaf.jpg"
RUN = FIXTURES / "2"
COMMAND = [sys.executable, "-m", "tellapart"]


def run_cli(*arguments, status=0, **options):
    command = [*COMMAND, *map(str, arguments)]
    result = subprocess.run(command, input="", capture_output=True, encoding="utf-8", **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TELLAPART_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def expected():
    return tellapart.load(RUN).predict(LEAF)[0]


@pytest.fixture
def dataset(tmp_path):
    """One new leaf for each of the run's classes, under a non-ASCII path."""
    root = tmp_path / "Blätter 葉"
    rng = np.random.default_rng(7)
    for label in tellapart.load(RUN).labels:
        (root / label).mkdir(parents=True)
        draw_leaf(label, rng).save(root / label / "blatt ü.jpg")
    return root


@pytest.mark.parametrize("module", ["torch", "timm", "numba", "cv2", "onnx", "matplotlib"])
def test_training_package_is_not_installed(module):
    assert importlib.util.find_spec(module) is None


@pytest.mark.parametrize("name", ["2-plain", "2-crop-auto", "2-crop-boxes"])
def test_released_run_gives_its_recorded_probabilities(name, tmp_path):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path / name, filter="data")
    recorded = json.loads((FIXTURES / f"{name}.json").read_text())["model.onnx"]

    probabilities = tellapart.load(tmp_path / name).predict_proba(LEAF)[0]

    np.testing.assert_allclose(probabilities, recorded["probabilities"], atol=1e-3)


def test_heic_photo_gets_the_same_label(expected, tmp_path):
    Image.open(LEAF).save(tmp_path / "leaf.heic", quality=95)
    assert tellapart.load(RUN).predict(tmp_path / "leaf.heic")[0].label == expected.label


def test_predict_writes_results_heatmaps_and_sorted_copies(dataset, tmp_path):
    output_options = ["--explain", tmp_path / "maps", "--sort-into", tmp_path / "sorted"]
    result = run_cli("predict", RUN, dataset, "--format", "jsonl", *output_options)

    rows = [json.loads(line) for line in result.stdout.splitlines()]
    predictions = tellapart.load(RUN).predict(dataset)
    assert [(row["path"], row["label"]) for row in rows] == [(p.path, p.label) for p in predictions]
    assert len(list(tmp_path.glob("maps/*.jpg"))) == len(rows) > 1
    assert len(list(tmp_path.glob("sorted/*/*.jpg"))) == len(rows)


def test_evaluate_scores_a_dataset_and_writes_a_report(dataset, tmp_path):
    result = run_cli("evaluate", RUN, dataset, "--json", "--report", tmp_path / "report.html")

    predictions = tellapart.load(RUN).predict(dataset)
    accuracy = np.mean([Path(p.path).parent.name == p.label for p in predictions])
    assert json.loads(result.stdout)["top1"] == pytest.approx(accuracy)
    assert 'id="confidence"' in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_inspect_and_compare_read_a_dataset(dataset):
    inspection = json.loads(run_cli("inspect", dataset, "--json").stdout)
    assert inspection["classes"] == tellapart.load(RUN).labels

    result = run_cli("compare", FIXTURES / "1", RUN, "--data", dataset, "--json")
    assert json.loads(result.stdout)["images"] == len(inspection["images"])


def test_serve_labels_an_upload(expected):
    command = [*COMMAND, "serve", str(RUN), "--port", "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            url = re.search(r"http://\S+", process.stderr.readline().decode())[0]
            request = urllib.request.Request(
                f"{url}/predict?explain=true", LEAF.read_bytes(), {"Content-Type": "image/jpeg"}
            )
            with urllib.request.urlopen(request, timeout=300) as response:
                assert json.load(response)["label"] == expected.label
            with urllib.request.urlopen(url, timeout=300) as response:
                assert response.headers.get_content_type() == "text/html"
        finally:
            process.terminate()


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "."],
        ["audit", "."],
        ["demo"],
        ["ui"],
        ["crop", ".", "../crops", "--subject", "bird"],
        ["calibrate", RUN, "--out", "new", "--unknown-rate", "0.1"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_training_command_names_the_full_distribution(arguments, dataset):
    paths_before = set(dataset.parent.rglob("*"))

    result = run_cli(*arguments, status=2, cwd=dataset)

    assert "needs the full distribution" in result.stderr
    assert "pip install ." in result.stderr
    assert set(dataset.parent.rglob("*")) == paths_before


def test_python_functions_name_the_missing_packages(dataset, tmp_path):
    model = tellapart.load(shutil.copytree(RUN, tmp_path / "run"))
    with pytest.raises(tellapart.TellapartError, match="needs the full distribution"):
        tellapart.train(dataset)
    with pytest.raises(tellapart.TellapartError, match="needs the full distribution"):
        model.to_torch()
    with pytest.raises(tellapart.TellapartError, match="pip install onnx"):
        model.export("onnx")
