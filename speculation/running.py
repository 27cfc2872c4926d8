"""Calling users' functions, sync or async, and knowing whether a branch is the caller."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

# Whether the branch that this code runs for has yet to win.
UNPROMOTED: contextvars.ContextVar[Callable[[], bool]] = contextvars.ContextVar("unpromoted")

# The loop's own executor has too few threads for tools that mostly wait.
_THREADS = ThreadPoolExecutor(max_workers=256, thread_name_prefix="speculation")


def speculating() -> bool:
    """True within a branch that has not won. A shared cache should not be written then."""
    return UNPROMOTED.get(bool)()


def in_thread[T](function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    call = partial(contextvars.copy_context().run, function, *arguments)
    return asyncio.get_running_loop().run_in_executor(_THREADS, call)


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
