"""Gathers an event loop's commands, and commits them together off the loop."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ledger.model.parsing import Request
from ledger.model.results import Result

_Waiter = tuple[list[Request], asyncio.Future[list[Result]]]


class AsyncCommit:
    """A loop has one commit under way at a time, and a line of callers for the next."""

    def __init__(self, submit: Callable[[Sequence[Request]], list[Result]]) -> None:
        self._submit = submit
        # Our own thread: an application may have filled the loop's default executor.
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="specledger")
        self._lines: dict[asyncio.AbstractEventLoop, list[_Waiter]] = {}

    def submit(self, requests: list[Request]) -> asyncio.Future[list[Result]]:
        loop = asyncio.get_running_loop()
        line = self._lines.get(loop)
        if line is None:
            for closed in [other for other in self._lines.copy() if other.is_closed()]:
                self._lines.pop(closed, None)
            line = self._lines[loop] = []
            loop.call_soon(self._start, loop)
        future: asyncio.Future[list[Result]] = loop.create_future()
        line.append((requests, future))
        return future

    def _start(self, loop: asyncio.AbstractEventLoop) -> None:
        if not (waiters := self._lines.get(loop)):
            self._lines.pop(loop, None)
            return
        self._lines[loop] = []
        try:
            self._thread.submit(self._commit, loop, waiters)
        except RuntimeError as error:  # No thread can start.
            self._answer(loop, waiters, error)

    def _commit(self, loop: asyncio.AbstractEventLoop, waiters: list[_Waiter]) -> None:
        outcome: list[Result] | BaseException
        try:
            outcome = self._submit([request for own, _ in waiters for request in own])
        except StopIteration:  # A future cannot carry StopIteration.
            outcome = RuntimeError("the ledger's clock raised StopIteration")
        except BaseException as error:
            outcome = error
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(self._answer, loop, waiters, outcome)

    def _answer(
        self,
        loop: asyncio.AbstractEventLoop,
        waiters: list[_Waiter],
        outcome: list[Result] | BaseException,
    ) -> None:
        end = 0
        for own, future in waiters:
            start, end = end, end + len(own)
            if future.done():
                continue
            if isinstance(outcome, list):
                future.set_result(outcome[start:end])
            else:
                future.set_exception(outcome)
        if self._lines.get(loop):
            self._start(loop)
        else:
            loop.call_soon(self._start, loop)  # Let those just answered join the next commit.
