import pytest

import tellapart
from support.color_model import write_color_model


@pytest.fixture
def color_model(tmp_path_factory):
    return tellapart.load(write_color_model(tmp_path_factory.mktemp("model") / "color.onnx"))


@pytest.fixture
def multi_label_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "color.onnx"
    return tellapart.load(write_color_model(path, "multi-label", (0.5, 0.3, 0.7)))
