"""The tuned CPU kernels, with stock PyTorch as the reference."""

import copy
import logging
from functools import cache, partial

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.layers import Sigmoid
from timm.models._efficientnet_blocks import (
    ConvBnAct,
    EdgeResidual,
    InvertedResidual,
    SqueezeExcite,
    UniversalInvertedResidual,
)
from torch import nn

from support.numerics import compute_relative_error
from tellapart.backends.cpu.autograd import FusedBackbone
from tellapart.backends.cpu.backend import build_fused_backbone
from tellapart.backends.cpu.block_specs import read_block, read_blocks
from tellapart.backends.cpu.kernels.codegen import HAS_FAST_INT16
from tellapart.backends.distributed import SINGLE_PROCESS
from tellapart.backends.fused import FusedCpuBackend
from tellapart.backends.selection import create_backend
from tellapart.data.synthetic import LEAF_CLASSES, draw_leaf
from tellapart.models.backbones import create_backbone, resolve_model_name
from tellapart.models.classifier import build_classifier

pytestmark = pytest.mark.usefixtures("two_threads")

CPU = torch.device("cpu")
DEFAULT_MODEL = "mobilenetv3_large_100"
MOBILENETS = [DEFAULT_MODEL, "mobilenetv3_small_100", "mobilenetv2_100"]
OTHER_MODELS = ["efficientnet_b0.ra_in1k", "mobilenetv4_conv_small.e2400_r224_in1k"]
ALL_STAGES = 99


def list_gradients(module):
    return [parameter.grad for parameter in module.parameters() if parameter.requires_grad]


def list_running_statistics(module):
    return [buffer for name, buffer in module.named_buffers() if "running" in name]


def assert_blocks_match_reference(reference, input_shape):
    """Compare a sequence of timm blocks in training and in eval mode with float64 PyTorch."""
    for module in reference.modules():
        if isinstance(module, nn.BatchNorm2d):  # Reach every segment of each activation.
            nn.init.uniform_(module.weight, 1, 4)
            nn.init.normal_(module.bias)
    actual = copy.deepcopy(reference)
    blocks = [read_block(block) for block in actual]
    x = torch.randn(input_shape)
    output_gradient = torch.randn(input_shape[0], input_shape[3])

    result = FusedBackbone(blocks, torch.float32)(x).mean((1, 2))
    expected = reference.double()(x.double().permute(0, 3, 1, 2)).mean((2, 3))
    result.backward(output_gradient)
    expected.backward(output_gradient.double())
    assert compute_relative_error([result], [expected]) < 1e-4
    assert compute_relative_error(list_gradients(actual), list_gradients(reference)) < 1e-3
    statistics = map(list_running_statistics, (actual, reference))
    assert compute_relative_error(*statistics) < 1e-4

    actual.eval()
    expected = reference.eval()(x.double().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    for dtype, tolerance in ((torch.float32, 1e-4), (torch.bfloat16, 0.03)):
        result = FusedBackbone(blocks, dtype)(x.to(dtype))
        assert compute_relative_error([result], [expected]) < tolerance


SQUEEZE_EXCITE_LAYERS = {
    "none": None,
    "hard": partial(SqueezeExcite, gate_layer=nn.Hardsigmoid, force_act_layer=nn.ReLU),
    "smooth": partial(SqueezeExcite, gate_layer=Sigmoid, force_act_layer=nn.SiLU),
}
INPUT_SHAPES = st.tuples(
    st.integers(2, 5), st.integers(3, 13), st.integers(3, 13), st.sampled_from([16, 24, 40])
)


@given(
    input_shape=INPUT_SHAPES,
    expansion=st.sampled_from([1, 1.5, 3]),
    kernel_size=st.sampled_from([1, 3, 5, 7]),
    stride=st.integers(1, 2),
    activation=st.sampled_from([nn.ReLU, nn.ReLU6, nn.Hardswish, nn.SiLU]),
    gate=st.sampled_from(list(SQUEEZE_EXCITE_LAYERS)),
)
def test_inverted_residual_blocks_match_reference(
    input_shape, expansion, kernel_size, stride, activation, gate
):
    torch.manual_seed(0)
    channels = input_shape[3]
    create_block = partial(
        InvertedResidual,
        channels,
        channels,
        kernel_size,
        exp_ratio=expansion,
        act_layer=activation,
        se_layer=SQUEEZE_EXCITE_LAYERS[gate],
    )
    reference = nn.Sequential(create_block(stride=stride), create_block(stride=1))
    assert_blocks_match_reference(reference, input_shape)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    "create_block",
    [
        partial(ConvBnAct, kernel_size=3, skip=True),
        partial(EdgeResidual, exp_ratio=2),
        partial(UniversalInvertedResidual, dw_kernel_size_start=5, dw_kernel_size_mid=3),
        partial(UniversalInvertedResidual, dw_kernel_size_start=3, dw_kernel_size_mid=0),
        partial(UniversalInvertedResidual, dw_kernel_size_start=0, dw_kernel_size_mid=5),
    ],
    ids=["dense", "edge", "extra-depthwise", "convnext", "inverted"],
)
def test_mobilenet_v4_blocks_match_reference(create_block, stride):
    torch.manual_seed(0)
    if create_block.func is UniversalInvertedResidual:
        create_block = partial(create_block, exp_ratio=2, layer_scale_init_value=None)
    reference = nn.Sequential(create_block(24, 24, stride=stride), create_block(24, 24, stride=1))
    assert_blocks_match_reference(reference, (3, 7, 10, 24))


