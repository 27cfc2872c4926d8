"""How each event changes the state. Nothing else changes it."""

from ledger.model.events import Event
from ledger.state.fold import bodies, books, breaks, calls, outbox  # noqa: F401 (they fill FOLDS)
from ledger.state.fold.registry import FOLDS
from ledger.state.view import State


def fold(state: State, event: Event) -> None:
    head = state.head
    head.position = event.position
    head.time = event.at
    if event.imported:
        head.last_imported_position = event.position
    else:
        head.import_closed = True
    if event.content_hash:
        state.receipts.new[event.command] = event.position
        head.expiries_since_command = 0
    FOLDS[type(event)](state, event)
