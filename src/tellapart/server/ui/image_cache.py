"""Each image's thumbnail and embedding, by id, in an SQLite file that processes share."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import numpy.typing as npt
from PIL import Image

from tellapart.inference.heatmaps import encode_jpeg

CACHE_FILE = "images-1.sqlite"
THUMBNAIL_SIZE = 320
_BUSY_TIMEOUT_SECONDS = 60

Embedding = npt.NDArray[np.float16]


def encode_reduced_image(image: Image.Image, size: int) -> bytes:
    """Shrink `image` in place to at most `size` pixels a side, and encode it as a JPEG."""
    image.thumbnail((size, size))
    return encode_jpeg(image)


class ImageCache:
    """Safe to use from any thread or process. An image that cannot be decoded has no embedding."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._create_tables()
        except sqlite3.OperationalError:  # Locked or read-only, but not damaged.
            raise
        except sqlite3.DatabaseError:
            path.unlink()
            self._create_tables()

    def _create_tables(self) -> None:
        with self._connect() as connection:
            connection.executescript(
                "CREATE TABLE IF NOT EXISTS thumbnails (id TEXT PRIMARY KEY, content BLOB);"
                "CREATE TABLE IF NOT EXISTS embeddings (id TEXT PRIMARY KEY, content BLOB);"
            )

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection whose transaction commits on exit."""
        with closing(sqlite3.connect(self.path, _BUSY_TIMEOUT_SECONDS)) as connection, connection:
            yield connection

    def read_thumbnail(self, image_id: str) -> bytes | None:
        with self._connect() as connection:
            query = "SELECT content FROM thumbnails WHERE id = ?"
            row = connection.execute(query, [image_id]).fetchone()
        return bytes(row[0]) if row else None

    def write_images(self, rows: Iterable[tuple[str, bytes, Embedding]]) -> None:
        """Store rows of id, thumbnail and embedding in one transaction."""
        with self._connect() as connection:
            for image_id, thumbnail, embedding in rows:
                connection.execute("REPLACE INTO thumbnails VALUES (?, ?)", [image_id, thumbnail])
                connection.execute(
                    "REPLACE INTO embeddings VALUES (?, ?)", [image_id, embedding.tobytes()]
                )

    def list_embedded_ids(self) -> set[str]:
        with self._connect() as connection:
            return {image_id for (image_id,) in connection.execute("SELECT id FROM embeddings")}

    def read_embeddings(self, image_ids: Collection[str]) -> tuple[list[str], Embedding]:
        """Return those of `image_ids` that have an embedding, and the embeddings `[N, D]`."""
        found_ids = []
        buffer = bytearray()
        with self._connect() as connection:
            for image_id, content in connection.execute("SELECT id, content FROM embeddings"):
                if image_id in image_ids:
                    found_ids.append(image_id)
                    buffer += content
        embeddings = np.frombuffer(buffer, np.float16)
        return found_ids, embeddings.reshape(len(found_ids), -1 if found_ids else 0)
