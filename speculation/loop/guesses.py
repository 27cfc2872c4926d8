"""The guesses that one session has under way, and the record of how each fared."""

import asyncio
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ledger.model.events import PublishedTool
from speculation.loop.calls import Call
from speculation.loop.contexts import is_like_now
from speculation.loop.guess import Guess, Unusable
from speculation.loop.limits import Backoff, Budget
from speculation.loop.scores import Scores
from speculation.running import Background
from speculation.tickets import Issuer
from speculation.tools import Work


class Guesses:
    def __init__(
        self, issuer: Issuer, scores: Scores, backoff: Backoff, budget: int, concurrency: int
    ) -> None:
        self.budget = Budget(budget)
        self._issuer, self._scores, self._backoff = issuer, scores, backoff
        self._slots = asyncio.Semaphore(concurrency)
        # A guess that failed stays until it is too old, so that it is not made again and again.
        self._open: dict[Call, tuple[Guess, asyncio.TimerHandle]] = {}
        self._tasks = Background()

    def __contains__(self, call: Call) -> bool:
        return call in self._open

    @property
    def are_running(self) -> bool:
        return any(not guess.task.done() for guess, _ in self._open.values())

    def start(self, call: Call, work: Work, entry: PublishedTool) -> None:
        digest, seconds = call.tool.digest, self._issuer.life_ms(call.tool, entry) / 1000
        # A guess that outlasts its ticket would have a real call wait for it in vain.
        is_hopeful = self._backoff.allows(digest) and self._backoff.seconds.get(digest, 0) < seconds
        if call in self or not (is_hopeful and self.budget.spend()):
            return
        guess = Guess(work, entry, self._issuer, self._slots, self._backoff)
        self._tasks.start(guess.task).add_done_callback(partial(self._note_end, guess))
        ageing = asyncio.get_running_loop().call_later(seconds, self._discard, call, "too_old")
        self._open[call] = guess, ageing

    def void_if_from_another_context(self, call: Call) -> None:
        if call in self._open and not is_like_now(self._open[call][0].context):
            self._discard(call, "context")

    def claim(self, call: Call) -> Guess | None:
        """From now on the guess is the real call, and a later write does not void it."""
        if call not in self._open:
            return None
        guess, ageing = self._open.pop(call)
        ageing.cancel()
        return guess

    async def use(self, call: Call, guess: Guess) -> Any:
        asked_at = datetime.now(UTC)
        try:
            output = await guess.take()
        except BaseException as why:
            self._end(call, guess, str(why) if isinstance(why, Unusable) else "cancelled")
            raise
        self.budget.earn()
        assert guess.started_at and guess.completed_at
        self._scores.hit("speculated", call, guess.started_at, guess.completed_at, asked_at)
        return output

    def void(self, reason: str) -> None:
        for call in list(self._open):
            self._discard(call, reason)

    async def close(self) -> None:
        self.void("not_asked_for")
        await self._tasks.finish(self._issuer.recorder.patience_seconds)

    def _discard(self, call: Call, reason: str) -> None:
        if guess := self.claim(call):
            self._end(call, guess, guess.fault or reason)

    def _end(self, call: Call, guess: Guess, reason: str) -> None:
        guess.discard(reason)
        self._issuer.recorder.flush_soon()
        if guess.started_at is None:
            self.budget.earn()
        else:
            self._scores.miss("speculated", call, guess.started_at, reason)

    def _note_end(self, guess: Guess, _: object) -> None:
        if guess.fault:
            self._issuer.recorder.flush_soon()
