"""The message that a receiver gets: a digest of any number of alerts, in bounded size."""

import re
from collections import Counter
from datetime import UTC, datetime
from typing import Literal

import msgspec

from ledger.model.ids import new_id
from ledger.model.text import plain
from ledgerd.problems import Kind, Problem

SHOWN_OF_EACH_KIND = 5
_LINE_LENGTH_MAX = 300
# What chat services would read as a mention or a link. The @ of `pay@1` is neither.
_MARKUP = re.compile(r"[<>\[\]]|@(?!\d)")


class Message(msgspec.Struct, kw_only=True):
    id: str = msgspec.field(default_factory=lambda: new_id("alert"))
    type: Literal["specledger.alerts", "specledger.test"]
    timestamp: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    ledger_id: str | None
    text: str
    counts: dict[Kind, int] = {}
    break_counts: dict[str, int] = {}
    alerts: list[Problem] = []


class Digest:
    """Counts every alert, and keeps the first few of each kind, so a flood hides no other kind."""

    def __init__(self) -> None:
        self._counts: Counter[Kind] = Counter()
        self._break_counts: dict[str, int] = {}
        self._shown: list[Problem] = []

    def add(self, alert: Problem) -> None:
        self._counts[alert.kind] += 1
        if self._counts[alert.kind] <= SHOWN_OF_EACH_KIND:
            self._shown.append(alert)

    def add_breaks(self, counts_by_kind: dict[str, int], first: list[Problem]) -> None:
        self._counts += Counter[Kind]({"break": sum(counts_by_kind.values())})
        self._break_counts = counts_by_kind
        self._shown += first

    def message(self, ledger_id: str | None, place: str) -> Message | None:
        if not (total := self._counts.total()):
            return None
        kinds = ", ".join(f"{kind.replace('_', ' ')}: {n:,}" for kind, n in self._counts.items())
        lines = [f"specledger in {place} needs a person ({kinds})."]
        lines += (f"- {alert.text}" for alert in self._shown)
        if total > len(self._shown):
            lines.append(f"And {total - len(self._shown):,} more. See `specledger status`.")
        return Message(
            type="specledger.alerts",
            ledger_id=ledger_id,
            text="\n".join(map(_inert, lines)),
            counts=dict(self._counts),
            break_counts=self._break_counts,
            alerts=self._shown,
        )


def trial_message(ledger_id: str | None, place: str) -> Message:
    text = _inert(f"This is a test of the alerts of specledger in {place}.")
    return Message(type="specledger.test", ledger_id=ledger_id, text=text)


def _inert(line: str) -> str:
    if len(line) > _LINE_LENGTH_MAX:
        line = f"{line[:_LINE_LENGTH_MAX]}..."
    return _MARKUP.sub(lambda found: f"\\x{ord(found[0]):02x}", plain(line))
