"""Which function folds which event, and the steps that they share."""

from collections.abc import Callable
from typing import Any, TypeVar

from ledger.model import events as e
from ledger.state.records import Hold
from ledger.state.view import State

_Fold = TypeVar("_Fold", bound=Callable[[State, Any], None])
FOLDS: dict[type[e.Event], Callable[[State, Any], None]] = {}


def on(*kinds: type[e.Event]) -> Callable[[_Fold], _Fold]:
    def register(function: _Fold) -> _Fold:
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
