"""A command's result, made from its main event alone so that a retry gets the same one."""

from typing import Any, TypeAlias

from ledger import events as e
from ledger import instants
from ledger.errors import Code

Result: TypeAlias = dict[str, Any]

# Spared the walk through every case below.
_COMMON_AND_BARE = {e.TicketAdvanced, e.TicketPrepared, e.PlanSet, e.BranchDecided, e.EffectApplied}


def result_of(event: e.Event) -> Result:
    result: Result = {"id": event.command, "ok": True}
    if type(event) in _COMMON_AND_BARE:
        return result
    match event:
        case e.SpeculationTicket():
            result["generation"] = event.generation
            result["expires_at"] = instants.to_text(event.expires_at)
        case e.PromotionReceipt():
            result["effects"] = [
                e.effect_id(event.command, entry.ticket)
                for entry in event.tickets
                if entry.has_effect
            ]
        case e.ReleaseOrdered():
            result.update(state=event.state, downstream=event.downstream)
        case e.ReleaseReceipt():
            result.update(state=event.state, receipt=event.receipt)
        case e.EffectClaimed():
            result["attempt"] = event.attempt
        case e.CommandRefused():
            result.update(ok=False, code=event.code, message=event.message)
        case e.SpeculationPolicy() | e.PolicyKept() | e.ViolationReported():
            result["generation"] = event.generation
        case e.UndoQueued():
            result["effect"] = event.effect
        case e.ExpiriesChecked():
            result["expired"] = event.expired
    return result


def unrecorded(id: str | None, code: Code, message: str) -> Result:
    """The result of a refusal that leaves nothing in the log."""
    return {"id": id, "ok": False, "code": code.value, "message": message}
