"""Bind a socket, and run uvicorn on it."""

import numbers
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import uvicorn
from starlette.types import ASGIApp

from tellapart.errors import ConfigError
from tellapart.server.connections import EvictingProtocol
from tellapart.server.memory import configure_allocator

# asyncio accepts this many connections at once, each with a file descriptor, before any eviction.
_LISTEN_BACKLOG = 128


def open_listening_socket(host: str, port: int) -> socket.socket:
    """Listen on `host` and `port`, where port 0 takes any free one.

    Raises:
        ConfigError: If the address is invalid or in use.
    """
    if not isinstance(host, str):
        raise ConfigError(f"host must be a string such as '127.0.0.1', got {host!r}.")
    is_integer = isinstance(port, numbers.Integral) and not isinstance(port, bool)
    if not is_integer or port not in range(2**16):
        raise ConfigError(f"port must be an integer from 0 to 65535, got {port!r}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening_socket = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a host that cannot be encoded.
        raise ConfigError(
            f"Cannot listen on {host}, port {port}: {error}. Port 0 takes any free one."
        ) from error
    # With Nagle's algorithm, a response in two writes waits 40 ms for an acknowledgement.
    listening_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening_socket


def serve_until_interrupted(app: ASGIApp, listening_socket: socket.socket) -> None:
    """Serve `app` until KeyboardInterrupt, which cancels the requests in progress."""
    configure_allocator()
    config = uvicorn.Config(
        app,
        http=EvictingProtocol,
        ws="none",
        lifespan="off",
        backlog=_LISTEN_BACKLOG,
        log_level="warning",
    )
    server = uvicorn.Server(config)
    # On a thread of its own, because a notebook already runs an event loop on this one.
    with ThreadPoolExecutor(1) as server_thread:
        try:
            future = server_thread.submit(server.run, [listening_socket])
            while wait([future], timeout=1).not_done:  # Windows delivers Ctrl-C between waits.
                pass
            future.result()
        finally:
            server.force_exit = True
            server.should_exit = True
