import csv
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

import tellapart
from support.datasets import CLASS_NAMES, write_leaves
from support.runs import SMOKE_CONFIG
from tellapart import TellapartError
from tellapart.backends import selection
from tellapart.imaging.decoding import decode_image, resize_image
from tellapart.models.backbones import create_backbone
from tellapart.models.weights import load_deployment_model
from tellapart.runs.directory import TRAINED_ON_FILE, read_json
from tellapart.runs.manifest import RUN_FORMAT
from tellapart.training.batch_norm import recompute_batch_norm_stats
from tellapart.utils.files import compute_digest


def read_run_json(model):
    return json.loads((model.path / "run.json").read_text(encoding="utf-8"))


def read_history(model):
    with (model.path / "history.csv").open() as file:
        return [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]


def read_weights(model):
    return (model.path / "weights.safetensors").read_bytes()


def test_training_converges_and_writes_every_run_file(model, photos):
    assert model.scores.test.top1 >= 0.9
    assert {p.name for p in model.path.glob("[!.]*")} == {
        *("model.onnx", "weights.safetensors", "run.json", "history.csv"),
        *(
            "predictions.csv",
            "metrics.json",
            "report.html",
            "trained-on.json",
            "trained-on.safetensors",
        ),
    }
    record = read_run_json(model)
    assert (record["format"], record["finished"], record["labels"]) == (
        RUN_FORMAT,
        True,
        CLASS_NAMES,
    )
    assert (record["data"]["train_photos"], record["data"]["val_photos"]) == (108, 12)
    assert record["parameters"] < 5_000_000
    assert record["versions"]["torch"] in torch.__version__
    assert read_history(model)[0]["size"] < read_history(model)[-1]["size"]
    for file in model.path.iterdir():
        for secret in (photos.parent, model.path.parent, tellapart.__path__[0]):
            assert str(secret).encode() not in file.read_bytes()


def test_stored_test_scores_equal_evaluation_of_saved_model(model, photos):
    assert model.evaluate(photos) == model.scores.test


def assert_onnx_matches_weights(model, photos):
    session = onnxruntime.InferenceSession(model.path / "model.onnx")
    (pixels,) = session.get_inputs()
    size = pixels.shape[1]
    assert (pixels.type, pixels.shape[1:]) == ("tensor(uint8)", [size, size, 3])
    assert session.get_outputs()[0].name == "probabilities"
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == model.labels

    resample = session.get_modelmeta().custom_metadata_map["resample"]
    paths = sorted((photos / "test").rglob("*.jpg"))
    batch = np.stack([resize_image(decode_image(path), size, resample) for path in paths])
    with torch.no_grad():
        expected = load_deployment_model(model.path)(torch.from_numpy(batch))
    assert [output.name for output in session.get_outputs()] == list(expected)
    for actual, name in zip(session.run(None, {pixels.name: batch}), expected, strict=True):
        np.testing.assert_allclose(actual, expected[name], atol=2e-3, err_msg=name)


def test_onnx_outputs_match_rebuilt_pytorch_model(model, photos):
    assert_onnx_matches_weights(model, photos)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "mobilenetv3_small_100",
        "mobilenetv2_100",
        "timm/mobilenetv4_conv_small.e2400_r224_in1k",
        "resnet18.a1_in1k",
    ],
)
def test_every_model_learns_and_exports(photos, tmp_path, name):
    model = tellapart.train(
        photos, tmp_path, **SMOKE_CONFIG | {"model": name, "epochs": 8, "size": 96}
    )
    assert read_history(model)[-1]["train_accuracy"] > 0.6
    assert_onnx_matches_weights(model, photos)


