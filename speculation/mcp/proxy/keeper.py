"""Opens and closes the connection's session, without making the client wait for the ledger."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from ledger import Ledger
from ledger.errors import BrokenLog, Unavailable
from speculation.loop.session import ToolSession

# Calls that come sooner after the start wait for the session, so that they are recorded.
_OPENING_SECONDS = 2
_RETRY_SECONDS = 5
_CLOSE_SECONDS = 2

_logger = logging.getLogger("specledger")


class Keeper:
    def __init__(
        self, open_ledger: Callable[[], Ledger], new_session: Callable[[Ledger], ToolSession]
    ) -> None:
        self._open_ledger, self._new_session = open_ledger, new_session
        self._deadline = time.monotonic() + _OPENING_SECONDS
        self._has_tried = asyncio.Event()

    async def wait_for_session(self) -> None:
        if not self._has_tried.is_set() and (seconds := self._deadline - time.monotonic()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_tried.wait(), seconds)

    async def keep(self, use: Callable[[ToolSession | None], object]) -> None:
        """Keep a session open until cancelled."""
        ledger = await self._ledger()
        try:
            async with self._new_session(ledger) as session:
                use(session)
                self._has_tried.set()
                try:
                    await asyncio.Future()
                finally:
                    use(None)
        finally:
            with suppress(TimeoutError, Unavailable):
                await asyncio.wait_for(_detached(ledger.close), _CLOSE_SECONDS)

    async def _ledger(self) -> Ledger:
        while True:
            try:
                return await _detached(self._open_ledger)
            except (Unavailable, BrokenLog) as error:
                if not self._has_tried.is_set():
                    _logger.warning("only relaying, until the ledger can be opened: %s", error)
                self._has_tried.set()
                await asyncio.sleep(_RETRY_SECONDS)


def _detached[T](function: Callable[[], T]) -> asyncio.Future[T]:
    """Run it in a thread that the process does not wait for, since a store can hang."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)
