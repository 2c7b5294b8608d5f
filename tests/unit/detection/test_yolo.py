"""Stand-ins for each family: real ONNX files of its layout that box whatever is pure red.

Each finds red only in its own family's channel order and scale, so wrong input finds nothing.
"""

import csv

import onnx
import pytest
import torch
from PIL import Image

import tellapart
from tellapart import TellapartError
from tellapart.config.parsing import UserConfig
from tellapart.detection.base import COCO_CLASSES
from tellapart.detection.box_provider import open_box_provider
from tellapart.detection.yolo import YoloDetector
from tellapart.imaging.decoding import DecodeOptions

INPUT_SIZE = 96
CELL_COUNT = 12**2 + 6**2 + 3**2
TRUCK = COCO_CLASSES.index("truck")


class FakeYolo(torch.nn.Module):
    def __init__(self, family, label, classes, cells):
        super().__init__()
        self.family = family
        self.cells = cells
        self.scores = torch.eye(classes)[label] * 0.9

    def forward(self, x, size=None):
        rgb = x[0].flip(0) / 255 if self.family == "yolox" else x[0]
        red = (((rgb[0] - 1).abs() < 0.1) & (rgb[2] < 0.5)).float()
        ticks = torch.arange(INPUT_SIZE) + 1.0
        high = torch.stack([(red.amax(axis) * ticks).amax() for axis in (0, 1)])
        low = INPUT_SIZE - torch.stack([(red.amax(axis) * ticks.flip(0)).amax() for axis in (0, 1)])
        scores, slot = self.scores * red.amax(), torch.eye(self.cells)[:, 150:151]
        if self.family == "v3":  # scaled to the size that it is told
            box = torch.cat([low.flip(0), high.flip(0)]) * size[0].repeat(2) / INPUT_SIZE
            return (slot * box)[None], (slot * scores).T[None], (size[:, :1] * torch.zeros(3)).int()
        if self.family == "end-to-end":  # zero-padded, as an export with NMS is
            detection = torch.cat([low, high, scores.amax()[None], self.scores.argmax()[None]])
            return (torch.eye(self.cells)[:, :1] * detection * red.amax())[None]
        center, extent = (low + high) / 2, (high - low).clamp(min=1)
        if self.family == "v8":
            return (slot * torch.cat([center, extent, scores])).T[None]
        if self.family == "yolox":  # cell 150 is at column 0, row 1 of the stride-16 grid
            center, extent = center / 16 - torch.tensor([0, 1]), (extent / 16).log()
        # As in a real grid, the other rows hold boxes too, with a low objectness.
        box = (
            [0.5] * 4 if self.family in ("yolox", "raw") else [INPUT_SIZE / 2, INPUT_SIZE / 2, 8, 8]
        )
        background = torch.tensor([*box, 0.001, *[1.0] * len(self.scores)])
        detection = torch.cat([center, extent, scores.amax()[None], scores / 0.9])
        return torch.where(slot * red.amax() > 0, detection, background)[None]


def write_fake_yolo(directory, family, label=TRUCK, classes=80, cells=None, **metadata):
    cells = cells or {"v5": 3 * CELL_COUNT, "end-to-end": 300}.get(family, CELL_COUNT)
    if family == "end-to-end":
        metadata.setdefault("names", str(dict(enumerate(COCO_CLASSES))))
    path = directory / f"{family}.onnx"
    inputs = (torch.zeros(1, 3, INPUT_SIZE, INPUT_SIZE), torch.ones(1, 2))[: 1 + (family == "v3")]
    torch.onnx.export(FakeYolo(family, label, classes, cells), inputs, path, dynamo=False)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


@pytest.fixture
def scenes(tmp_path):
    (tmp_path / "scenes").mkdir()
    for name, size in (("wide", (192, 120)), ("tall", (120, 192)), ("empty", (50, 50))):
        image = Image.new("RGB", size, "blue")
        if name != "empty":
            image.paste("red", (20, 40, 100, 90))
        image.save(tmp_path / "scenes" / f"{name}.png")
    return tmp_path / "scenes"


pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("family", ["v3", "v5", "v8", "end-to-end", "yolox"])
def test_each_family_detects_a_truck_for_subject_car(scenes, tmp_path, family):
    summary = tellapart.crop(
        scenes, tmp_path / "crops", "Car", detector=write_fake_yolo(tmp_path, family)
    )
    assert (summary.cropped, summary.kept_whole) == (2, 1)
    with (tmp_path / "crops/boxes.csv").open() as file:
        boxes = {name: list(map(int, box)) for name, *box in list(csv.reader(file))[1:]}
    assert boxes.pop("empty.png") == [0, 0, 50, 50]
    assert list(boxes.values()) == [pytest.approx([20, 40, 100, 90], abs=2)] * 2


