import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from support.datasets import write_tree
from tellapart.data import image_cache, segment_store
from tellapart.data.image_cache import open_image_cache
from tellapart.data.segment_store import list_files
from tellapart.imaging.decoding import decode_image, load_image_with_aspect_ratio, resize_image
from tellapart.utils.files import compute_digest

KILLED_WRITER = """
import os, sys
from pathlib import Path
from tellapart.data.image_cache import open_image_cache
from tellapart.events import subscribe_events

def exit_while_decoding(event):
    if event.phase == "Reading photos" and event.completed == 2:
        os._exit(9)

with subscribe_events(exit_while_decoding):
    open_image_cache([Path(name) for name in sys.argv[1:]], 32, "bilinear")
"""


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setenv("TELLAPART_CACHE", str(tmp_path / "cache"))
    return sorted(write_tree(tmp_path / "data", "1.png", "2.png", "3.png").iterdir())


@pytest.fixture
def find_decoded(monkeypatch):
    """Return a function that opens a cache and returns the paths that it had to decode."""
    decoded = []

    def record_decode(path, *arguments):
        decoded.append(path)
        return load_image_with_aspect_ratio(path, *arguments)

    def open_and_list(paths, size=32, boxes=None):
        decoded.clear()
        with open_image_cache(paths, size, "bilinear", boxes):
            return sorted(decoded)

    monkeypatch.setattr(image_cache, "load_image_with_aspect_ratio", record_decode)
    return open_and_list


def read_errors(paths):
    with open_image_cache(paths, 32, "bilinear") as cache:
        return cache.errors


def assert_pixels_match_files(paths):
    with open_image_cache(paths, 32, "bilinear") as cache:
        for index, path in enumerate(paths):
            assert (cache[index] == resize_image(decode_image(path, 32), 32, "bilinear")).all()


def age_files(seconds=10):
    for path, status in list_files("*").items():  # File system clocks can be coarse.
        os.utime(path, (status.st_mtime - seconds,) * 2)


def test_holds_the_pixels_that_prediction_sees_and_decodes_once(paths, find_decoded):
    assert find_decoded(paths) == paths
    assert find_decoded(paths) == []
    assert_pixels_match_files(paths)
    assert find_decoded(paths, size=48) == paths


def test_decodes_only_added_images_and_changed_boxes(paths, find_decoded):
    find_decoded(paths[:2])
    assert find_decoded(paths[::-1]) == paths[2:]
    assert_pixels_match_files(paths[::-1])
    assert find_decoded(paths, boxes=[(0, 0, 1, 1), (0, 0, 0.5, 1), (0, 0, 1, 1)]) == paths[1:2]


def test_moved_and_copied_files_keep_their_id_and_are_not_decoded(paths, find_decoded, tmp_path):
    find_decoded(paths)
    moved = [paths[0].rename(tmp_path / "moved.png")]
    moved.append(shutil.copyfile(moved[0], tmp_path / "copy.png"))
    assert find_decoded(moved) == []
    with open_image_cache(moved, 48, "bicubic") as cache:
        assert cache.image_ids == [compute_digest(moved[0].read_bytes())] * 2


def test_descriptors_are_computed_once(paths, monkeypatch):
    with open_image_cache(paths, 32, "bilinear") as cache:
        expected = cache.load_descriptors([0, 1, 2])[[2, 0]]
    monkeypatch.delattr(image_cache, "compute_descriptor")
    with open_image_cache(paths, 32, "bilinear") as cache:
        assert cache.load_descriptors([2, 0]).tobytes() == expected.tobytes()


def test_detects_a_change_that_keeps_the_size_and_modification_time(paths):
    for path in paths:
        Image.new("RGB", (8, 8), "black").save(path, "BMP")
    assert_pixels_match_files(paths)
    before = paths[0].stat()
    Image.new("RGB", (8, 8), "blue").save(paths[0], "BMP")
    os.utime(paths[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_pixels_match_files(paths)


def test_reports_why_an_image_is_unreadable_every_time(paths):
    paths[1].write_bytes(b"")
    paths[2].write_bytes(b"text")
    assert read_errors(paths) == read_errors(paths) == {1: "empty file", 2: "not a readable image"}


@pytest.mark.parametrize("kept_bytes", [0, 5, 100, 5000])
def test_truncated_segments_are_rebuilt(paths, find_decoded, kept_bytes):
    find_decoded(paths)
    for segment in list_files("*.segment"):
        segment.write_bytes(segment.read_bytes()[:kept_bytes])
    assert find_decoded(paths) == paths
    assert_pixels_match_files(paths)


def test_evicts_the_least_recently_used_segment_when_full(paths, find_decoded, monkeypatch):
    monkeypatch.setattr(segment_store, "MAX_BYTES", 7000)  # Two images.
    for index in (0, 1, 0, 2):
        find_decoded([paths[index]])
        age_files()
    assert find_decoded(paths) == [paths[1]]
    assert_pixels_match_files(paths)  # The images in use exceed the limit, and stay.


def test_open_cache_survives_eviction_by_another_process(paths):
    with open_image_cache(paths, 32, "bilinear") as cache:
        shutil.rmtree(segment_store.get_store_directory())
        assert cache[2][0, 0].tolist() == [2, 0, 0]


def test_small_segments_are_merged(paths, find_decoded, monkeypatch):
    monkeypatch.setattr(segment_store, "MAX_OPEN_SEGMENTS", 2)
    for path in paths:
        find_decoded([path])
    assert len(find_decoded(paths)) == 1
    assert_pixels_match_files(paths)


def test_concurrent_writers_all_read_the_right_pixels(paths):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(assert_pixels_match_files, [paths, paths[::-1], paths[1:]] * 4))


def test_killed_writer_leaves_a_file_that_is_ignored_and_later_removed(paths, find_decoded):
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, *paths]).returncode == 9
    assert_pixels_match_files(paths)
    assert len(list_files("*.partial")) == 1
    age_files(seconds=4000)
    find_decoded(paths, size=48)
    assert not list_files("*.partial")


@pytest.mark.parametrize("error", [MemoryError(), OSError(24, "Too many open files"), OSError()])
def test_transient_error_has_a_reason_and_is_retried(paths, monkeypatch, error):
    def raise_error(*arguments, **keywords):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(Image, "open", raise_error)
        errors = read_errors(paths)
    assert len(errors) == 3
    assert all(errors.values())
    assert read_errors(paths) == {}


def test_file_deleted_while_it_is_decoded_is_unreadable(paths, monkeypatch):
    def load_and_delete(path, *arguments):
        result = load_image_with_aspect_ratio(path, *arguments)
        path.unlink()
        return result

    monkeypatch.setattr(image_cache, "load_image_with_aspect_ratio", load_and_delete)
    assert list(read_errors(paths)) == [0, 1, 2]
