"""Bounds on what a client can make the server wait for, or hold."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from starlette.requests import Request
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

BODY_BYTES_MAX = 4 * 2**20
COMMANDS_MAX = 10_000
CONNECTIONS_MAX = 2_000
SLOW_SECONDS = 10
_HEAD_BYTES_MAX = 64 * 2**10
_PIPELINED_MAX = 64
_SLICE_BYTES = 8 * 2**10


class TurnedAway(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Budget:
    """For the event loop. What does not fit is refused at once, and does not queue."""

    def __init__(self, size: int, what: str) -> None:
        self._left, self._what = size, what

    def take(self, amount: int) -> None:
        if amount > self._left:
            raise TurnedAway(503, "unavailable", f"the server has too many {self._what}: try again")
        self._left -= amount

    def give_back(self, amount: int) -> None:
        self._left += amount

    @contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        self.take(amount)
        try:
            yield
        finally:
            self.give_back(amount)


class Lane:
    """A few threads for blocking work, and a short line for them."""

    def __init__(self, threads: int, line: int, what: str) -> None:
        self._threads = ThreadPoolExecutor(threads, "specledger")
        self._places = Budget(line, what)

    async def run[T](self, work: Callable[[], T]) -> T:
        with self._places.holding(1):
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)


async def read_body(request: Request, budget: Budget, limit: int = BODY_BYTES_MAX) -> bytes:
    """Its length is then taken from the budget, for the caller to give back."""
    too_large = int(request.headers.get("content-length", 0)) > limit
    chunks: list[bytes] = []
    size = 0
    try:
        while not too_large:
            message = await request.receive()
            if message["type"] != "http.request":
                raise TurnedAway(408, "unavailable", "the body did not come")
            budget.take(len(message["body"]))
            chunks.append(message["body"])
            size += len(message["body"])
            if not (too_large := size > limit) and not message.get("more_body"):
                return b"".join(chunks)
        raise TurnedAway(413, "invalid", f"a request's body is at most {limit:,} bytes")
    except BaseException:
        budget.give_back(size)
        raise


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn would wait for ever for a request, and keep any number of headers and requests."""

    _has_head = False
    # Of the head that is coming, or of the trailers after a body.
    _header_bytes = 0
    # When the head or the body that is awaited was first awaited.
    _waiting_since: float | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._waiting_since = self.loop.time()
        self._unsent = self._stalled_seconds = self._idle_seconds = 0
        self._watch = self.loop.call_later(1, self._check_pace)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        # In slices, since one read can hold a head that is too large, or thousands of requests.
        for start in range(0, len(data), _SLICE_BYTES):
            piece = data[start : start + _SLICE_BYTES]
            self._header_bytes += len(piece)
            super().data_received(piece)
            if self.transport.is_closing():
                return
            if self._header_bytes >= _HEAD_BYTES_MAX:
                self._turn_away(b"431 Request Header Fields Too Large")
                return
            if len(self.pipeline) > _PIPELINED_MAX:
                self.transport.abort()
                return

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._waiting_since = self._waiting_since or self.loop.time()

    def on_headers_complete(self) -> None:
        self._waiting_since, self._has_head = self.loop.time(), True
        self._header_bytes = self._idle_seconds = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._waiting_since, self._has_head, self._header_bytes = None, False, 0
        super().on_message_complete()

    def _check_pace(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._stalled_seconds = self._stalled_seconds + 1 if 0 < self._unsent == unsent else 0
        self._unsent = unsent
        is_slow = self._waiting_since and self.loop.time() - self._waiting_since > SLOW_SECONDS
        # Any byte stops uvicorn's keep-alive timer, even one that starts no request.
        if self._waiting_since is None and self.cycle.response_complete and not unsent:
            self._idle_seconds += 1
        if max(self._stalled_seconds, self._idle_seconds) > SLOW_SECONDS:
            self.transport.abort()
        elif is_slow:
            self._turn_away(b"408 Request Timeout")
        else:
            self._watch = self.loop.call_later(1, self._check_pace)

    def _turn_away(self, status: bytes) -> None:
        if self._has_head and (self.cycle is None or self.cycle.response_started):
            self.transport.abort()  # It is still sending a request that was refused.
            return
        self.transport.write(
            b"HTTP/1.1 %b\r\ncontent-length: 0\r\nconnection: close\r\n\r\n" % status
        )
        self.transport.close()
