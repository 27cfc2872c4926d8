"""A deadline for a whole HTTP call.

httpx limits each read and write by itself, so a peer that drips bytes could hold a call for ever.
"""

import math
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

lazy import httpx

# Many servers drop an idle connection at 5 s, and a request that is sent just then is lost.
IDLE_SECONDS = 4

# A write's timeout starts again whenever the peer takes a few bytes.
_WRITE_BYTES_MAX = 16 * 2**10

_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Make an `http_client`'s calls in this block time out after `seconds` in all.

    An outer block's deadline holds if it is earlier.
    """
    outer = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(outer)


def seconds_left() -> float:
    return _deadline.get() - time.monotonic()


def http_client(
    *,
    verify: ssl.SSLContext | bool,
    timeout: httpx.Timeout | float,
    base_url: httpx.URL | str = "",
    headers: Mapping[str, str] | None = None,
    idle_connections: int = 20,
    proxy: str | None = None,
) -> httpx.Client:
    """A client that obeys `within`. It sends nothing to an ambient proxy."""
    return httpx.Client(
        base_url=base_url,
        headers=headers,
        timeout=timeout,
        verify=verify,
        limits=httpx.Limits(
            max_connections=None,
            max_keepalive_connections=idle_connections,
            keepalive_expiry=IDLE_SECONDS,
        ),
        proxy=proxy,
        trust_env=False,
        event_hooks={"request": [_bound_request]},
    )


def _bound_request(request: httpx.Request) -> None:
    timeouts = request.extensions["timeout"]
    timeouts["connect"] = _shortened(timeouts["connect"])
    # The trace is the only public way to a connection's stream before it is read.
    request.extensions["trace"] = _bound_new_stream


def _bound_new_stream(event: str, details: Mapping[str, Any]) -> None:
    if not event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        return
    stream = details["return_value"]
    plain_read, plain_write = stream.read, stream.write

    def read(max_bytes: int, timeout: float | None = None) -> Any:
        return plain_read(max_bytes, _shortened(timeout))

    def write(buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _WRITE_BYTES_MAX):
            plain_write(buffer[start : start + _WRITE_BYTES_MAX], _shortened(timeout))

    stream.read, stream.write = read, write


def _shortened(timeout: float | None) -> float | None:
    if (left := seconds_left()) <= 0:
        raise httpx.TimeoutException("timed out")
    return timeout if left == math.inf else min(timeout or left, left)
