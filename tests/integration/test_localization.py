import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import tellapart
from support.datasets import CLASS_NAMES
from support.runs import SMOKE_CONFIG
from tellapart import TellapartError
from tellapart.data.synthetic import draw_leaf
from tellapart.imaging.boxes import compute_iou
from tellapart.imaging.decoding import FULL_BOX, load_image, resize_image
from tellapart.inference.predictor import Predictor
from tellapart.models.cropping import crop_and_resize
from tellapart.models.weights import load_tensors
from tellapart.runs.directory import LOCALIZER_CHECKPOINT_FILE, MANIFEST_FILE, MODEL_FILE

SIDE, LEAF = 256, 112


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """A leaf somewhere on a grey ground, and each photo's true box."""
    root, rng, truth = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0), {}
    for split, count in (("train", 40), ("test", 10)):
        for kind in CLASS_NAMES:
            (root / split / kind).mkdir(parents=True)
            for number in range(count):
                name, (x, y) = f"{split}/{kind}/{number}.jpg", rng.integers(0, SIDE - LEAF, 2)
                scene = Image.new("RGB", (SIDE, SIDE), (int(rng.integers(60, 200)),) * 3)
                scene.paste(draw_leaf(kind, rng).resize((LEAF, LEAF)), (x, y))
                scene.save(root / name, quality=90)
                truth[name] = (x, y, x + LEAF, y + LEAF)
    rows = [f"{name},{','.join(map(str, box))}" for name, box in truth.items() if "train/" in name]
    (root / "boxes.csv").write_text("\n".join(["path,x_min,y_min,x_max,y_max", *rows[1:]]))
    return root, {name: np.array(box) / SIDE for name, box in truth.items() if "test/" in name}


@pytest.fixture(scope="module")
def cropping(scenes, tmp_path_factory):
    options = {"preset": "fast", "size": 160, "epochs": 20, "boxes": scenes[0] / "boxes.csv"}
    return tellapart.train(scenes[0], tmp_path_factory.mktemp("run"), **options)


def boxes_from_plain_runtime(model, scenes):
    root, truth = scenes
    session = onnxruntime.InferenceSession(model.path / MODEL_FILE)
    assert [output.name for output in session.get_outputs()] == [
        "probabilities",
        "unknown",
        "heatmap",
        "box",
        "embedding",
    ]
    side = session.get_inputs()[0].shape[1]
    pixels = np.stack([load_image(root / name, side, "bilinear") for name in truth])
    probabilities, _, heat, boxes, _ = session.run(None, {"pixels": pixels})
    peaks = (np.stack(np.divmod(heat.reshape(len(heat), -1).argmax(1), 32)[::-1], 1) + 0.5) / 32
    assert ((boxes[:, :2] - 0.15 < peaks) & (peaks < boxes[:, 2:] + 0.15)).all()
    alone = [result.confidence for result in model.predict([root / name for name in truth])]
    assert probabilities.max(1) == pytest.approx(alone, abs=1e-3)
    return boxes, np.stack(list(truth.values()))


def test_in_graph_crop_matches_pillow():
    photo = draw_leaf(CLASS_NAMES[0], np.random.default_rng(0))
    boxes = [(0.1, 0.3, 0.5, 0.9), (0.5, 0.0, 1.0, 0.4)]
    pixels = torch.from_numpy(np.stack([photo, photo.rotate(90)]))
    for ours, source, box in zip(
        crop_and_resize(pixels, torch.tensor(boxes), 160, 96), pixels, boxes, strict=True
    ):
        expected = resize_image(Image.fromarray(source.numpy()), 96, "bilinear", box)
        assert np.abs(ours.numpy() - expected).max() <= 1.01


@pytest.mark.slow
def test_one_file_locates_crops_and_classifies(cropping, scenes):
    assert compute_iou(*boxes_from_plain_runtime(cropping, scenes)).mean() > 0.7
    assert cropping.scores.test.top1 >= 0.85
    assert cropping.evaluate(scenes[0]) == cropping.scores.test
    assert json.loads((cropping.path / MANIFEST_FILE).read_text())["cropping"]["kept_whole"] <= 1


