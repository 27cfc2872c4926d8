"""Guesses that are scored and never run, to show what allowing a tool would save."""

from datetime import UTC, datetime, timedelta

from speculation.loop.calls import Call
from speculation.loop.scores import Scores


class Shadow:
    def __init__(self, scores: Scores, ttl_ms: int) -> None:
        self._scores, self._ttl = scores, timedelta(milliseconds=ttl_ms)
        # When each guess would have started, oldest first.
        self._open: dict[Call, datetime] = {}

    def start(self, call: Call) -> None:
        self._expire()
        self._open.setdefault(call, datetime.now(UTC))

    def claim(self, call: Call) -> datetime | None:
        self._expire()
        return self._open.pop(call, None)

    def score(self, call: Call, guessed_at: datetime | None, asked_at: datetime) -> None:
        """The real call has just ended. A guess would have taken as long."""
        if guessed_at is None:
            self._scores.not_guessed("shadow", call, asked_at)
        else:
            completed_at = guessed_at + (datetime.now(UTC) - asked_at)
            self._scores.hit("shadow", call, guessed_at, completed_at, asked_at)

    def void(self, reason: str, before: datetime | None = None) -> None:
        for call, guessed_at in list(self._open.items()):
            if before is not None and guessed_at >= before:
                break
            self._scores.miss("shadow", call, self._open.pop(call), reason)

    def _expire(self) -> None:
        self.void("too_old", before=datetime.now(UTC) - self._ttl)
