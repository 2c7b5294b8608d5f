"""Routes that add photos, and that serve them by id."""

import io
import os
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from tellapart.errors import UnreadableImageError
from tellapart.imaging.decoding import IMAGE_SUFFIXES, decode_image
from tellapart.server.decode_cost import BASE_BYTES, estimate_decode_bytes
from tellapart.server.memory import BudgetedExecutor
from tellapart.server.pages import AsciiJSONResponse
from tellapart.server.ui.image_cache import THUMBNAIL_SIZE, encode_reduced_image
from tellapart.server.ui.session import CurrentSession
from tellapart.server.ui.uploads import create_batch_directory, is_archive, receive_file

router = APIRouter()

_IMAGE_SIZES = {"thumbnail": THUMBNAIL_SIZE, "preview": 1280}
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl")
_MAX_LISTED_COUNT = 1000
# An id names its content, so a response never goes stale.
_IMAGE_HEADERS = {"Cache-Control": "private, max-age=86400, immutable"}


class ImportRequest(BaseModel):
    """Either `path`, on this computer, or a `batch` of uploads."""

    path: str | None = None
    batch: str | None = None
    label: str | None = None
    read_labels: bool = True


async def _render_image(executor: BudgetedExecutor, path: Path, size: int) -> bytes:
    """Decode the file within the executor's memory budget, and return a reduced JPEG."""

    def estimate_memory() -> int:
        return estimate_decode_bytes(path.read_bytes(), size, executor.max_job_bytes)

    def render_jpeg() -> bytes:
        return encode_reduced_image(decode_image(io.BytesIO(path.read_bytes()), size), size)

    if not path.is_file():
        raise UnreadableImageError("its file is missing")
    header_bytes = BASE_BYTES + 2 * path.stat().st_size
    if header_bytes > executor.max_job_bytes:
        raise HTTPException(413, "The file is too large to show before it has been compared.")
    return await executor.run(await executor.run(header_bytes, estimate_memory), render_jpeg)


@router.get("/images/{image_id}/{variant}")
async def get_image(
    image_id: str,
    variant: Literal["thumbnail", "preview"],
    request: Request,
    session: CurrentSession,
) -> Response:
    """Return a newly encoded JPEG, never the file itself, which may hold scripts or a position."""
    entry = session.project.state.entries.get(image_id)
    if entry is None:
        raise HTTPException(404, "The project has no photo with this id.")
    content = await run_in_threadpool(session.cache.read_thumbnail, image_id)
    if (content is None or variant == "preview") and not await request.is_disconnected():
        path = session.project.get_image_path(entry)
        try:
            content = await _render_image(session.executor, path, _IMAGE_SIZES[variant])
        except (HTTPException, UnreadableImageError):
            if content is None:  # Otherwise the thumbnail stands in for the preview.
                raise
    return Response(content, media_type="image/jpeg", headers=_IMAGE_HEADERS)


@router.get("/api/directories")
def list_directory(path: str = "") -> AsciiJSONResponse:
    """List the subdirectories, archives and tables in a directory, for the directory chooser."""
    directory = Path(os.path.abspath(os.path.expanduser(path)))
    with os.scandir(directory) as scanner:
        entries = [entry for entry in scanner if not entry.name.startswith(".")]
    children = [
        {"name": entry.name, "path": entry.path, "is_directory": os.path.isdir(entry)}
        for entry in sorted(entries, key=lambda entry: entry.name.casefold())
        if entry.name.lower().endswith(_TABLE_SUFFIXES)
        or is_archive(Path(entry.name))
        or os.path.isdir(entry)
    ]
    suffixes = (os.path.splitext(entry.name)[1].lower() for entry in entries)
    return AsciiJSONResponse(
        {
            "path": str(directory),
            "parent": str(directory.parent) if directory.name else None,
            "children": children[:_MAX_LISTED_COUNT],
            "image_count": sum(suffix in IMAGE_SUFFIXES for suffix in suffixes),
        }
    )


@router.post("/api/uploads")
def create_batch(session: CurrentSession) -> dict[str, str]:
    directory = create_batch_directory(session.project.directory)
    session.open_batches[directory.name] = directory
    return {"batch": directory.name}


def _find_batch(session: CurrentSession, batch: str | None) -> Path:
    if batch not in session.open_batches:
        raise HTTPException(404, "There is no open batch of uploads with this name.")
    return session.open_batches[batch]


@router.put("/api/uploads/{batch}")
async def upload_file(batch: str, name: str, request: Request, session: CurrentSession) -> None:
    await receive_file(request, _find_batch(session, batch), name)


@router.post("/api/imports")
def start_import(body: ImportRequest, session: CurrentSession) -> None:
    source = Path(os.path.expanduser(body.path)) if body.path else _find_batch(session, body.batch)
    session.importer.start_import(
        source, is_upload=not body.path, read_labels=body.read_labels, label=body.label
    )
    session.open_batches.pop(body.batch or "", None)
