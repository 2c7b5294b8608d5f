"""Read one uploaded image into memory, and never onto disk."""

import asyncio
import io
import shutil
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import HTTPException, Request
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from tellapart.server.memory import MemoryBudget

MAX_UPLOAD_BYTES = 32 * 2**20
UPLOAD_BUDGET_BYTES = 6 * MAX_UPLOAD_BYTES
# A body reserves memory only past this size, so one that stalls early holds no reservation.
UNRESERVED_BYTES = 128 * 2**10
# A body must grow by PROGRESS_BYTES within the timeout, which is shorter while others wait.
PROGRESS_BYTES = 32 * 2**10
TIMEOUT_SECONDS = 30.0
CONTENDED_TIMEOUT_SECONDS = 2.0

_BINARY_SCHEMA = {"type": "string", "format": "binary"}
_FORM_SCHEMA = {"type": "object", "properties": {"file": _BINARY_SCHEMA}, "required": ["file"]}
UPLOAD_OPENAPI = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": _FORM_SCHEMA},
            "image/*": {"schema": _BINARY_SCHEMA},
        },
    }
}


class _InMemoryParser(MultiPartParser):
    spool_max_size = MAX_UPLOAD_BYTES


@asynccontextmanager
async def receive_body(request: Request, budget: MemoryBudget) -> AsyncIterator[io.BytesIO]:
    """Yield the request's body, which counts against `budget` until the context exit frees it.

    While it waits for a reservation the socket is not read, so TCP flow control pauses the client.
    """
    is_chunked = "transfer-encoding" in request.headers  # which overrides Content-Length
    expected_size = (
        MAX_UPLOAD_BYTES if is_chunked else int(request.headers.get("content-length", 0))
    )
    _check_size(expected_size)
    with io.BytesIO() as buffer:
        async with AsyncExitStack() as reservation:
            if not await _receive_until(request, buffer, UNRESERVED_BYTES, budget):
                await reservation.enter_async_context(budget.reserve(expected_size))
                await _receive_until(request, buffer, MAX_UPLOAD_BYTES, budget)
                _check_size(buffer.tell())
            yield buffer


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_UPLOAD_BYTES:
        raise HTTPException(
            413, f"The upload is over the limit of {MAX_UPLOAD_BYTES // 2**20} MiB."
        )


async def _receive_until(
    request: Request, buffer: io.BytesIO, size_limit: int, budget: MemoryBudget
) -> bool:
    """Fill `buffer` until it exceeds `size_limit` bytes, and return whether the body has ended."""
    progress_size = buffer.tell()
    progress_time = time.monotonic()
    while buffer.tell() <= size_limit:
        try:
            async with asyncio.timeout(CONTENDED_TIMEOUT_SECONDS / 4):
                message = await request.receive()
        except TimeoutError:
            pass
        else:
            if message["type"] == "http.disconnect":
                raise HTTPException(400, "The client disconnected during the upload.")
            buffer.write(message["body"])
            if not message["more_body"]:
                return True
        if buffer.tell() >= progress_size + PROGRESS_BYTES:
            progress_size = buffer.tell()
            progress_time = time.monotonic()
        is_contended = budget.has_waiters and buffer.tell() > UNRESERVED_BYTES
        timeout = CONTENDED_TIMEOUT_SECONDS if is_contended else TIMEOUT_SECONDS
        if time.monotonic() - progress_time > timeout:
            detail = f"The upload sent under {PROGRESS_BYTES // 2**10} KiB in {timeout:g} seconds."
            raise HTTPException(408, detail, {"Connection": "close"})
    return False


def unwrap_form(headers: Headers, body: io.BytesIO) -> None:
    """Replace a multipart `body` with its one file, in place. Call this on a worker thread."""
    if not headers.get("content-type", "").lower().startswith("multipart/"):
        return

    async def stream_body() -> AsyncGenerator[bytes, None]:
        body.seek(0)
        while chunk := body.read(2**18):
            yield chunk

    try:
        form = asyncio.run(_InMemoryParser(headers, stream_body(), max_files=1).parse())
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The form cannot be read: {error}") from error
    for part in form.values():
        if isinstance(part, UploadFile):
            with part.file as file:
                body.seek(0)
                shutil.copyfileobj(file, body)
                body.truncate()
            return
    raise HTTPException(400, "The form has no file. Send the photo as the field 'file'.")
