import sys

import pytest

from support.datasets import write_tree
from tellapart.data.loading import load_dataset
from tellapart.imaging.discovery import iter_images


@pytest.mark.skipif(sys.platform != "linux", reason="needs paths of over 2,200 characters")
def test_nesting_beyond_the_recursion_limit_is_read(tmp_path):
    write_tree(tmp_path, "a/1.jpg", "b/2.jpg")
    directories = [tmp_path / "b"]
    for _ in range(1100):
        directories.append(directories[-1] / "d")
        directories[-1].mkdir()
    photo = (tmp_path / "b/2.jpg").rename(directories[-1] / "2.jpg")
    try:
        assert list(iter_images(tmp_path / "b")) == [photo]
        assert [item.label for item in load_dataset(tmp_path).train] == ["a", "b"]
    finally:  # pytest's own cleanup is recursive
        photo.unlink()
        for directory in reversed(directories):
            directory.rmdir()
