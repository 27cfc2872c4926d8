"""The roll-forward again, from a pack's opening holds and its events alone."""

from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from ledger.errors import BadEvidence

_ENDINGS = {
    "holdPromoted": "promoted",
    "holdReleased": "released",
    "holdExpired": "expired",
}
_TERMS = ("opening", "issued", "promoted", "released", "expired", "closing")


class _Hold(msgspec.Struct, gc=False):
    hold: str
    tool: str | None
    resource: str
    amount: int
    unit: str


class Recount:
    def __init__(self, opening_holds: Path) -> None:
        self._totals: Counter[tuple[str, str | None, str, str]] = Counter()
        self._outstanding: dict[str, _Hold] = {}
        # The opening's totals for each resource and unit, until an event has confirmed them.
        self._unconfirmed: Counter[tuple[str, str]] = Counter()
        self._seen: set[tuple[str, str]] = set()
        self._wrong_opening: BadEvidence | None = None
        decode = msgspec.json.Decoder(_Hold).decode
        with opening_holds.open("rb") as lines:
            for hold in map(decode, lines):
                self._outstanding[hold.hold] = hold
                self._unconfirmed[hold.resource, hold.unit] += hold.amount
                self._count(hold, "opening")

    def add(self, event_type: str, event: dict[str, Any]) -> None:
        if event_type == "holdTicket":
            id, tool, term, change = event["ticket"], event["tool"], "issued", event["amount"]
        elif event_type in _ENDINGS:
            id, term, change = event["hold"], _ENDINGS[event_type], -event["amount"]
            tool = issued.tool if (issued := self._outstanding.pop(id, None)) else None
        else:
            return
        hold = _Hold(id, tool, event["resource"], event["amount"], event["unit"])
        if term == "issued":
            self._outstanding[id] = hold
        self._count(hold, term)
        if (books := (hold.resource, hold.unit)) not in self._seen:
            self._seen.add(books)
            stated, listed = event["outstanding_amount"] - change, self._unconfirmed[books]
            if stated != listed and self._wrong_opening is None:
                self._wrong_opening = BadEvidence(
                    f"the opening holds of {hold.resource} add up to {listed} {hold.unit}, "
                    f"and event {event['position']} says that {stated} were outstanding",
                    event["position"],
                )

    def require_agreement(self, roll_forward: Path) -> None:
        if self._wrong_opening is not None:
            raise self._wrong_opening
        for hold in self._outstanding.values():
            self._count(hold, "closing")
        rows = msgspec.json.decode(roll_forward.read_bytes(), type=list[dict[str, Any]])
        stated = {
            (row.get("unit"), row.get("tool"), row.get("measure"), term): row[term]
            for row in rows
            for term in _TERMS
            if row.get(term)
        }
        if stated != +self._totals:
            raise BadEvidence("it is not what the opening holds and the events add up to")

    def _count(self, hold: _Hold, term: str) -> None:
        self._totals[hold.unit, hold.tool, "holds", term] += 1
        self._totals[hold.unit, hold.tool, "amount", term] += hold.amount
