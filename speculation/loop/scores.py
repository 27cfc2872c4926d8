"""A session's observations, for `stats`: one for each guess, and for each read that had none."""

from datetime import UTC, datetime
from typing import Any, Literal

from ledger import Ledger
from ledger.model.commands import Observation, ToolUse
from speculation.loop.calls import Call

type Mode = Literal["speculated", "normal", "shadow"]


class Scores:
    def __init__(self, ledger: Ledger | None, run: str) -> None:
        self._ledger, self._run = ledger, run

    def hit(
        self,
        mode: Mode,
        call: Call,
        started_at: datetime,
        completed_at: datetime,
        asked_at: datetime,
    ) -> None:
        times = {"started_at": started_at, "completed_at": completed_at, "accepted_at": asked_at}
        self._observe(call, ToolUse(1, 0), mode=mode, outcome="hit", **times)

    def miss(self, mode: Mode, call: Call, started_at: datetime, reason: str) -> None:
        use = ToolUse(1, 1)
        self._observe(call, use, mode=mode, outcome="miss", started_at=started_at, reason=reason)

    def not_guessed(self, mode: Mode, call: Call, asked_at: datetime) -> None:
        times = {"started_at": asked_at, "accepted_at": asked_at}
        self._observe(call, ToolUse(0, 0), mode=mode, outcome="none", **times)

    def _observe(self, call: Call, use: ToolUse, **fields: Any) -> None:
        if self._ledger is not None:
            fields |= {"tools": {call.tool.name: use}, "ended_at": datetime.now(UTC)}
            self._ledger.observe(Observation(run=self._run, kind="session", **fields))
