"""Copy images into a directory for each predicted class."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tellapart.errors import ConfigError
from tellapart.imaging.decoding import decode_image
from tellapart.inference.heatmaps import encode_jpeg
from tellapart.inference.inputs import InputImage
from tellapart.inference.predictions import Prediction, get_predicted_classes
from tellapart.inference.predictor import Predictor
from tellapart.utils.file_names import UniqueNames, sanitize_file_name, truncate_name
from tellapart.utils.files import write_exclusive

UNKNOWN_DIRECTORY = "unknown"
NO_LABEL_DIRECTORY = "no-label"
_JPEG_QUALITY = 95
_MAX_STEM_BYTES = 230  # Leaves room for a number and a suffix in the usual limit of 255.


def assign_directory_names(labels: Sequence[str]) -> dict[str, str]:
    """Map each label to a distinct directory name that is valid on every platform.

    Labels that are already valid are assigned first, so that they keep their spelling.
    """
    names = UniqueNames([UNKNOWN_DIRECTORY, NO_LABEL_DIRECTORY])
    ordered_labels = sorted(labels, key=lambda label: sanitize_file_name(label) != label)
    return {label: names.reserve_name(sanitize_file_name(label)) for label in ordered_labels}


class ImageSorter:
    """Copies images into subdirectories of `directory`. It never moves or replaces a file."""

    def __init__(self, directory: Path, predictor: Predictor) -> None:
        if os.path.lexists(directory) and not directory.is_dir():
            raise ConfigError(f"--sort-into must be a directory, got the file {directory}.")
        self._directory = directory
        self._decode_options = predictor.decode_options
        self._directory_names = assign_directory_names(predictor.labels)
        self._attempt_counts: Counter[str] = Counter()

    def copy_image(self, image: InputImage, prediction: Prediction) -> None:
        """Copy a file as it is. A video frame or an image in memory is written as JPEG."""
        if prediction.error is not None:
            return
        if prediction.unknown:
            directory_names = [UNKNOWN_DIRECTORY]
        else:
            guesses = get_predicted_classes(prediction)
            directory_names = [self._directory_names[guess.label] for guess in guesses]
        if isinstance(image.content, str):
            source = Path(image.content)
            content = source.read_bytes()
        else:
            source = None
            content = self._encode_jpeg(image)
        suffix = source.suffix if source else ".jpg"
        for name in directory_names or [NO_LABEL_DIRECTORY]:
            path = self._write_new_file(self._directory / name, image.stem, suffix, content)
            if path and source:
                status = source.stat()
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _encode_jpeg(self, image: InputImage) -> bytes:
        decoded = decode_image(image.get_source(), options=self._decode_options)
        return encode_jpeg(decoded, _JPEG_QUALITY)

    def _write_new_file(
        self, directory: Path, stem: str, suffix: str, content: bytes
    ) -> Path | None:
        """Write `content` under the first free one of STEM, STEM-2 and so on, and return its path.

        Return None if an earlier call of the command has left the same content under such a name.
        """
        directory.mkdir(parents=True, exist_ok=True)
        key = os.path.join(directory.name, stem + suffix)
        while True:
            self._attempt_counts[key] += 1
            number = self._attempt_counts[key]
            name = stem if number == 1 else f"{truncate_name(stem, _MAX_STEM_BYTES)}-{number}"
            path = directory / (name + suffix)
            try:
                write_exclusive(path, content)
            except FileExistsError:
                if _has_content(path, content):
                    return None
            else:
                return path


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
