"""Find the encoded file behind a Pillow image, for decoding it a second time."""

import os
from typing import IO

from PIL import Image


def find_encoded_source(image: Image.Image) -> IO[bytes] | str | None:
    """Return the open stream of `image`, else its file's path, else None."""
    stream: IO[bytes] | None = getattr(image, "fp", None)
    if stream is not None and not getattr(stream, "closed", False):
        return stream
    filename: str = getattr(image, "filename", "")
    return filename if os.path.isfile(filename) else None
