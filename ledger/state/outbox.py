"""What is waiting to be delivered, read from the writer's state."""

from collections.abc import Iterator
from itertools import chain
from typing import Literal, NamedTuple

from ledger.state.records import Effect
from ledger.state.view import State


class Task(NamedTuple):
    kind: Literal["release", "effect"]
    id: str
    # The task goes to the downstream of the first of these tools that is bound to one.
    tools: tuple[str, ...]
    # The log position at which the task's ticket or effect was made.
    origin: int


def tasks_since(state: State, position: int) -> list[Task]:
    """The tasks that have become deliverable, or have changed, after `position`, oldest first."""
    return sorted(_tasks_since(state, position), key=lambda task: task.origin)


def oldest_position(state: State) -> int | None:
    """The position at which the longest-waiting release or effect entered the outbox."""
    asked = (each.position for each in state.releases.marked_above(0) if not each.imported)
    queued = (each.position for each in state.effects.marked_above(0) if is_deliverable(each))
    return min(chain(asked, queued), default=None)


def release_task(state: State, hold: str) -> Task | None:
    asked = state.releases.get(hold)
    if asked is None or not asked.is_open or asked.imported:
        return None
    ticket = state.tickets[hold]
    return Task("release", hold, (ticket.tool,), ticket.position)


def is_deliverable(effect: Effect) -> bool:
    return effect.is_running and not (effect.must_wait or effect.imported)


def is_open(state: State, id: str) -> bool:
    if "/" not in id:
        return release_task(state, id) is not None
    effect = state.effects.get(id)
    return effect is not None and is_deliverable(effect)


def _tasks_since(state: State, position: int) -> Iterator[Task]:
    for asked in state.releases.marked_above(position):
        if not asked.imported and (task := release_task(state, asked.hold)):
            yield task
    for effect in filter(is_deliverable, state.effects.marked_above(position)):
        tools = (effect.tool, state.tickets[effect.ticket].tool)
        yield Task("effect", effect.id, tools, effect.position)
