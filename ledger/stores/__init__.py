"""Where a home's log is kept: in its own SQLite file, in PostgreSQL, or by a server.

Each function gives one of the store's jobs for a home. Only the kind that the home uses is
imported, since the others are slow to import.
"""

from ledger.errors import BadInput
from ledger.home import Home, is_url
from ledger.settings import load_settings
lazy from ledger.remote.reader import RemoteReader
lazy from ledger.remote.shelf import RemoteShelf
lazy from ledger.stores.interfaces import (
    Archive,
    HabitTable,
    Lock,
    LogReader,
    Shelf,
    Store,
    TokenTable,
)
lazy from ledger.stores.leases import FileLease
lazy from ledger.stores.locks import Turnstile
lazy from ledger.stores.postgres.archive import PostgresArchive
lazy from ledger.stores.postgres.habits import PostgresHabits
lazy from ledger.stores.postgres.link import PostgresLink
lazy from ledger.stores.postgres.locks import AdvisoryLease, AdvisoryLock
lazy from ledger.stores.postgres.reader import PostgresReader
lazy from ledger.stores.postgres.shelf import PostgresShelf
lazy from ledger.stores.postgres.tokens import PostgresTokens
lazy from ledger.stores.postgres.writer import PostgresStore
lazy from ledger.stores.sqlite.archive import SqliteArchive
lazy from ledger.stores.sqlite.habits import SqliteHabits
lazy from ledger.stores.sqlite.reader import SqliteReader
lazy from ledger.stores.sqlite.shelf import FolderShelf
lazy from ledger.stores.sqlite.tokens import SqliteTokens
lazy from ledger.stores.sqlite.writer import SqliteStore


def server_of(home: Home) -> str | None:
    """The URL of the server through which this home reaches its ledger, if it does."""
    store = home.url or load_settings(home).store
    return store if store is not None and is_url(store) else None


def refuse_token(token: str | None) -> None:
    if token is not None:
        raise BadInput("a token is for a server, and this home has a store of its own")


def reader_of(home: Home, token: str | None = None) -> LogReader:
    if (url := server_of(home)) is not None:
        return RemoteReader(url, token)
    refuse_token(token)
    if link := _postgres_link(home):
        return PostgresReader(link)
    return SqliteReader(home, _timeout_ms(home))


def require_ledger(home: Home, token: str | None = None) -> LogReader:
    reader = reader_of(home, token)
    if not reader.exists():
        where = home.path if load_settings(home).store is None else reader.name
        raise BadInput(f"there is no ledger in {where}: check --home, or run `specledger init`")
    return reader


def open_store(home: Home) -> Store:
    if link := _postgres_link(home):
        return PostgresStore(link)
    return SqliteStore(home.store, _timeout_ms(home))


def archive_of(home: Home) -> Archive:
    if link := _postgres_link(home):
        return PostgresArchive(home, link)
    return SqliteArchive(home, _timeout_ms(home))


def tokens_of(home: Home) -> TokenTable:
    require_ledger(home)
    if link := _postgres_link(home):
        return PostgresTokens(link)
    return SqliteTokens(home, _timeout_ms(home))


def habits_of(home: Home) -> HabitTable:
    if link := _postgres_link(home):
        return PostgresHabits(link)
    return SqliteHabits(home, _timeout_ms(home))


def shelf_of(home: Home) -> Shelf:
    if (url := server_of(home)) is not None:
        return RemoteShelf(url)
    if link := _postgres_link(home):
        return PostgresShelf(link)
    return FolderShelf(home.statements)


def lock_of(home: Home, name: str, *, lapses: bool = False) -> Lock:
    """Through a server, the lock keeps out only this host's processes.

    One that `lapses` is lost after half of `lock_timeout_ms`, so a waiter outlasts a frozen holder.
    """
    lease_ms = _timeout_ms(home) // 2
    if server_of(home) is not None:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    elif link := _postgres_link(home):
        return AdvisoryLease(link, name, lease_ms) if lapses else AdvisoryLock(link, name)
    if lapses:
        return FileLease(home.path, name, lease_ms)
    return Turnstile(home.path, name, _timeout_ms(home))


def _postgres_link(home: Home) -> PostgresLink | None:
    """None for a home that keeps its log in SQLite. A server's client is refused."""
    if (url := server_of(home)) is not None:
        raise BadInput(f"this needs the store itself: run it in the home of {url.rstrip('/')}")
    settings = load_settings(home)
    if settings.store is None:
        return None
    try:
        from ledger.stores.postgres.link import PostgresLink
    except ImportError as error:
        raise BadInput(f"PostgreSQL needs its extra, `specledger[postgres]`: {error}") from None
    return PostgresLink(settings.store, settings.lock_timeout_ms)


def _timeout_ms(home: Home) -> int:
    return load_settings(home).lock_timeout_ms
