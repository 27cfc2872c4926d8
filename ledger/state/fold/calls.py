"""Folding calls, so that each ends once."""

from ledger.model import events as e
from ledger.state.fold.registry import on
from ledger.state.records import DirectCall
from ledger.state.view import State


@on(e.CallStarted)
def _call_started(state: State, event: e.CallStarted) -> None:
    state.calls.put(event.call, DirectCall(event.principal))


@on(e.CallEnded)
def _call_ended(state: State, event: e.CallEnded) -> None:
    if state.tickets.get(event.call) is not None:
        state.tickets.edit(event.call).has_call_ended = True
    else:
        state.calls.edit(event.call).has_ended = True
