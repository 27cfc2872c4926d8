"""A command's result, made from its main event alone so that a retry gets the same one."""

from collections.abc import Callable, Iterable
from typing import Any

from ledger.errors import Code, Refusal, Unavailable
from ledger.model import events as e
from ledger.model import instants

type Result = dict[str, Any]


def _issued(event: e.SpeculationTicket) -> Result:
    return {"generation": event.generation, "expires_at": instants.to_text(event.expires_at)}


def _promoted(event: e.PromotionReceipt) -> Result:
    tickets = (entry.ticket for entry in event.tickets if entry.has_effect)
    return {"effects": [e.effect_id(event.command, ticket) for ticket in tickets]}


def _field(name: str) -> Callable[[e.Event], Result]:
    return lambda event: {name: getattr(event, name)}


_DETAILS: dict[type[e.Event], Callable[[Any], Result]] = {
    e.CommandRefused: lambda event: {"ok": False, "code": event.code, "message": event.message},
    e.SpeculationPolicy: _field("generation"),
    e.PolicyKept: _field("generation"),
    e.ViolationReported: _field("generation"),
    e.SpeculationTicket: _issued,
    e.HoldTicket: _issued,
    e.PromotionReceipt: _promoted,
    e.ReleaseOrdered: lambda event: {"state": event.state, "downstream": event.downstream},
    e.ReleaseReceipt: lambda event: {"state": event.state, "receipt": event.receipt},
    e.ExpiriesChecked: _field("expired"),
    e.EffectClaimed: _field("attempt"),
    e.UndoQueued: _field("effect"),
    e.BreakUndoQueued: _field("effect"),
    e.HoldTaken: _field("effect"),
    e.UndosApproved: _field("effects"),
    e.ErasureOrdered: _field("erased"),
}


def result_of(event: e.Event) -> Result:
    result: Result = {"id": event.command, "ok": True}
    if details := _DETAILS.get(type(event)):
        result |= details(event)
    return result


def unrecorded(id: str | None, code: Code, message: str) -> Result:
    """The result of a refusal that leaves nothing in the log."""
    return {"id": id, "ok": False, "code": code.value, "message": message}


def require_ok(result: Result) -> Result:
    if not result["ok"]:
        raise Refusal(Code(result["code"]), result["message"], result["id"])
    return result


def require_answers(results: Iterable[Result]) -> None:
    """For work that is safe to repeat: raise if the outcome of any is unknown."""
    for result in results:
        if result.get("code") == Code.UNAVAILABLE:
            raise Unavailable(f"{result['message']}. It is safe to run this again.")
