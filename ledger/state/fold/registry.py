"""Which function folds which event, and the steps that they share."""

from collections.abc import Callable
from typing import Any

from ledger.model import events as e
from ledger.state.records import Hold
from ledger.state.view import State

FOLDS: dict[type[e.Event], Callable[[State, Any], None]] = {}


def on[Fold: Callable[[State, Any], None]](*kinds: type[e.Event]) -> Callable[[Fold], Fold]:
    def register(function: Fold) -> Fold:
        FOLDS.update(dict.fromkeys(kinds, function))
        return function

    return register


def move(counts: dict[str, int], old: str | None, new: str) -> None:
    if old is not None:
        counts[old] -= 1
    counts[new] = counts.get(new, 0) + 1


def edit_hold(state: State, id: str) -> Hold:
    hold = state.tickets.edit(id).hold
    assert hold is not None
    return hold
