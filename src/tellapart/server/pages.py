"""The FastAPI application that both servers start from, with their static files."""

import functools
import html
import json
from importlib import metadata
from pathlib import Path

from fastapi import FastAPI, HTTPException, Response

STATIC_DIRECTORY = Path(__file__).with_name("static")
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
# Not from `mimetypes`, which reads the Windows registry, where .js is often text/plain.
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class AsciiJSONResponse(Response):
    """A JSON response that can hold any string, including the lone surrogates of a file name."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


def create_base_app() -> FastAPI:
    """Create an application that serves /static and contacts no other host."""
    app = FastAPI(
        title="Tellapart",
        version=metadata.version("tellapart"),
        # FastAPI's documentation pages would load scripts from the internet.
        docs_url=None,
        redoc_url=None,
        # FastAPI would otherwise export requests to any OpenTelemetry provider that is configured.
        telemetry={
            "tracing": False,
            "metrics": False,
            "logs": False,
            "operation_spans": False,
            "auto_configure": False,
        },
    )

    @app.get("/static/{name:path}", include_in_schema=False)
    async def get_static_file(name: str) -> Response:
        path = _index_static_files().get(name)
        if path is None:
            raise HTTPException(404, "There is no such file.")
        return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])

    return app


def render_page(directory_name: str, **values: str) -> Response:
    """Return static/`directory_name`/index.html, with each {name} replaced by its escaped value."""
    template = (STATIC_DIRECTORY / directory_name / "index.html").read_text(encoding="utf-8")
    page = template.format_map({name: html.escape(value) for name, value in values.items()})
    return Response(
        page.encode(errors="replace"),  # A file name may hold lone surrogates.
        media_type="text/html",
        headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY},
    )


@functools.cache
def _index_static_files() -> dict[str, Path]:
    """Map each URL path to its file, so that no path is ever built from a request."""
    return {
        path.relative_to(STATIC_DIRECTORY).as_posix(): path
        for path in STATIC_DIRECTORY.rglob("*")
        if path.suffix in _MEDIA_TYPES
    }
