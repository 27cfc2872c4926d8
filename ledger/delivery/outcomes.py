"""What a downstream's answer about an effect or an undo means for the ledger."""

from typing import Any

from ledger.downstream import Call, Entry
from ledger.errors import SpecledgerError
from ledger.model.ids import new_id


class Conflict(SpecledgerError):
    """The downstream answered, but not with something that can be recorded."""


def command_for(call: Call, entry: Entry, attempt: int, downstream: str) -> dict[str, Any]:
    ref = entry.ref or None
    if entry.state == "pending":
        return _command("record_pending", call, ref=ref)
    if entry.state == "failed":
        return failure(call, attempt, ref or f"failed at {downstream}")
    if entry.state != "applied":
        raise Conflict(f"it says that the effect is {entry.state}")
    amount = call.amount if entry.amount is None else entry.amount
    if call.amount is not None and call.unit is not None:
        least = 1 if call.hold else call.amount
        unit = entry.unit or call.unit
        if not least <= (amount or 0) <= call.amount or unit.lower() != call.unit.lower():
            raise Conflict(f"it applied {amount} {unit}, for {call.amount} {call.unit}")
    taken = amount if call.hold else None
    return _command(
        "record_effect", call, outcome="applied", attempt=attempt, amount=taken, ref=ref
    )


def refusal(call: Call, attempt: int, downstream: str) -> dict[str, Any]:
    """The refusal's words are left out, since they may quote the intent."""
    return failure(call, attempt, f"refused by {downstream}")


def failure(call: Call, attempt: int, ref: str) -> dict[str, Any]:
    return _command("record_effect", call, outcome="failed", attempt=attempt, ref=ref)


def _command(op: str, call: Call, **fields: object) -> dict[str, Any]:
    return {"op": op, "id": new_id(op), "effect": call.id, **fields}