@pytest.mark.slow
def test_transformer_keeps_its_input_size_and_normalization(photos, tmp_path):
    save_file(
        create_backbone("test_vit", pretrained=False).state_dict(), tmp_path / "w.safetensors"
    )
    options = {"model": "test_vit", "weights": tmp_path / "w.safetensors", "epochs": 1, "folds": 0}
    model = tellapart.train(photos, tmp_path / "run", **options)
    assert read_run_json(model)["recipe"]["size"] == 160
    assert load_file(model.path / "weights.safetensors")["offset"].tolist() == [-1, -1, -1]
    assert_onnx_matches_weights(model, photos)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_learns_in_each_cpu_dtype(photos, tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(selection, "select_compute_dtype", lambda device: getattr(torch, dtype))
    model = tellapart.train(photos, tmp_path, **SMOKE_CONFIG | {"epochs": 8, "size": 96})
    assert dtype in read_run_json(model)["hardware"]
    assert read_history(model)[-1]["train_accuracy"] > 0.6


@pytest.mark.slow
def test_weights_depend_only_on_seed_and_training_images(photos, photos_copy, tmp_path):
    """Not test/, not where the photos lie, and not where the pretrained weights came from."""
    first = tellapart.train(photos, tmp_path / "1", device="cpu", **SMOKE_CONFIG)
    shutil.rmtree(photos_copy / "test")
    write_leaves(photos_copy, {"test": 3})  # loose photos, as Kaggle ships them
    file = hf_hub_download("timm/mobilenetv3_large_100.ra_in1k", "model.safetensors")
    before = {p: p.stat().st_mtime_ns for p in photos_copy.rglob("*")}
    state = torch.get_rng_state()
    again = tellapart.train(photos_copy, tmp_path / "2", weights=file, device="cpu", **SMOKE_CONFIG)

    assert read_weights(first) == read_weights(again)
    assert again.scores.test is None
    assert before == {p: p.stat().st_mtime_ns for p in photos_copy.rglob("*")}
    assert torch.equal(state, torch.get_rng_state())
    assert read_weights(first) != read_weights(
        tellapart.train(photos, tmp_path / "3", seed=1, **SMOKE_CONFIG)
    )


@pytest.mark.slow
def test_a_given_validation_folder_is_used(photos_copy, tmp_path):
    (photos_copy / "test").rename(photos_copy / "val")
    model = tellapart.train(photos_copy, tmp_path / "run", **SMOKE_CONFIG)
    assert read_run_json(model)["data"]["train_photos"] == 120
    assert model.scores.validation == model.evaluate(photos_copy / "val")


@pytest.mark.parametrize(
    "counts", [{"a": 5, "b": 5}, {"a": 2, "b": 1}, {"a": 20, "b": 20, "rare": 1}], ids=str
)
def test_tiny_sets_train(tmp_path, counts):
    model = tellapart.train(
        write_leaves(tmp_path / "data", counts), tmp_path / "run", **SMOKE_CONFIG
    )
    assert model.labels == list(counts)
    assert len(model.predict(tmp_path / "data")) == sum(counts.values())


@pytest.mark.parametrize(
    ("counts", "options", "cause"),
    [
        ({"a": 1, "b": 1}, {}, "No photo can be held out"),
        ({"a": 3, "b": 3}, {"model": "mobilenet_v9"}, "timm has no model"),
        ({"a": 3, "b": 3}, {"model": "mobilenetv2_100.nope"}, "timm has no weights"),
        ({"a": 3, "b": 3}, {"weights": __file__}, "does not hold weights"),
        ({"a": 3, "b": 3}, {"frozen": 30}, "'frozen' cannot be 30"),
        ({"a": 3, "b": 3}, {"device": "tpu"}, "Unknown device"),
    ],
)
def test_refused_training_creates_no_directory(tmp_path, counts, options, cause):
    with pytest.raises(TellapartError, match=cause):
        tellapart.train(
            write_leaves(tmp_path / "data", counts), tmp_path / "run", **SMOKE_CONFIG | options
        )
    assert not (tmp_path / "run").exists()


def test_weights_under_other_names_are_refused_not_left_random(model, photos, tmp_path):
    with pytest.raises(TellapartError, match=r"lacks 'conv_stem\.weight'"):
        tellapart.train(
            photos, tmp_path, weights=model.path / "weights.safetensors", **SMOKE_CONFIG
        )


def test_unreadable_photos_are_skipped_until_most_of_a_class_is(tmp_path):
    data = write_leaves(tmp_path / "data", {"a": 4, "b": 4})
    (data / "a/0.jpg").write_bytes(b"")
    model = tellapart.train(data, tmp_path / "1", **SMOKE_CONFIG)
    assert read_run_json(model)["data"]["skipped"] == {"a/0.jpg": "empty file"}
    for name in ("1.jpg", "2.jpg"):
        (data / "a" / name).write_bytes(b"")
    with pytest.raises(TellapartError, match="Most of class 'a' cannot be read"):
        tellapart.train(data, tmp_path / "2", **SMOKE_CONFIG)


@pytest.mark.slow
def test_a_diverged_run_is_never_saved(photos, tmp_path):
    with pytest.raises(TellapartError, match="diverged"):
        tellapart.train(
            photos, tmp_path, **SMOKE_CONFIG | {"muon_rate": 1, "epochs": 30, "batch": 4}
        )
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.slow
def test_each_stage_has_its_own_frozen_depth_and_learning_rate(photos, tmp_path):
    model = tellapart.train(
        photos, tmp_path, **SMOKE_CONFIG | {"preset": "staged-v2", "epochs": 1.2}
    )
    assert [(row["stage"], row["rate"]) for row in read_history(model)] == [(1, 2e-4), (2, 2e-5)]
    trained = load_file(model.path / "weights.safetensors")
    original = create_backbone("mobilenetv2_100.ra_in1k").state_dict()

    def get_max_change(name):
        return float((trained[f"backbone.{name}"] - original[name]).abs().max())

    assert (
        get_max_change("blocks.1.0.conv_pw.weight")
        == get_max_change("blocks.1.0.bn1.running_mean")
        == 0
    )
    assert (
        0
        < get_max_change("blocks.2.0.conv_pw.weight")
        < get_max_change("blocks.5.0.conv_pw.weight")
    )
    assert trained["head.0.weight"].shape == (1024, 1280)


@pytest.mark.slow
def test_plateaus_halve_the_rate_then_stop_the_run_and_the_best_epoch_is_kept(
    photos_copy, tmp_path
):
    (photos_copy / "test").rename(photos_copy / "val")
    options = {"preset": "mixup-v3", "epochs": 60, "plateau_patience": 1, "early_stopping": 3}
    model = tellapart.train(photos_copy, tmp_path / "run", **SMOKE_CONFIG | options)
    rows = read_history(model)
    assert len(rows) < 60
    assert [row["rate"] / rows[-1]["rate"] for row in rows[-3:]] == pytest.approx([4, 2, 1], 1e-4)
    assert rows[read_run_json(model)["kept_epoch"] - 1]["val_accuracy"] == max(
        row["val_accuracy"] for row in rows
    )
    is_last = read_run_json(model)["kept_epoch"] == len(rows)
    kept, last = (load_file(model.path / f"{name}.safetensors") for name in ("weights", "last"))
    assert all(torch.equal(kept[name], last[name]) for name in last) == is_last


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"parts": "halves", "epochs": 0.4}, {"early_stopping": 1, "epochs": 9, "rate": 1e-9}],
    ids=str,
)
def test_batch_norm_statistics_are_recomputed_once_at_inference_size(
    photos, tmp_path, monkeypatch, settings
):
    image_sizes, refresh = [], recompute_batch_norm_stats

    def record_image_size(backend, samples, seed):
        image_sizes.append(len(samples[0]))
        refresh(backend, samples, seed)

    monkeypatch.setattr("tellapart.training.loop.recompute_batch_norm_stats", record_image_size)
    model = tellapart.train(photos, tmp_path, **SMOKE_CONFIG | settings, muon_rate=1e-9)
    assert len(read_history(model)) < 9
    assert image_sizes == [64]


