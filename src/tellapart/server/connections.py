"""Bound the number and lifetime of connections, so that stalled clients cannot block others."""

import asyncio
import time
from typing import cast

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_CONNECTION_COUNT = 200
IDLE_TIMEOUT_SECONDS = 30.0
MAX_PIPELINED_BYTES = 2**19


class EvictingProtocol(H11Protocol):
    """Uvicorn's HTTP/1.1 protocol with an idle timeout and least-recently-used eviction.

    Uvicorn has no timeout for headers or for writes, and its `limit_concurrency` refuses the
    newest connection instead of a stalled one. Connections end with `abort`, because `close`
    waits until the client has read all buffered output.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= MAX_CONNECTION_COUNT:
            connections = cast(set[EvictingProtocol], self.connections)
            min(connections, key=EvictingProtocol._get_retention_priority).shutdown()
        super().connection_made(transport)
        self._last_receive_time = time.monotonic()
        self._check_idle_timeout()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._last_receive_time = time.monotonic()
        super().data_received(data)
        # Uvicorn reads ahead once per pipelined request, so this buffer has no other limit.
        is_pipelining = self.conn.their_state is h11.DONE
        if is_pipelining and len(self.conn.trailing_data[0]) > MAX_PIPELINED_BYTES:
            self.shutdown()

    def shutdown(self) -> None:
        """End the connection immediately. Uvicorn also calls this when the server stops."""
        self.connections.discard(self)
        self.transport.abort()

    def _is_handling_request(self) -> bool:
        """Return whether the application owes a response that the client is able to receive."""
        has_request = self.cycle is not None and not self.cycle.response_complete
        return has_request and not self.flow.write_paused

    def _get_retention_priority(self) -> tuple[bool, float]:
        """Return a sort key that puts complete, unanswered requests last for eviction."""
        awaits_response = self._is_handling_request() and not self.cycle.more_body
        return awaits_response, self._last_receive_time

    def _check_idle_timeout(self) -> None:
        if self._is_handling_request():  # the application has its own timeouts
            delay = IDLE_TIMEOUT_SECONDS
        else:
            delay = self._last_receive_time + IDLE_TIMEOUT_SECONDS - time.monotonic()
        if delay > 0:
            self._idle_timer = self.loop.call_later(delay, self._check_idle_timeout)
        else:
            self.shutdown()
