"""Gathers an event loop's commands, and commits them together off the loop."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ledger.parsing import Request
from ledger.results import Result

_Waiter = tuple[Request, asyncio.Future[Result]]


class AsyncCommit:
    def __init__(self, submit: Callable[[Sequence[Request]], list[Result]]) -> None:
        self._submit = submit
        # Our own thread: an application may have filled the loop's default executor.
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="specledger")
        self._lines: dict[asyncio.AbstractEventLoop, list[_Waiter]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, request: Request) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        if loop not in self._lines:
            self._lines[loop] = []
            task = loop.create_task(self._drain(loop))
            self._tasks.add(task)
            task.add_done_callback(self._finish)
        future: asyncio.Future[Result] = loop.create_future()
        self._lines[loop].append((request, future))
        return future

    async def _drain(self, loop: asyncio.AbstractEventLoop) -> None:
        while waiters := self._lines[loop]:
            requests = [request for request, _ in waiters]
            try:
                results = await loop.run_in_executor(self._thread, self._submit, requests)
                for (_, future), result in zip(waiters, results, strict=False):
                    if not future.done():
                        future.set_result(result)
            except Exception as error:
                for _, future in waiters[: len(requests)]:
                    if not future.done():
                        future.set_exception(error)
            del waiters[: len(requests)]
            await asyncio.sleep(0)  # Let those just answered join the next commit.
        del self._lines[loop]

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled():
            for _, future in self._lines.pop(task.get_loop(), []):
                future.cancel()
