"""The ONNX graph of other timm families, and of PyTorch's newer exporter."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

import tellapart
from support.runs import SMOKE_CONFIG
from tellapart.errors import TellapartError
from tellapart.models.backbones import create_backbone, get_stage_parameter_names
from tellapart.models.calibration import AdaptiveTemperature
from tellapart.models.classifier import build_classifier
from tellapart.models.cropping import Cropper
from tellapart.models.deployment import DeploymentModel, compute_cam, serialize_onnx
from tellapart.models.localizer import build_box_localizer
from tellapart.runs.directory import MODEL_FILE
from tellapart.training.calibration import HeldOutOutputs, fit_calibration
from tellapart.training.out_of_distribution import fit_ood_reference
from tellapart.utils.onnx_runtime import create_session


def make_pixels(count, size):
    return torch.randint(256, (count, size, size, 3), dtype=torch.uint8)


@torch.no_grad()
def make_graph(name, size):
    torch.manual_seed(0)
    network = build_classifier(create_backbone(name, pretrained=False), "norm", 3).eval()
    torch.nn.init.normal_(network.head[-1].weight, std=0.1)
    outputs = DeploymentModel(network)(make_pixels(1, size))
    names = ("intermediate_features", "logits", "embedding")
    features, logits, embeddings = (torch.randn(30, outputs[name].shape[1]) for name in names)
    reference = fit_ood_reference(features, logits, embeddings, is_multi_label=False)
    held_out = HeldOutOutputs(
        logits, logits.argmax(1), reference.log_distances[:1].repeat(30), torch.rand(30)
    )
    calibration = replace(
        fit_calibration(reference, held_out), scaling=AdaptiveTemperature(1.2, 0.1)
    )
    return DeploymentModel(network, None, calibration).eval()


def assert_onnx_matches_torch(content, graph, size):
    pixels = make_pixels(3, size)  # not the batch size that was exported
    with torch.no_grad():
        expected = graph(pixels)
    actual = create_session(content).run(list(expected), {"pixels": pixels.numpy()})
    for values, expected_values in zip(actual, expected.values(), strict=True):
        np.testing.assert_allclose(values, expected_values, atol=0.01)


@pytest.fixture
def without_tracing_exporter(monkeypatch):
    export = torch.onnx.export

    def export_without_dynamo_parameter(*arguments, **options):
        if "dynamo" in options:
            raise TypeError("export() got an unexpected keyword argument 'dynamo'")
        return export(*arguments, **options)

    monkeypatch.setattr(torch.onnx, "export", export_without_dynamo_parameter)


@pytest.mark.parametrize("name", ["hrnet_w18_small", "ghostnet_050", "test_mambaout"])
def test_convolutional_model_exports_with_heatmap(name):
    graph = make_graph(name, 64)
    assert graph(make_pixels(1, 64))["heatmap"].shape == (1, 2, 2)
    assert_onnx_matches_torch(serialize_onnx(graph, 64, {}), graph, 64)


def test_heatmap_through_post_pooling_layers_peaks_at_the_evidence():
    graph = make_graph("ghostnet_050", 64)
    maps = torch.zeros(1, graph.classifier.backbone.num_features, 3, 4)
    maps[0, :, 2, 1] = 100 * torch.rand(maps.shape[1])
    with torch.no_grad():
        logits = graph.classifier.head(graph.classifier.backbone.forward_head(maps))
        heatmap = compute_cam(graph.classifier, maps, logits.softmax(1))
    assert np.unravel_index(int(heatmap.argmax()), (3, 4)) == (2, 1)


def test_model_that_returns_a_list_of_token_sequences_has_no_heatmap():
    outputs = make_graph("crossvit_9_240", 240)(make_pixels(1, 240))
    assert list(outputs) == ["probabilities", "unknown", "embedding"]


@pytest.mark.parametrize("name", ["pit_ti_224", "poolformer_s12", "rdnet_tiny"])
def test_model_without_group_matcher_is_split_into_stages(name):
    with torch.device("meta"):
        model = create_backbone(name, pretrained=False)
    stages = get_stage_parameter_names(model)
    assert len(stages) >= 4
    assert sorted(name for stage in stages for name in stage) == sorted(
        dict(model.named_parameters())
    )


def test_unsupported_input_size_is_refused_with_its_cause():
    with pytest.raises(TellapartError, match=r"at size 64: Input height \(64\)"):
        serialize_onnx(make_graph("deit_tiny_patch16_224", 224), 64, {})


def test_failure_of_both_exporters_gives_both_causes_and_prints_nothing(monkeypatch, capfd):
    class Unsupported(torch.nn.Module):
        def forward(self, pixels):
            return {"output": torch.lgamma(pixels.float())}

    def fail(*arguments, **options):
        raise RuntimeError("second cause")

    monkeypatch.setattr(torch.export, "export", fail)
    with pytest.raises(TellapartError, match=r"aten::lgamma.*second cause"):
        serialize_onnx(Unsupported(), 8, {})
    assert capfd.readouterr().out == ""


@pytest.mark.slow
def test_cropping_model_exports_without_tracing_exporter(without_tracing_exporter):
    graph = make_graph("test_resnet", 64)
    network = build_box_localizer(create_backbone("test_resnet", pretrained=False), 64)
    graph.cropper = Cropper(network, 64, 128, 64, 0.1)
    content = serialize_onnx(graph, 128, {})
    assert_onnx_matches_torch(content, graph, 128)
    assert b"cropping.py" not in content
    assert b"site-packages" not in content


@pytest.mark.slow
def test_training_finishes_without_tracing_exporter(without_tracing_exporter, photos, tmp_path):
    options = SMOKE_CONFIG | {"model": "mobilenetv3_small_100", "epochs": 8, "size": 96}
    model = tellapart.train(photos, tmp_path / "run", **options)
    assert onnx.load(model.path / MODEL_FILE).opset_import[0].version == 18
    exported = model.export("tflite", precision="int8-weights")
    assert exported.top1 == pytest.approx(exported.run_top1, abs=0.1)
