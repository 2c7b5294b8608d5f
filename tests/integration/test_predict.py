import itertools
import os
import shutil
import threading

import numpy as np
import pytest
from PIL import Image

import tellapart
from support.datasets import CLASS_NAMES, write_leaves
from tellapart import TellapartError


def test_path_image_and_array_give_equal_results(model, photos):
    path = photos / "test" / CLASS_NAMES[1] / "0.jpg"
    with Image.open(path) as image:
        results = model.predict([str(path), path, image, np.asarray(image)])
        assert len(model.predict(np.stack([image] * 3))) == 3
    assert [r.path for r in results] == [str(path), str(path), None, None]
    assert len({r.top for r in results}) == 1
    assert results[0].top[0] == (CLASS_NAMES[1], results[0].confidence)
    assert sum(guess.confidence for guess in results[0].top) == pytest.approx(1)
    assert model.predict(path, top=1)[0].top == results[0].top[:1]


def test_unreadable_input_gets_an_error_at_its_index(model, photos, tmp_path):
    readable_path = photos / "test" / CLASS_NAMES[0] / "0.jpg"
    results = model.predict([tmp_path / "gone.jpg", np.zeros((8, 8, 3)), readable_path])
    assert "No such file" in results[0].error
    assert "uint8" in results[1].error
    assert (results[2].label, results[2].error) == (CLASS_NAMES[0], None)
    with pytest.raises(TellapartError, match="Cannot label"):
        model.predict([3])


def test_array_of_paths_is_read_as_a_sequence(model, photos):
    paths = sorted(map(str, (photos / "test").rglob("0.jpg")))
    assert model.predict(np.array(paths, dtype=object)) == model.predict(paths)


def test_predict_continues_after_an_unlistable_directory(model, photos, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions would not stop root
        if path.name == CLASS_NAMES[1]:
            raise PermissionError
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        results = model.predict(photos / "test")
    assert [result.error is None for result in results] == [True] * 10 + [False] + [True] * 10


def test_endless_source_may_reuse_its_buffer(model, photos):
    frames = [np.asarray(Image.open(photos / "test" / name / "0.jpg")) for name in CLASS_NAMES]

    def read_camera():
        buffer = np.empty_like(frames[0])
        for frame in itertools.cycle(frames):
            buffer[:] = frame
            yield buffer

    assert list(itertools.islice(model.stream(read_camera()), 12)) == model.predict(frames) * 4
    assert model.predict(itertools.islice(read_camera(), 12)) == model.predict(frames) * 4


def test_evaluate_reports_events_and_can_be_cancelled(model, photos):
    events = []
    cancel = threading.Event()

    def cancel_after_five_images(event):
        events.append(event)
        if event.completed == 5 and event.total == 30:
            cancel.set()

    with pytest.raises(tellapart.CancelledError):
        model.evaluate(photos / "test", on_event=cancel_after_five_images, cancel=cancel)
    assert [event.completed for event in events[-6:]] == list(range(6))


def test_evaluate_matches_classes_by_name_and_names_those_it_lacks(model, photos, tmp_path, capsys):
    shutil.copytree(photos / "test" / CLASS_NAMES[2], tmp_path / CLASS_NAMES[2])
    write_leaves(tmp_path, {"a stranger": 2})
    (tmp_path / CLASS_NAMES[2] / "bad.jpg").write_bytes(b"")
    scores = model.evaluate(tmp_path)
    assert (scores.images, scores.top1) == (10, model.scores.test.classes[CLASS_NAMES[2]].recall)
    assert scores.unmatched_classes == {"a stranger": 2}
    assert scores.unreadable == {f"{CLASS_NAMES[2]}/bad.jpg": "empty file"}
    assert "lacks 1 class" in capsys.readouterr().err

    shutil.rmtree(tmp_path / CLASS_NAMES[2])
    with pytest.raises(TellapartError, match="no readable photo of any of the model's classes"):
        model.evaluate(tmp_path)


@pytest.mark.parametrize(
    ("name", "value"),
    [("top", "3"), ("top", 1.5), ("top", True), ("photos", None), ("photos", [3])],
)
def test_wrong_argument_type_names_the_parameter(model, name, value):
    with pytest.raises(TellapartError, match=f"'{name}'"):
        model.predict(**{"photos": [], name: value})


@pytest.mark.skipif(os.name != "posix", reason="needs FIFOs and symbolic links")
def test_fifo_and_looping_link_are_reported(model, tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    (tmp_path / "link.jpg").symlink_to("a.jpg")
    (tmp_path / "loop.jpg").symlink_to("loop.jpg")
    results = model.predict([tmp_path / "a.jpg", tmp_path, tmp_path / "loop.jpg"])
    assert [result.error for result in results[:2]] == ["not a regular file"] * 2
    assert ["symbolic links" in result.error for result in results[2:]] == [True, True]
