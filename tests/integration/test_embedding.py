"""`embed` and `to_torch`, for a new run and for runs of the released formats."""

import numpy as np
import pytest
import torch

import tellapart
from support.color_model import write_color_model
from support.paths import RUN_FIXTURES
from tellapart.inference.predictor import open_predictor
from tellapart.models.weights import load_classifier


@pytest.fixture(params=["current", "1", "2"])
def run(request):
    if request.param == "current":
        return request.getfixturevalue("model")
    return tellapart.load(RUN_FIXTURES / request.param)


@pytest.fixture
def paths(photos):
    return sorted(photos.glob("test/*/0.jpg"))


def load_pixels(run, paths):
    return np.stack([open_predictor(run.path).preprocess_image(path) for path in paths])


def test_embedding_is_the_input_of_the_head(run, paths):
    classifier = load_classifier(run.path).eval()
    head_inputs = []
    classifier.head.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0]))
    with torch.no_grad():
        classifier(torch.from_numpy(load_pixels(run, paths)))

    embeddings = run.embed(paths)

    assert embeddings.dtype == np.float32
    np.testing.assert_allclose(embeddings, head_inputs[0], atol=1e-3)
    assert run.embed([]).shape == (0, embeddings.shape[1])


def test_to_torch_gives_the_outputs_of_the_model_file(run, paths):
    pixels = load_pixels(run, paths)
    predictor = open_predictor(run.path)

    module = run.to_torch()
    with torch.no_grad():
        outputs = module(torch.from_numpy(pixels))

    assert not module.training
    np.testing.assert_allclose(outputs["probabilities"], run.predict_proba(paths), atol=1e-3)
    for name, expected in predictor.run_model(pixels[0]).items():
        np.testing.assert_allclose(outputs[name][0], expected, atol=1e-2)


def test_lone_model_file_says_to_load_its_run(tmp_path, paths):
    model = tellapart.load(write_color_model(tmp_path / "color.onnx"))

    with pytest.raises(tellapart.ModelError, match="Load its run directory"):
        model.embed(paths)
    with pytest.raises(tellapart.ConfigError, match="Load its run directory"):
        model.to_torch()