@pytest.mark.slow
def test_training_images_of_parent_run_are_not_scored(model, photos_copy, tmp_path):
    seen = read_json(model.path / TRAINED_ON_FILE)["sha256_prefixes"]
    known = [p for p in photos_copy.glob("train/*/*.jpg") if compute_digest(p.read_bytes()) in seen]
    for number, path in enumerate(known[:4]):
        path.rename(photos_copy / "test" / path.parent.name / f"moved-{number}.jpg")
    scores = tellapart.train(
        photos_copy, tmp_path / "run", from_run=model.path, **SMOKE_CONFIG
    ).scores
    assert (scores.test.images, scores.test.duplicates) == (30, 4)


def test_fine_tuning_keeps_known_classes_when_one_is_added(model, photos_copy, tmp_path):
    write_leaves(photos_copy / "train", {"a-new-kind": 20})
    barely = {"epochs": 0.1, "rate": 1e-9, "muon_rate": 1e-9, "size": 128, "preset": "fast"}
    grown = tellapart.train(photos_copy, tmp_path / "run", from_run=model.path, **barely)
    assert grown.labels == ["a-new-kind", *CLASS_NAMES]
    assert grown.scores.test.top1 >= 0.85
    # The old classes are validated on the same photos, since only those were never trained on.
    old, new = (set(read_json(m.path / TRAINED_ON_FILE)["sha256_prefixes"]) for m in (model, grown))
    assert (len(old), len(new - old), grown.scores.validation.images) == (108, 18, 14)
    with pytest.raises(TellapartError, match="cannot change"):
        tellapart.train(photos_copy, tmp_path / "other", from_run=model.path, head="wide")