def test_subjects_come_from_names_metadata(scenes, tmp_path):
    file = write_fake_yolo(tmp_path, "v8", 1, 2, names="{0: 'crop', 1: 'Weed_patch'}")
    assert tellapart.crop(scenes, tmp_path / "1", "crop, weed patch", detector=file).cropped == 2
    assert tellapart.crop(scenes, tmp_path / "2", "crop", detector=file).cropped == 0
    with pytest.raises(TellapartError, match=r"does not know 'bird'\. It knows: crop, weed patch"):
        tellapart.crop(scenes, tmp_path / "3", "bird", detector=file)


@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        ("v5", {"cells": 2 * CELL_COUNT}, "outputs have shapes"),
        ("raw", {"cells": 3 * CELL_COUNT}, "not in pixels"),
        ("decoded", {}, "already decoded"),
        ("v8", {"task": "pose"}, "its task is 'pose'"),
        ("v8", {"names": "{0: 'a'}"}, "names 1 classes but scores 80"),
    ],
)
def test_other_layouts_are_refused(scenes, tmp_path, family, options, cause):
    with pytest.raises(TellapartError, match=cause):
        tellapart.crop(
            scenes, tmp_path / "c", "car", detector=write_fake_yolo(tmp_path, family, **options)
        )
    assert not (tmp_path / "c").exists()


def test_detections_are_cached_until_a_photo_changes(scenes, tmp_path, monkeypatch):
    file = write_fake_yolo(tmp_path, "v8")
    detected_names = []
    detect_image = YoloDetector._detect_image

    def record_detection(detector, path, *arguments):
        detected_names.append(path.name)
        return detect_image(detector, path, *arguments)

    monkeypatch.setattr(YoloDetector, "_detect_image", record_detection)
    tellapart.crop(scenes, tmp_path / "crops", "car", detector=file)
    Image.new("RGB", (50, 50), "red").save(scenes / "empty.png")
    assert tellapart.crop(scenes, tmp_path / "crops", "car", detector=file).cropped == 3
    assert (
        tellapart.crop(scenes, tmp_path / "crops", "car", detector=file, confidence=1).cropped == 0
    )
    assert sorted(detected_names) == ["empty.png", "empty.png", "tall.png", "wide.png"]


@pytest.mark.parametrize(
    ("family", "row_count"),
    [
        ("v5", 3 * CELL_COUNT),
        ("yolox", CELL_COUNT),
        ("end-to-end", CELL_COUNT),
        ("end-to-end", 3 * CELL_COUNT),
    ],
)
def test_six_column_layouts_with_one_class_are_distinguished(scenes, tmp_path, family, row_count):
    path = write_fake_yolo(tmp_path, family, 0, 1, row_count, names="['weed']")
    assert YoloDetector(path).family == family
    assert tellapart.crop(scenes, tmp_path / "crops", "weed", detector=path).cropped == 2


def test_end_to_end_detections_of_other_classes_are_ignored(scenes, tmp_path):
    path = write_fake_yolo(tmp_path, "end-to-end")
    assert tellapart.crop(scenes, tmp_path / "crops", "bird", detector=path).cropped == 0


def test_float16_input_is_supported(scenes, tmp_path):
    path = write_fake_yolo(tmp_path, "v5")
    model = onnx.load(path)
    graph_input = model.graph.input[0]
    cast = onnx.helper.make_node("Cast", ["half"], [graph_input.name], to=onnx.TensorProto.FLOAT)
    model.graph.node.insert(0, cast)
    graph_input.name = "half"
    graph_input.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    onnx.save(model, path)
    assert tellapart.crop(scenes, tmp_path / "crops", "car", detector=path).cropped == 2


def test_decode_options_reach_the_detector_and_its_cache_key(tmp_path):
    image = tmp_path / "transparent.png"
    Image.new("RGBA", (50, 50)).save(image)
    config = UserConfig("fast", {"crop": "car"}).base_config
    box_provider = open_box_provider(config, tmp_path, write_fake_yolo(tmp_path, "v8"), None, None)
    red_background = DecodeOptions(background=(255, 0, 0))
    assert box_provider.find_boxes([image]) == [None]
    assert box_provider.find_boxes([image], red_background) == [(0, 0, 1, 1)]
