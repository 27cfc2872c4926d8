"""One commit in the making: events are stamped, folded into the state, chained and encoded."""

import json
from collections.abc import Iterable, Iterator
from typing import get_args

from ledger.errors import Unavailable
from ledger.log import catalog, codec
from ledger.log.chain import event_hash
from ledger.model.bodies import Body, Kind
from ledger.model.events import (
    BodiesErased,
    CommandPaused,
    Event,
    LedgerOpened,
    SchemaPublished,
    TicketDiscarded,
    TicketExpired,
)
from ledger.model.instants import Instant
from ledger.state.fold import fold
from ledger.state.view import State
from ledger.stores.interfaces import LogReader, Store

PART_EVENTS_MAX = 15_000

_COME_BEFORE_THEIR_SCHEMAS = (SchemaPublished, LedgerOpened)
_DELETE_BODIES = (TicketDiscarded, TicketExpired, BodiesErased)


class Batch:
    def __init__(self, reader: LogReader, store: Store, state: State) -> None:
        self._reader = reader
        self._store = store
        self._state = state
        self._after = state.head.position
        self._events: list[Event] = []
        self._names: list[str] = []
        self._bodies: dict[tuple[str, Kind], Body] = {}
        self._deleted: set[str] = set()

    def record(
        self, events: Iterable[Event], command: str, at: Instant, imported: bool, actor: str
    ) -> None:
        """One command's events. Each is folded before the next is asked for."""
        first_position = self._state.head.position + 1
        self._append(events, command, at, imported, actor)
        self._end(first_position)

    def resume(self, paused: CommandPaused, events: Iterable[Event]) -> None:
        """The next part of a command."""
        self._append(events, paused.command, paused.at, paused.imported, paused.actor)
        self._end(paused.first_position)

    @property
    def is_full(self) -> bool:
        count = len(self._events)
        return count >= PART_EVENTS_MAX or (count > 0 and self._state.is_heavy)

    def keep(self, ticket: str, generation: int, kind: Kind, content: bytes) -> str:
        """Store a body with this commit, and give its digest."""
        body = self._bodies[ticket, kind] = Body.salted(ticket, generation, kind, content)
        return body.digest

    def body(self, ticket: str, kind: Kind) -> bytes | None:
        if ticket in self._deleted:
            return None
        body = self._bodies.get((ticket, kind)) or self._store.body(ticket, kind)
        return None if body is None else body.content

    def event_at(self, position: int) -> Event:
        if position > self._state.head.position:
            raise Unavailable("the log has grown without the writer's lock: try again")
        if position > self._after:
            return self._events[position - self._after - 1]
        return codec.decode(b"".join(self._store.read(position - 1, 1)), position)

    def commit(self) -> None:
        if self._events:
            self._store.append(self._after, self._chained(), self._bodies.values(), self._deleted)

    def _end(self, first_position: int) -> None:
        if type(last := self._events[-1]) is CommandPaused:
            last.first_position = first_position
        else:
            last.ends_command = True

    def _append(
        self, events: Iterable[Event], command: str, at: Instant, imported: bool, actor: str
    ) -> None:
        state = self._state
        head = state.head
        for event in events:
            kind, name = type(event), codec.name_of(event)
            if name not in head.schemas and kind not in _COME_BEFORE_THEIR_SCHEMAS:
                self._append(self._preface(name), command, at, imported, actor)
            event.position = head.position + 1
            event.at = at
            event.actor = actor
            event.command = command
            event.imported = imported
            fold(state, event)
            self._events.append(event)
            self._names.append(name)
            if kind in _DELETE_BODIES:
                assert isinstance(event, _DELETE_BODIES)
                self._delete_bodies(event.ticket)

    def _chained(self) -> list[tuple[str, bytes]]:
        head = self._state.head
        encoded, link, size = [], head.hash, 0
        for name, event in zip(self._names, self._events, strict=True):
            event.previous_hash = link
            data = codec.WRITERS[name](event)
            link = event_hash(data)
            size += len(data)
            encoded.append((name, data))
        head.hash = link
        head.log_bytes += size
        return encoded

    def _delete_bodies(self, ticket: str) -> None:
        if self._state.tickets[ticket].earlier_bodies is not None:
            for kind in get_args(Kind.__value__):
                self._bodies.pop((ticket, kind), None)
            self._deleted.add(ticket)

    def _preface(self, name: str) -> Iterator[Event]:
        """What must be in the log before its first event of that type."""
        if self._state.head.position == 0:
            ledger_id, key = self._reader.founding()
            yield LedgerOpened(ledger_id, catalog.FORMAT, key)
            yield from (_published(codec.NAMES[kind]) for kind in _COME_BEFORE_THEIR_SCHEMAS)
        yield _published(name)


def _published(name: str) -> Event:
    schema = catalog.schema(name)
    text = json.dumps(schema.definition, separators=(",", ":"))
    return SchemaPublished(name, schema.fingerprint.hex(), text)
