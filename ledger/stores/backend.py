"""What the ledger needs of a place that keeps its log."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from ledger.bodies import Body, Kind
from ledger.errors import Unavailable
from ledger.log.source import Page

STREAM = "ledger"
PAGE_EVENTS = 10_000
PAGE_BYTES = 16 * 2**20

# The ledger's id and its verifier key, which its first event will state.
Founding: TypeAlias = tuple[str, str]
# Takes all the events, in pages of (type, bytes), and then all the bodies.
Copy: TypeAlias = Callable[[Iterator[list[tuple[str, bytes]]], Iterator[Body]], None]


class Disconnected(Unavailable):
    """The connection was lost before anything was written, so the work can be done again."""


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

    def exclusively(self) -> AbstractContextManager[object]:
        """Keep out the writers of other homes, until `append` or the end."""

    def read(self, after: int, limit: int) -> list[bytes]: ...

    def body(self, ticket: str, kind: Kind) -> Body | None: ...

    def append(
        self,
        after: int,
        events: Sequence[tuple[str, bytes]],
        bodies: Collection[Body],
        deleted: Collection[str],
    ) -> None:
        """Commit (type, bytes) pairs. The stream's key refuses a writer that is behind."""

    def abandon(self) -> None:
        """Roll back whatever an interruption has left open."""

    def scrub(self) -> None:
        """Leave no copy of any deleted body in the store's own files."""

    def close(self) -> None: ...


class Backend(Protocol):
    @property
    def name(self) -> str:
        """It has no password in it."""

    def exists(self) -> bool: ...

    def founding(self) -> Founding: ...

    def end(self) -> int: ...

    def page(self, after: int, limit: int) -> Page: ...

    def lock(self, name: str) -> Lock: ...

    def open_store(self) -> Store: ...

    def create(self, pages: Iterable[list[tuple[str, bytes]]], bodies: Iterable[Body]) -> None:
        """It appears whole or not at all. With no events, a ledger that exists is left alone."""

    def copy_out(self, copy: Copy) -> None:
        """As of one moment. It may call `copy` again, which must then start afresh."""

    def token_rows(self, statement: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """Run a statement on the table `tokens`, with `?` for each value."""


TOKENS_TABLE = (
    "CREATE TABLE IF NOT EXISTS tokens (hash TEXT PRIMARY KEY, id TEXT NOT NULL, "
    "terms TEXT NOT NULL, revoked_at BIGINT)"
)


def within_bytes(rows: Iterable[tuple[int, bytes]]) -> Page:
    page: Page = []
    size = 0
    for row in rows:
        page.append(row)
        size += len(row[1])
        if size > PAGE_BYTES:
            break
    return page