def test_strided_depthwise_layer_accepts_one_pixel_of_height():
    torch.manual_seed(0)
    assert_blocks_match_reference(nn.Sequential(InvertedResidual(16, 16, 5, 2)), (4, 1, 5, 16))


@pytest.fixture(scope="module")
def pixels():
    rng = np.random.default_rng(0)
    return np.stack([draw_leaf(name, rng).resize((96, 96)) for name in LEAF_CLASSES * 2])


def run_training_step(model, forward, pixels):
    model.train()
    logits = forward(torch.from_numpy(pixels))
    nn.functional.cross_entropy(logits.float(), torch.arange(len(logits)) % 6).backward()
    return logits


@cache
def load_backbone(name):
    return create_backbone(resolve_model_name(name))


def build_model(name, frozen_stage_count):
    model = build_classifier(copy.deepcopy(load_backbone(name)), "plain", 6)
    torch.manual_seed(0)
    nn.init.normal_(model.head[-1].weight, std=0.02)
    model.freeze_stages(frozen_stage_count)
    return model


def create_int16_backend(model):
    """Return a backend with int16 products, even on a CPU where they are not faster."""
    fused_backbone = FusedBackbone(read_blocks(model.backbone), torch.float32, use_int16=True)
    return FusedCpuBackend(model, fused_backbone, torch.float32, SINGLE_PROCESS)


@pytest.mark.parametrize("frozen_stage_count", [0, 3, ALL_STAGES])
@pytest.mark.parametrize("name", MOBILENETS + OTHER_MODELS)
def test_float32_model_matches_reference(pixels, name, frozen_stage_count):
    reference = build_model(name, frozen_stage_count)
    actual = build_model(name, frozen_stage_count)
    backend = create_backend(actual, CPU, torch.float32)
    assert "tuned kernels" in backend.describe_hardware()
    result = run_training_step(actual, backend, pixels)
    expected = run_training_step(reference, reference, pixels)
    assert compute_relative_error([result], [expected]) < 1e-3
    assert compute_relative_error(list_gradients(actual), list_gradients(reference)) < 0.02
    statistics = map(list_running_statistics, (actual, reference))
    assert compute_relative_error(*statistics) < 1e-4

    with torch.no_grad():
        expected = reference.eval()(torch.from_numpy(pixels))
    assert compute_relative_error([backend.predict_batches([pixels])], [expected]) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", MOBILENETS + [pytest.param(name, marks=pytest.mark.slow) for name in OTHER_MODELS]
)
def test_reduced_precision_is_as_close_to_float32_as_stock_autocast(pixels, name):
    reference = build_model(name, 3)
    expected = run_training_step(reference, reference, pixels)

    def measure_errors(build_forward):
        model = build_model(name, 3)
        logits = run_training_step(model, build_forward(model), pixels)
        gradient_error = compute_relative_error(list_gradients(model), list_gradients(reference))
        return compute_relative_error([logits], [expected]), gradient_error

    autocast_errors = measure_errors(lambda model: torch.autocast("cpu", torch.bfloat16)(model))
    bfloat16_errors = measure_errors(lambda model: create_backend(model, CPU, torch.bfloat16))
    int16_errors = measure_errors(create_int16_backend)
    assert bfloat16_errors[1] < 1.2 * autocast_errors[1]
    assert int16_errors[0] < 0.1 * autocast_errors[0]
    assert int16_errors[1] < 0.5 * autocast_errors[1]


