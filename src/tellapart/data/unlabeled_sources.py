"""The image files that `--unlabelled` arguments name."""

from collections.abc import Iterable
from pathlib import Path

from tellapart.data.loading import read_dataset
from tellapart.data.readers.archive import ArchiveReader, extract_archive
from tellapart.errors import DatasetError
from tellapart.imaging.decoding import is_image_file
from tellapart.imaging.discovery import iter_images


def find_unlabeled_images(sources: Iterable[Path]) -> list[Path]:
    """Return the images under directories and in archives, and the unlabelled rows of tables."""
    paths: list[Path] = []
    for source in sources:
        if not source.exists():
            raise DatasetError(f"--unlabelled is {source}, which does not exist.")
        if source.is_dir():
            found = list(iter_images(source))
        elif is_image_file(source):
            found = [source]
        elif ArchiveReader().accepts(source):
            found = list(iter_images(extract_archive(source)))
        else:
            found = [record.path for record in read_dataset(source).unlabeled]
        if not found:
            raise DatasetError(f"--unlabelled is {source}, which has no unlabelled images.")
        paths += found
    return list(dict.fromkeys(paths))
