"""One tool call, passed between the session's loop and the agent's own thread or task."""

import asyncio
import logging
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple, Self

from speculation.loop.session import ToolSession
from speculation.tools import Tool

_logger = logging.getLogger("specledger")


class Served(NamedTuple):
    output: Any


class Handover:
    """The agent waits for `verdict`. If that is None, it makes the call and says how it ended."""

    def __init__(self) -> None:
        self.verdict: Future[Served | None] = Future()
        self._ending: Future[tuple[Any, Exception | None]] = Future()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception):
            stand_in = _of_the_same_type(error)
            stand_in.__cause__ = error  # A timeout among its causes leaves a write in doubt.
            _settle(self._ending, (None, stand_in))
        elif error is not None:
            self.abandon()

    def abandon(self) -> None:
        self._ending.cancel()

    def returned[T](self, output: T) -> T:
        _settle(self._ending, (output, None))
        return output

    def step_aside(self) -> None:
        """Let the agent make the call, unless it already has a verdict."""
        _settle(self.verdict, None)

    async def perform(
        self, session: ToolSession, tool: Tool | str, arguments: dict[str, Any] | None
    ) -> None:
        ending, task = asyncio.wrap_future(self._ending), asyncio.current_task()
        assert task is not None
        ending.add_done_callback(lambda _: ending.cancelled() and task.cancel())

        async def normally() -> Any:
            self.step_aside()
            output, error = await ending
            if error is not None:
                raise error
            return output

        try:
            _settle(self.verdict, Served(await session.perform(tool, arguments, normally)))
        except Exception as error:
            if not self.verdict.done():
                _logger.error("a call runs with no record: %s", error)
                self.step_aside()
                await ending
                session.void()


def _settle[T](future: Future[T], result: T) -> None:
    with suppress(InvalidStateError):
        future.set_result(result)


def _of_the_same_type(error: Exception) -> Exception:
    """Raising the agent's own error in the session would change its traceback."""
    kind = type(error)
    try:
        return kind.__new__(kind)
    except Exception:
        namesake: type[Exception] = type(kind.__name__, (Exception,), {})
        return namesake()
