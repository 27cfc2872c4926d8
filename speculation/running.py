"""Calling users' functions, sync or async, and knowing whether a branch is the caller."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

# Whether the branch or guess that this code runs for has yet to win.
UNPROMOTED: contextvars.ContextVar[Callable[[], bool]] = contextvars.ContextVar(
    "specledger.unpromoted"
)
_STARTED: contextvars.ContextVar[list[Future[Any]]] = contextvars.ContextVar("specledger.started")

# The loop's own executor has too few threads for tools that mostly wait. Early work has a pool of
# its own, so that it cannot keep a real call waiting.
_THREADS = ThreadPoolExecutor(max_workers=256, thread_name_prefix="speculation")
_EARLY_THREADS = ThreadPoolExecutor(max_workers=256, thread_name_prefix="speculation")
# Nor can a ledger that hangs.
_LEDGER_THREADS = ThreadPoolExecutor(max_workers=32, thread_name_prefix="speculation")


def speculating() -> bool:
    """True within a branch or a guess that has not won. A shared cache should not be written."""
    return UNPROMOTED.get(bool)()


def in_thread[T](function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    threads = _EARLY_THREADS if speculating() else _THREADS
    running = threads.submit(contextvars.copy_context().run, _call, function, *arguments)
    _STARTED.get([]).append(running)
    return asyncio.wrap_future(running)


def asking_ledger[T](question: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(_LEDGER_THREADS.submit(question))


def _call[T](function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    except StopIteration as error:
        # A future cannot carry it: whoever awaits would hang, or take it for a result.
        raise RuntimeError("the function raised StopIteration") from error


@contextmanager
def once_idle(then: Callable[[], object]) -> Iterator[None]:
    """Call `then` once the block has ended, and so has each thread that it started.

    A thread cannot be cancelled, so it can outlast the block.
    """
    started: list[Future[Any]] = []
    token = _STARTED.set(started)
    try:
        yield
    finally:
        _STARTED.reset(token)
        if running := [asyncio.wrap_future(each) for each in started if not each.done()]:
            asyncio.gather(*running, return_exceptions=True).add_done_callback(lambda _: then())
        else:
            then()


class Background:
    """Tasks that nobody waits for until the end."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Future[Any]] = set()

    def start[T](self, work: Awaitable[T]) -> asyncio.Future[T]:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def finish(self, seconds: float | None = None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)


async def invoke(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **keywords)
    result = await in_thread(partial(function, *arguments, **keywords))
    return await result if inspect.isawaitable(result) else result


async def uninterrupted[T](work: Awaitable[T]) -> T:
    """Await the work, and hold back any cancellation until the work has ended."""
    task, cancellation = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is not None:
        if not task.cancelled():
            task.exception()  # Otherwise asyncio would log the exception as never retrieved.
        raise cancellation
    return task.result()