def test_int16_products_are_used_only_without_an_explicit_dtype(pixels, monkeypatch):
    monkeypatch.setattr(
        "tellapart.backends.selection.select_compute_dtype", lambda _: torch.float32
    )
    model = build_model(DEFAULT_MODEL, 0)
    float32_logits = create_backend(model, CPU, torch.float32).predict_batches([pixels])
    int16_logits = create_int16_backend(model).predict_batches([pixels])
    default_logits = create_backend(model, CPU).predict_batches([pixels])
    assert 0 < compute_relative_error([int16_logits], [float32_logits]) < 5e-3
    assert torch.equal(default_logits, int16_logits if HAS_FAST_INT16 else float32_logits)


@pytest.mark.parametrize("worker_count", [5, 16])
@pytest.mark.parametrize("frozen_stage_count", [0, 3])
def test_results_do_not_depend_on_worker_count(
    pixels, monkeypatch, frozen_stage_count, worker_count
):
    """The 12 images divide unevenly among 5 workers, and are fewer than 16."""
    reference = build_model("mobilenetv3_small_100", frozen_stage_count)
    actual = build_model("mobilenetv3_small_100", frozen_stage_count)
    expected = run_training_step(reference, create_int16_backend(reference), pixels)
    backend = create_int16_backend(actual)
    monkeypatch.setattr(torch, "get_num_threads", lambda: worker_count)
    assert torch.equal(run_training_step(actual, backend, pixels), expected)
    assert compute_relative_error(list_gradients(actual), list_gradients(reference)) < 1e-5


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("resnet18", {}, "the ResNet architecture"),
        ("tf_mobilenetv3_large_100", {}, "Conv2dSame layers"),
        ("mobilenetv4_hybrid_medium", {}, "LayerScale2d layers"),
        ("mobilenetv2_100", {"drop_path_rate": 0.1}, "DropPath layers"),
        ("mobilenetv2_100", {"act_layer": "gelu"}, "the GELU activation"),
    ],
)
def test_unsupported_model_is_rejected_with_a_logged_reason(name, options, reason, caplog):
    with torch.device("meta"):
        backbone = timm.create_model(name, **options)
    with caplog.at_level(logging.INFO, "tellapart"):
        assert build_fused_backbone(backbone, torch.float32) is None
        assert build_fused_backbone(backbone.eval(), torch.float32) is None
    (message,) = caplog.messages
    assert reason in message


def test_frozen_blocks_follow_changed_weights_and_statistics(pixels):
    model = build_model(DEFAULT_MODEL, 2)
    backend = create_backend(model, CPU, torch.float32)
    halved_state = {
        name: value / 2 if "blocks.0" in name else value
        for name, value in model.state_dict().items()
    }
    for change in (lambda: model.load_state_dict(halved_state), lambda: backend.train()(pixels)):
        stale_logits = backend.predict_batches([pixels])
        change()
        expected = model.eval()(torch.from_numpy(pixels))
        assert compute_relative_error([backend.predict_batches([pixels])], [expected]) < 1e-3
        assert compute_relative_error([stale_logits], [expected]) > 1e-3
