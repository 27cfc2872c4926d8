"""The jobs that a store does, one interface each. SQLite and PostgreSQL have them all."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ledger.errors import Unavailable
from ledger.log.source import Page
from ledger.model.bodies import Body, Kind
from ledger.model.habits import Counts, HabitCounts

PAGE_EVENTS = 10_000
PAGE_BYTES = 16 * 2**20
PART_BYTES = 2 * 2**20

# The ledger's id and its verifier key, which its first event will state.
type Founding = tuple[str, str]
# Takes all the events, in pages of (type, bytes), and then all the bodies.
type Copy = Callable[[Iterator[list[tuple[str, bytes]]], Iterator[Body]], None]


class Disconnected(Unavailable):
    """The connection was lost before anything was written, so the work can be done again."""


class LockHeld(Unavailable):
    """Another host had the writer's lock for all the time that we may wait."""


class Lock(Protocol):
    """Between all processes, on every host. Entering waits for a time, and raises Unavailable."""

    def __enter__(self) -> None: ...

    def __exit__(self, *_: object) -> None: ...

    def try_take(self) -> bool:
        """It is then held until it is closed."""

    def close(self) -> None: ...


class Store(Protocol):
    """The writer's side. It is used under the home's own writer lock."""

    is_shared: bool  # With the writers of other homes.
    has_remnants: bool  # Of the bodies that this connection has deleted.

    def exclusively(self) -> AbstractContextManager[object]:
        """Keep out the writers of other homes, until `append` or the end."""

    def end(self) -> int: ...

    def read(self, after: int, limit: int) -> list[bytes]:
        """Fewer events, if they come to over `PAGE_BYTES`."""

    def body(self, ticket: str, kind: Kind) -> Body | None: ...

    def append(
        self,
        after: int,
        events: Sequence[tuple[str, bytes]],
        bodies: Collection[Body],
        deleted: Collection[str],
    ) -> None:
        """Commit (type, bytes) pairs. The stream's key refuses a writer that is behind."""

    def touch(self) -> None:
        """In place of `append`: a commit that changes nothing, and fails or waits as one would."""

    def abandon(self) -> None:
        """Roll back whatever an interruption has left open."""

    def scrub(self) -> bool:
        """Leave no copy of any deleted body in the store's own files.

        Return False, and soon, if a reader is in the way.
        """

    def drop_remnants(self) -> None:
        """As much of `scrub` as costs little. It never fails."""

    def close(self) -> None: ...


class LogReader(Protocol):
    """Reads the log, with no right to write. A server can stand in for the store."""

    @property
    def name(self) -> str:
        """The store's name for messages, without its password."""

    def exists(self) -> bool: ...

    def founding(self) -> Founding: ...

    def end(self) -> int: ...

    def page(self, after: int, limit: int) -> Page: ...


class Archive(Protocol):
    """Creates a whole store, and copies one out: for a new ledger, a backup or a restore."""

    def create(self, pages: Iterable[list[tuple[str, bytes]]], bodies: Iterable[Body]) -> None:
        """The store appears whole or not at all. With no events, one that exists is left alone."""

    def copy_out(self, copy: Copy) -> None:
        """Give `copy` the store as of one moment. If it is called again, it must start afresh."""


class Shelf(Protocol):
    """Files that stay outside the log, and serve every host: the rows of statements.

    They travel in parts of `PART_BYTES`. A file's name holds its hash, by which a reader tells
    whether it is whole.
    """

    def names(self) -> list[str]: ...

    def read(self, name: str, part: int) -> bytes:
        """Nothing, past the file's end or if there is no such file."""

    def write(self, name: str, part: int, content: bytes) -> None: ...

    def delete(self, names: Collection[str]) -> None:
        """Leave no copy of them in the store's own files."""


class HabitTable(Protocol):
    """What tool sessions have learned. It is made by the first `add`. Threads can share it."""

    def add(self, counts: Counts) -> None: ...

    def read(self, since: int) -> HabitCounts: ...

    def forget(self) -> None: ...

    def close(self) -> None: ...


class TokenTable(Protocol):
    def rows(self, statement: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """Run a statement on the table `tokens`, with `?` for each value."""


TOKENS_TABLE = (
    "CREATE TABLE IF NOT EXISTS tokens (hash TEXT PRIMARY KEY, id TEXT NOT NULL, "
    "terms TEXT NOT NULL, revoked_at BIGINT)"
)
