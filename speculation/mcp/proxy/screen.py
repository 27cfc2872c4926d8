"""Keeps from the client what a guess draws from the server.

On stdio, nothing says which call drew a request for elicitation or sampling. So while a guess may
be running, such a request is held until elimination shows whose it is. If nothing does, it is
refused: a real call can be made again, but the user cannot unsee a question.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

import msgspec

from speculation.mcp.messages import Id, Message
from speculation.mcp.proxy.own_requests import OwnRequest, OwnRequests

_UNSEEN_BY_THE_USER = ("ping", "roots/list")
_HOLD_SECONDS_MAX = 5
_REVIEW_SECONDS = 0.01
# A server is taken to have stopped a cancelled guess after this long, if a real call could have
# drawn the request instead. If none could, the guess is suspected for much longer.
_STOP_SECONDS = 3
_LINGER_SECONDS = 60
# A log message that is taken for a guess's may be lost, so the doubt is briefer.
_LOG_LINGER_SECONDS = 1
_REFUSALS_KEPT = 256


class _Held(msgspec.Struct):
    request: Message
    suspects: list[OwnRequest]
    since: float

    def may_be_of_a_guess(self, now: float) -> bool:
        return any(
            not guess.is_answered
            and (
                guess.cancelled_at is None
                or guess.cancelled_at >= self.since
                or now < guess.cancelled_at + _STOP_SECONDS
            )
            for guess in self.suspects
        )


class Screen:
    def __init__(
        self,
        own: OwnRequests,
        *,
        is_client_waiting: Callable[[], bool],
        show: Callable[[Message], object],
        answer: Callable[[Message], object],
        bar: Callable[[str], object],
    ) -> None:
        self._own, self._is_client_waiting = own, is_client_waiting
        self._show, self._answer, self._bar = show, answer, bar
        self._held: dict[Id, _Held] = {}
        self._refused: deque[Id | None] = deque(maxlen=_REFUSALS_KEPT)

    def take(self, message: Message, drawn_by: Id | None) -> None:
        """Show a request or a notification to the client now, later or never."""
        if message.request_id is not None and message.method not in _UNSEEN_BY_THE_USER:
            self._take_request(message.request_id, message, drawn_by)
        elif message.method == "notifications/message":
            self._take_log(message, drawn_by)
        elif message.method == "notifications/progress":
            if not (
                self._own.owns(drawn_by) or self._own.owns(message.params.get("progressToken"))
            ):
                self._show(message)
        elif (id := message.cancelled_id) is None:
            self._show(message)
        elif (held := self._held.pop(id, None)) is not None:
            self._blame(held.suspects)
        elif id not in self._refused and not self._own.owns(id):
            self._show(message)

    def _take_request(self, id: Id, request: Message, drawn_by: Id | None) -> None:
        if self._own.owns(drawn_by):
            self._refuse(request, self._suspects(drawn_by, 0))
        elif suspects := self._suspects(drawn_by, _LINGER_SECONDS):
            self._held[id] = _Held(request, suspects, time.monotonic())
            self._review(id)
        else:
            self._show(request)

    def _take_log(self, log: Message, drawn_by: Id | None) -> None:
        suspects = self._suspects(drawn_by, _LOG_LINGER_SECONDS)
        if self._own.owns(drawn_by) or (suspects and not self._is_client_waiting()):
            unshown = [log.line]  # Shared, so that it is shown at most once.
            for guess in suspects:
                guess.logs.append(unshown)
        else:
            self._show(log)

    def _suspects(self, drawn_by: Id | None, seconds: float) -> list[OwnRequest]:
        if drawn_by is None:
            return self._own.running_guesses() + self._own.guesses_cancelled_within(seconds)
        return [guess] if (guess := self._own.find(drawn_by)) else []

    def _review(self, id: Id) -> None:
        if (held := self._held.get(id)) is None:
            return
        now = time.monotonic()
        suspects = [guess for guess in held.suspects if not guess.is_answered]
        if suspects and (not self._is_client_waiting() or now > held.since + _HOLD_SECONDS_MAX):
            self._refuse(self._held.pop(id).request, suspects)
        elif held.may_be_of_a_guess(now):
            asyncio.get_running_loop().call_later(_REVIEW_SECONDS, self._review, id)
        else:
            self._show(self._held.pop(id).request)

    def _refuse(self, request: Message, suspects: list[OwnRequest]) -> None:
        self._blame(suspects)
        self._refused.append(request.id)
        self._answer(Message.error(request.id, "the client cannot be asked during an early call"))

    def _blame(self, suspects: list[OwnRequest]) -> None:
        for guess in suspects:
            if guess.tool is not None and not guess.is_answered:
                guess.give_up("needs_input")
                self._bar(guess.tool)
