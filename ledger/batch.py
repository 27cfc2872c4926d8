"""One commit in the making: events are stamped, folded into the state, chained and encoded."""

import json
from typing import get_args

from ledger.bodies import Body, Kind
from ledger.events import (
    BodiesErased,
    Event,
    LedgerOpened,
    SchemaPublished,
    TicketDiscarded,
    TicketExpired,
)
from ledger.instants import Instant
from ledger.log import catalog, codec
from ledger.log.chain import event_hash
from ledger.state.fold import fold
from ledger.state.view import State
from ledger.stores.backend import Backend, Store


class Batch:
    def __init__(self, backend: Backend, store: Store, state: State) -> None:
        self._backend = backend
        self._store = store
        self._state = state
        self._after = state.head.position
        self._encoded: list[tuple[str, bytes]] = []
        self._bodies: dict[tuple[str, Kind], Body] = {}
        self._deleted: set[str] = set()
        # The newest event waits to be encoded until we know whether it ends its command.
        self._newest: Event | None = None

    def begin(self, command: str, at: Instant, imported: bool, actor: str) -> None:
        self._command, self._at, self._imported, self._actor = command, at, imported, actor
        if self._state.head.position == 0:
            self._open_log()

    def record(self, event: Event) -> None:
        name = codec.NAMES[type(event)]
        if name not in self._state.head.schemas:
            self._publish_schema(name)
        self._append(event)
        if isinstance(event, (TicketDiscarded, TicketExpired, BodiesErased)):
            self._delete_bodies(event.ticket)

    def end(self) -> None:
        assert self._newest is not None
        self._newest.ends_command = True
        self._seal(self._newest)
        self._newest = None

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
        if position > self._after:
            return codec.decode(self._encoded[position - self._after - 1][1], position)
        return codec.decode(b"".join(self._store.read(position - 1, 1)), position)

    def commit(self) -> None:
        if self._encoded:
            self._store.append(self._after, self._encoded, self._bodies.values(), self._deleted)

    def _append(self, event: Event) -> None:
        if self._newest is not None:
            self._seal(self._newest)
        event.position = self._state.head.position + 1
        event.at = self._at
        event.actor = self._actor
        event.command = self._command
        event.imported = self._imported
        fold(self._state, event)
        self._newest = event

    def _seal(self, event: Event) -> None:
        head = self._state.head
        event.previous_hash = head.hash
        data = codec.encode(event)
        head.hash = event_hash(data)
        head.log_bytes += len(data)
        self._encoded.append((codec.NAMES[type(event)], data))

    def _delete_bodies(self, ticket: str) -> None:
        if self._state.tickets[ticket].earlier_bodies is not None:
            unwritten = [self._bodies.pop((ticket, kind), None) for kind in get_args(Kind)]
            if not any(unwritten):
                self._deleted.add(ticket)

    def _open_log(self) -> None:
        ledger_id, key = self._backend.founding()
        self._append(LedgerOpened(ledger_id, catalog.FORMAT, key))
        self._publish_schema(codec.NAMES[SchemaPublished])
        self._publish_schema(codec.NAMES[LedgerOpened])

    def _publish_schema(self, name: str) -> None:
        schema = catalog.schema(name)
        text = json.dumps(schema.definition, separators=(",", ":"))
        self._append(SchemaPublished(name, schema.fingerprint.hex(), text))
