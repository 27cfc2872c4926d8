"""Bounds on what a connection can make the server wait for, or hold."""

import resource
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ledgerd.identities import ACCOUNT

BODY_BYTES_MAX = 4 * 2**20
COMMANDS_MAX = 10_000
CONNECTIONS_MAX = 2_000
SLOW_SECONDS = 10
# Well past the 5 s after which many clients drop an idle connection themselves.
IDLE_SECONDS = 10
_HEAD_BYTES_MAX = 64 * 2**10
_PIPELINED_MAX = 64
_SLICE_BYTES = 8 * 2**10
_FILES_WANTED = 16_384
# Choosing whom to drop takes a look at every connection, so several go at once.
_DROPPED_AT_ONCE = 16


@cache
def make_room_for_connections() -> int:
    """Return how many fit. The usual limit of 1,024 open files is raised, where it can be."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return CONNECTIONS_MAX
    wanted = _FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, _FILES_WANTED)
    if soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    return min(CONNECTIONS_MAX, soft // 2)


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn would wait for ever for a request, and keep any number of headers and requests."""

    _has_head = False
    # Of the head that is coming, or of the trailers after a body.
    _header_bytes = 0
    # When the head or the body that is awaited was first awaited.
    _waiting_since: float | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._waiting_since = self._made_at = self.loop.time()
        self._unsent = self._stalled_seconds = self._idle_seconds = 0
        self._watch = self.loop.call_later(1, self._check_pace)
        if len(self.connections) > make_room_for_connections():
            self._drop_some()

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

    @property
    def _account(self) -> str | None:
        """That of its latest request, or None if that has shown no valid token."""
        scope: Mapping[str, Any] = self.scope or {}
        return scope.get(ACCOUNT)

    def _drop_some(self) -> None:
        """Drop the oldest connections of whoever has most. The newest may be an operator's."""
        others = [c for c in self.connections if isinstance(c, BoundedProtocol) and c is not self]
        [(account, count)] = Counter(other._account for other in others).most_common(1)
        theirs = sorted((c for c in others if c._account == account), key=attrgetter("_made_at"))
        for connection in theirs[: min(_DROPPED_AT_ONCE, max(count // 4, 1))]:
            self.connections.discard(connection)
            connection.transport.abort()

    def _check_pace(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._stalled_seconds = self._stalled_seconds + 1 if 0 < self._unsent == unsent else 0
        self._unsent = unsent
        is_slow = self._waiting_since and self.loop.time() - self._waiting_since > SLOW_SECONDS
        # Any byte stops uvicorn's keep-alive timer, even one that starts no request.
        if self._waiting_since is None and self.cycle.response_complete and not unsent:
            self._idle_seconds += 1
        if self._stalled_seconds > SLOW_SECONDS or self._idle_seconds > IDLE_SECONDS:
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
