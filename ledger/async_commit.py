"""Gathers an event loop's commands, and commits them together off the loop."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ledger.parsing import Request
from ledger.results import Result

_Waiter = tuple[list[Request], asyncio.Future[list[Result]]]


class AsyncCommit:
    def __init__(self, submit: Callable[[Sequence[Request]], list[Result]]) -> None:
        self._submit = submit
        # Our own thread: an application may have filled the loop's default executor.
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="specledger")
        self._lines: dict[asyncio.AbstractEventLoop, list[_Waiter]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, requests: list[Request]) -> asyncio.Future[list[Result]]:
        loop = asyncio.get_running_loop()
        if loop not in self._lines:
            self._lines[loop] = []
            task = loop.create_task(self._drain(loop))
            self._tasks.add(task)
            task.add_done_callback(self._finish)
        future: asyncio.Future[list[Result]] = loop.create_future()
        self._lines[loop].append((requests, future))
        return future

    async def _drain(self, loop: asyncio.AbstractEventLoop) -> None:
        line = self._lines[loop]
        while waiters := line.copy():
            requests = [request for own, _ in waiters for request in own]
            try:
                results = await loop.run_in_executor(self._thread, self._submit, requests)
                end = 0
                for own, future in waiters:
                    start, end = end, end + len(own)
                    if not future.done():
                        future.set_result(results[start:end])
            except Exception as error:
                for _, future in waiters:
                    if not future.done():
                        future.set_exception(error)
            del line[: len(waiters)]
            if not line:
                await asyncio.sleep(0)  # Let those just answered join the next commit.
        del self._lines[loop]

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled():
            for _, future in self._lines.pop(task.get_loop(), []):
                future.cancel()
