"""Downstreams that are objects or functions in this process."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ledger.delivery.link import Link
from ledger.downstream import Call, Entry
from ledger.errors import Unavailable
from ledger.inputs.moments import Duration, milliseconds
from ledger.settings import DownstreamSettings


def link_to(name: str, downstream: Any, timeout: Duration) -> Link:
    settings = DownstreamSettings(
        tools=[name], timeout_ms=milliseconds(timeout), concurrency=256, calls_per_second=1e6
    )
    return Link(name, settings, lambda: downstream, downstream)


class FunctionCommit:
    """One call of a function, never sent twice, since nobody can ask whether it ran."""

    def __init__(self, call: Callable[[], Awaitable[Any]], loop: asyncio.AbstractEventLoop) -> None:
        self._call, self._loop = call, loop

    def apply(self, call: Call) -> Entry:
        async def run() -> None:
            await self._call()

        asyncio.run_coroutine_threadsafe(run(), self._loop).result()
        return Entry(call.id, "applied")

    def look_up(self, id: str) -> Entry | None:
        raise Unavailable("it may have run, and a function cannot be asked")
