"""A command's result, made from its main event alone so that a retry gets the same one."""

from collections.abc import Callable
from typing import Any, TypeAlias

from ledger import events as e
from ledger import instants
from ledger.errors import Code

Result: TypeAlias = dict[str, Any]


def _issued(event: e.SpeculationTicket) -> Result:
    return {"generation": event.generation, "expires_at": instants.to_text(event.expires_at)}


def _promoted(event: e.PromotionReceipt) -> Result:
    tickets = (entry.ticket for entry in event.tickets if entry.has_effect)
    return {"effects": [e.effect_id(event.command, ticket) for ticket in tickets]}


def _fields(*names: str) -> Callable[[e.Event], Result]:
    return lambda event: {name: getattr(event, name) for name in names}


_DETAILS: dict[type[e.Event], Callable[[Any], Result]] = {
    e.CommandRefused: lambda event: {"ok": False, "code": event.code, "message": event.message},
    e.SpeculationPolicy: _fields("generation"),
    e.PolicyKept: _fields("generation"),
    e.ViolationReported: _fields("generation"),
    e.SpeculationTicket: _issued,
    e.HoldTicket: _issued,
    e.PromotionReceipt: _promoted,
    e.ReleaseOrdered: _fields("state", "downstream"),
    e.ReleaseReceipt: _fields("state", "receipt"),
    e.ExpiriesChecked: _fields("expired"),
    e.EffectClaimed: _fields("attempt"),
    e.UndoQueued: _fields("effect"),
    e.BreakUndoQueued: _fields("effect"),
    e.ErasureOrdered: _fields("erased"),
}


def result_of(event: e.Event) -> Result:
    result: Result = {"id": event.command, "ok": True}
    if details := _DETAILS.get(type(event)):
        result |= details(event)
    return result


def unrecorded(id: str | None, code: Code, message: str) -> Result:
    """The result of a refusal that leaves nothing in the log."""
    return {"id": id, "ok": False, "code": code.value, "message": message}
