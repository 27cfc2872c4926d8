"""The requests that the proxy makes for itself: guesses, and lists of the tools."""

import asyncio
import itertools
import secrets
import time
from collections import deque
from collections.abc import Callable

import msgspec

from speculation.mcp.messages import CANCELLED, Fields, Id, Message
from speculation.tickets import NotSpeculated

_CANCELLED_KEPT = 256


class OwnRequest(msgspec.Struct, eq=False):
    message: Message
    answer: asyncio.Future[Message]
    # The log messages that it may have drawn, which the client sees only with its answer.
    logs: list[list[bytes]] = []
    is_answered: bool = False
    cancelled_at: float | None = None

    @property
    def tool(self) -> str | None:
        """The server's name for the tool, if this is a guess."""
        return self.message.params.get("name")

    def give_up(self, reason: str) -> None:
        """A call that waits for this guess then runs normally."""
        if not self.answer.done():
            self.answer.set_exception(NotSpeculated(reason))


class OwnRequests:
    def __init__(self, send: Callable[[Message], object]) -> None:
        self._send = send
        self._prefix, self._count = f"specledger-{secrets.token_hex(6)}-", itertools.count(1)
        self._running: dict[Id, OwnRequest] = {}
        # A server need not answer these, and may be working on them still.
        self._cancelled: deque[OwnRequest] = deque(maxlen=_CANCELLED_KEPT)

    def owns(self, id: object) -> bool:
        return isinstance(id, str) and id.startswith(self._prefix)

    def find(self, id: Id | None) -> OwnRequest | None:
        known = (*self._running.values(), *self._cancelled)
        return next((each for each in known if each.message.id == id), None)

    def running_guesses(self) -> list[OwnRequest]:
        return [each for each in self._running.values() if each.tool and not each.is_answered]

    def guesses_cancelled_within(self, seconds: float) -> list[OwnRequest]:
        since = time.monotonic() - seconds
        unanswered = (each for each in self._cancelled if each.tool and not each.is_answered)
        return [each for each in unanswered if (each.cancelled_at or 0) > since]

    async def ask(self, method: str, params: Fields) -> OwnRequest:
        """Wait for the answer. If the wait ends first, the request is cancelled at the server."""
        id = f"{self._prefix}{next(self._count)}"
        message = Message.of(id=id, method=method, params=params)
        request = OwnRequest(message, asyncio.get_running_loop().create_future())
        self._running[id] = request
        self._send(message)
        try:
            await request.answer
        finally:
            del self._running[id]
            if not request.is_answered:
                request.cancelled_at = time.monotonic()
                self._cancelled.append(request)
                self._send(Message.of(method=CANCELLED, params={"requestId": id}))
        return request

    def take_answer(self, answer: Message) -> None:
        if (request := self.find(answer.id)) is not None:
            request.is_answered = True
            if not request.answer.done():
                request.answer.set_result(answer)
