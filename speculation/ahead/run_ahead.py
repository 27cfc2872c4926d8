"""`RunAhead`: while the user thinks, do what they will probably ask for."""

import asyncio
import copy
from collections.abc import Callable
from datetime import timedelta
from typing import Self

import msgspec

from ledger import Ledger
from ledger.errors import BadInput
from ledger.inputs.moments import Duration
from ledger.model.bodies import AHEAD
from speculation.ahead.attempt import Accepted, AgentStep, Attempt, Terms
from speculation.ahead.messages import is_same_conversation
from speculation.ahead.prediction import Conversation, Predictor
from speculation.ahead.shapes import read
from speculation.checks import Checks
from speculation.running import uninterrupted
from speculation.workspace import Workspace

_PIPELINE_HIT_RATE = 0.5


class RunAhead:
    """Runs ahead of the user in one conversation.

    `step(actions, messages)` takes one turn of the model. It appends the model's reply to
    `messages`, and then each tool's result as soon as that result arrives.
    """

    def __init__(
        self,
        ledger: Ledger,
        *,
        run: str,
        principal: str,
        step: AgentStep,
        workspace: Workspace | None = None,
        predictor: Predictor | None = None,
        may_edit: bool | Callable[[str], bool] = False,
        max_turns: int = 20,
        max_messages: int = 100,
        ttl: Duration = timedelta(minutes=10),
        checks: Checks | None = None,
    ) -> None:
        self._terms = Terms(
            ledger=ledger,
            principal=principal,
            workspace=workspace,
            step=step,
            predictor=predictor,
            may_edit=may_edit if callable(may_edit) else lambda _: may_edit is True,
            max_turns=max_turns,
            max_messages=max_messages,
            ttl=ttl,
            checks=checks,
        )
        self._run = run
        self._starting = asyncio.Lock()
        self._current: Attempt | None = None
        self._next: Attempt | None = None

    @property
    def suggestion(self) -> str | None:
        """The guess that is being worked on, to show to the user."""
        predictor = self._terms.predictor
        is_hidden = self._current is None or (predictor is not None and predictor.shadow)
        return None if is_hidden or self._current is None else self._current.guess

    async def start(self, conversation: Conversation, guess: str | None = None) -> None:
        """Start on a guess in the background.

        Call this when a turn ends. With no `guess`, the predictor makes one.
        """
        for message in conversation.messages:
            read(message)  # An unknown shape is raised here, where the caller can see it.
        predictor, current = self._terms.predictor, self._current
        if guess is None:
            if predictor is None:
                raise BadInput("give a guess, or give RunAhead a predictor")
            is_same = current and is_same_conversation(
                current.conversation.messages, conversation.messages
            )
            is_at_work = current and (current.guess is not None or not current.task.done())
            if is_same and is_at_work and predictor.silence_for(conversation) is None:
                return  # The guess is already being worked on, as after a pipelined hit.
        said = msgspec.structs.replace(conversation, messages=copy.deepcopy(conversation.messages))
        async with self._starting:
            await self._drop()
            self._take_up(Attempt(self._terms, self._run, said, guess))

    async def accept(self, instruction: str, *, approval: str | None = None) -> Accepted | None:
        """Promote the work if the user's instruction matches the guess.

        Call this with whatever the user says. None means that the application must do the work
        itself.
        """
        async with self._starting:
            attempt, following, self._current, self._next = self._current, self._next, None, None
        if attempt is None:
            return None
        try:
            accepted = await attempt.answer(instruction, approval)
            if accepted is not None and following is not None:
                await following.is_detached.wait()
                if self._terms.workspace is None:
                    self._current, following = following, None
                elif following.sandbox is not None:
                    following.sandbox.used.expect(attempt.patched_versions())
                    self._current, following = following, None
        finally:
            await _close(following, attempt)
        if self._current is not None:
            self._take_up(self._current)
        return accepted

    async def idle(self) -> None:
        """Wait until no more can be done ahead."""
        while attempts := [a.task for a in (self._current, self._next) if a and not a.task.done()]:
            await asyncio.wait(attempts)
        self._pipeline()
        if self._next is not None:
            await asyncio.wait([self._next.task])

    async def abort(self) -> None:
        async with self._starting:
            await self._drop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.abort()

    async def _drop(self) -> None:
        attempts, self._current, self._next = (self._next, self._current), None, None
        await _close(*attempts)

    def _take_up(self, attempt: Attempt) -> None:
        self._current = attempt
        attempt.task.add_done_callback(lambda _: self._pipeline())

    def _pipeline(self) -> None:
        current, predictor = self._current, self._terms.predictor
        if (
            current is None
            or predictor is None
            or self._next is not None
            or not current.task.done()
        ):
            return
        if current.can_be_built_on and (predictor.hit_rate or 0) > _PIPELINE_HIT_RATE:
            # A promotion discards its run's other tickets, so the next guess has a run of its own.
            run = self._run + AHEAD if current.run == self._run else self._run
            self._next = Attempt(self._terms, run, current.next_conversation(), None, current)


async def _close(*attempts: Attempt | None) -> None:
    async def in_turn() -> None:
        for attempt in filter(None, attempts):
            await attempt.close()

    await uninterrupted(in_turn())