@pytest.mark.slow
def test_heatmap_peaks_on_the_subject(scenes, tmp_path):
    tellapart.train(scenes[0], tmp_path, preset="fast", size=160, epochs=8, folds=0)
    model, hits = Predictor(tmp_path / MODEL_FILE), []
    for name, box in scenes[1].items():
        heat = model.run_model(model.preprocess_image(scenes[0] / name))["heatmap"]
        assert (heat.shape, heat.min() >= 0, round(heat.max(), 2)) == ((5, 5), True, 1)
        peak = (np.array(np.divmod(heat.argmax(), 5)[::-1]) + 0.5) / 5
        hits.append((box[:2] < peak).all() and (peak < box[2:]).all())
    assert np.mean(hits) >= 0.8


@pytest.mark.slow
def test_cropping_graph_has_no_dynamic_shape_operator(cropping):
    used = {node.op_type for node in onnx.load(cropping.path / MODEL_FILE).graph.node}
    assert not used & {"GridSample", "RoiAlign", "NonMaxSuppression", "NonZero", "If", "Loop"}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["tflite", "onnx"])
@pytest.mark.parametrize("precision", ["float", "int8"])
def test_export_includes_the_localizer(cropping, scenes, tmp_path, form, precision):
    done = cropping.export(form, precision, tmp_path, all_outputs=True)
    assert done.agreement >= 0.9
    ours, theirs = Predictor(cropping.path / MODEL_FILE), Predictor(done.path)
    for name in list(scenes[1])[::6]:
        boxes = [
            model.run_model(ours.preprocess_image(scenes[0] / name))["box"]
            for model in (ours, theirs)
        ]
        assert boxes[1] == pytest.approx(boxes[0], abs=1e-4 if precision == "float" else 0.04)


@pytest.mark.slow
def test_fine_tuning_inherits_the_localizer(cropping, scenes, tmp_path):
    later = tellapart.train(
        scenes[0], tmp_path, from_run=cropping.path, **SMOKE_CONFIG | {"size": 160}
    )
    assert boxes_from_plain_runtime(later, scenes)[0] == pytest.approx(
        boxes_from_plain_runtime(cropping, scenes)[0]
    )


@pytest.mark.slow
def test_auto_finds_the_subject_with_no_boxes(scenes, tmp_path):
    model = tellapart.train(scenes[0], tmp_path, preset="fast", size=192, epochs=20, crop="auto")
    boxes, truth = boxes_from_plain_runtime(model, scenes)
    whole = np.tile(FULL_BOX, (len(truth), 1))
    assert compute_iou(boxes, truth).mean() > 1.5 * compute_iou(whole, truth).mean()
    assert model.export("tflite", "float").agreement == 1


@pytest.mark.slow
@pytest.mark.usefixtures("two_threads")
def test_resumed_run_is_identical_to_uninterrupted_run(scenes, tmp_path):
    """Even if a file that the first attempt skipped has been deleted since."""
    options = SMOKE_CONFIG | {"crop": "auto", "device": "cpu"}
    photos = shutil.copytree(scenes[0], tmp_path / "photos")
    unbroken = tellapart.train(photos, tmp_path / "1", **options)
    (skipped := photos / "train" / CLASS_NAMES[0] / "0-cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tellapart.training.checkpoint.write_checkpoint", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tellapart.train(photos, tmp_path / "2", **options)
    assert load_tensors(tmp_path / "2" / LOCALIZER_CHECKPOINT_FILE)[1]["locator_size"]
    skipped.unlink()
    resumed = tellapart.train(photos, tmp_path / "2", resume=True, **options)
    assert (resumed.path / MODEL_FILE).read_bytes() == (unbroken.path / MODEL_FILE).read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"crop": "weed"}, "does not know 'weed'"),
        ({"crop": "auto", "boxes": __file__}, "one of the three"),
        ({"detector": "facebook/detr-resnet-50"}, "needs a subject"),
        ({"crop": "bird", "detector": "gone.onnx"}, "is not a file"),
    ],
)
def test_wrong_crop_options(scenes, tmp_path, options, cause):
    with pytest.raises(TellapartError, match=cause):
        tellapart.train(scenes[0], tmp_path / "run", **SMOKE_CONFIG | options)
    assert not (tmp_path / "run").exists()
