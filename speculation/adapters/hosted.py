"""A `ToolSession` on the sessions' loop, which any thread can give work to."""

import asyncio
import logging
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from ledger import Ledger
from ledger.errors import Code, Refusal
from speculation.adapters.session_loop import running_loop, session_loop
from speculation.loop.session import ToolSession

# For a run that never ends, such as a stream that is kept and no longer read.
IDLE_SECONDS = 600.0
_CALL_END_SECONDS = 1
_CLOSE_SECONDS = 15

_logger = logging.getLogger("specledger")
_open: set[HostedSession] = set()


class HostedSession:
    """Work starts in the order given, once the session is open, and in its giver's context."""

    def __init__(
        self, run: str, new_session: Callable[[str], ToolSession], ledger: Ledger | None
    ) -> None:
        self.ledger, self.is_closing = ledger, False
        self.closed: Future[None] = Future()
        self.closed.set_running_or_notify_cancel()  # So that no waiter can cancel it.
        self._loop, self._used_at = session_loop(), time.monotonic()
        self._session: ToolSession | None = None
        self._has_opened, self._must_close = asyncio.Event(), asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        first = new_session(run)  # Here, so that a bad name is the caller's error.
        _open.add(self)
        if ledger is not None:
            ledger.before_close.add(_CloseSessionsOf(ledger))
        living = self._live(first, lambda: new_session(f"{run}/{secrets.token_hex(4)}"))
        self._living = asyncio.run_coroutine_threadsafe(living, self._loop)

    @property
    def is_inherited(self) -> bool:
        """A forked process has its parent's sessions, and nothing that runs them."""
        return self._loop is not session_loop()

    def start(
        self, work: Callable[[ToolSession], Awaitable[None]], finally_: Callable[[], object]
    ) -> None:
        """The work is skipped if the session could not open, or is closing."""

        async def once_open() -> None:
            await self._has_opened.wait()
            if self._session is not None:
                await work(self._session)

        def begin() -> None:
            if self._must_close.is_set():
                finally_()
                return
            self._tasks.add(task := self._loop.create_task(once_open()))
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: finally_())

        self._used_at = time.monotonic()
        self._loop.call_soon_threadsafe(begin)

    def tell(self, news: Callable[[ToolSession], object]) -> None:
        async def work(session: ToolSession) -> None:
            news(session)

        self.start(work, lambda: None)

    def close_soon(self) -> None:
        self.is_closing = True
        self._loop.call_soon_threadsafe(self._must_close.set)

    def close(self) -> None:
        """Wait, since the application may close its ledger next."""
        _close_together([self])

    async def aclose(self) -> None:
        self.close_soon()
        await asyncio.wait([asyncio.wrap_future(self.closed)], timeout=_CLOSE_SECONDS)

    async def _live(self, first: ToolSession, renamed: Callable[[], ToolSession]) -> None:
        try:
            async with AsyncExitStack() as stack:
                try:
                    self._session = await stack.enter_async_context(first)
                except Refusal as refusal:
                    if refusal.code != Code.WRONG_PRINCIPAL:
                        raise
                    _logger.warning("the calls are recorded under another name: %s", refusal)
                    self._session = await stack.enter_async_context(renamed())
                self._has_opened.set()
                await self._until_closed_or_idle()
                await self._end_tasks()
        except Exception as error:
            _logger.warning("the agent goes on without its session: %s", error)
            self._session = None
            self._has_opened.set()
            await self._until_closed_or_idle()
        finally:
            _open.discard(self)
            self.closed.set_result(None)

    async def _until_closed_or_idle(self) -> None:
        while not self._must_close.is_set():
            try:
                await asyncio.wait_for(self._must_close.wait(), IDLE_SECONDS)
            except TimeoutError:
                if not self._tasks and time.monotonic() > self._used_at + IDLE_SECONDS:
                    self.close_soon()

    async def _end_tasks(self) -> None:
        if self._tasks:
            _, unended = await asyncio.wait(self._tasks, timeout=_CALL_END_SECONDS)
            for task in unended:
                task.cancel()
            await asyncio.gather(*unended, return_exceptions=True)


@dataclass(frozen=True)
class _CloseSessionsOf:
    """Equal for all of a ledger's sessions, so that the ledger waits once."""

    ledger: Ledger

    def __call__(self) -> None:
        _close_together(each for each in _open.copy() if each.ledger is self.ledger)


def close_all() -> None:
    _close_together(_open.copy())


def _close_together(sessions: Iterable[HostedSession]) -> None:
    ours = [each for each in sessions if not each.is_inherited]
    for session in ours:
        session.close_soon()
    # The collector can end a stream in any thread.
    if ours and running_loop() is not session_loop():
        wait([session.closed for session in ours], _CLOSE_SECONDS)


# Closing needs thread pools, which have shut down by the time that `atexit` runs.
_threading: Any = threading
_threading._register_atexit(close_all)
