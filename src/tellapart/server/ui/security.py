"""Admit only requests that carry the token and come from the app's own origin."""

import asyncio
import secrets
from contextlib import suppress

from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_POST_BYTES = 32 * 2**20
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessGuard:
    """ASGI middleware that checks the token, Host and Origin of every request.

    The token is the `token` query parameter, as in the printed URL, or the first path segment,
    which relative URLs inherit. It is not a cookie, which browsers would send to every other port
    of the loopback address. The Host check prevents DNS rebinding, and the Origin check CSRF.
    """

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app = app
        self._token = token.encode()
        port_suffix = "" if port == 80 else f":{port}"
        self._allowed_hosts = {f"127.0.0.1{port_suffix}", f"localhost{port_suffix}"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _RESPONSE_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        first_segment, _, remainder = scope["path"][1:].partition("/")
        has_path_token = self._is_token(first_segment)
        if has_path_token:
            scope = {**scope, "path": f"/{remainder}"}
        refusal = self._find_refusal(scope, has_path_token)
        app = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self._app
        with suppress(asyncio.CancelledError):  # At shutdown; uvicorn would log a traceback.
            await app(scope, receive, send_with_headers)

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(errors="replace"), self._token)

    def _find_refusal(self, scope: Scope, has_path_token: bool) -> tuple[int, str] | None:
        """Return the status and the message for a request that must be refused."""
        query_token = QueryParams(scope["query_string"]).get("token", "")
        if not has_path_token and not self._is_token(query_token):
            return 401, "Open the address that 'tellapart ui' printed, with its token."
        headers = Headers(scope=scope)
        host = headers.get("host")
        if host not in self._allowed_hosts:
            return 403, f"Host must be one of {', '.join(sorted(self._allowed_hosts))}."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return 403, f"Origin must be http://{host}."
        # FastAPI reads a POST's body whole. Files come by PUT, which streams to its own limits.
        if scope["method"] == "POST" and "transfer-encoding" in headers:
            return 411, "A POST request needs a Content-Length."
        if scope["method"] == "POST" and int(headers.get("content-length", 0)) > MAX_POST_BYTES:
            return 413, f"The request is over the limit of {MAX_POST_BYTES // 2**20} MiB."
        return None
