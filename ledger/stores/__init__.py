"""Where a home's log is kept: in its own SQLite file, in PostgreSQL, or by a server."""

from typing import TYPE_CHECKING

from ledger.errors import BadInput
from ledger.home import Home, is_url
from ledger.settings import load_settings

if TYPE_CHECKING:
    from ledger.stores.backend import Backend


def server_of(home: Home) -> str | None:
    """The URL of the server through which this home reaches its ledger, if it does."""
    store = home.url or load_settings(home).store
    return store if store is not None and is_url(store) else None


def backend_of(home: Home) -> "Backend":
    # Each is slow to import.
    settings = load_settings(home)
    if (url := server_of(home)) is not None:
        from ledger.stores.remote import RemoteBackend

        return RemoteBackend(home, url)
    if settings.store is None:
        from ledger.stores.sqlite import SqliteBackend

        return SqliteBackend(home, settings.lock_timeout_ms)
    try:
        from ledger.stores.postgres import PostgresBackend
    except ImportError as error:
        raise BadInput(f"PostgreSQL needs its extra, `specledger[postgres]`: {error}") from None
    return PostgresBackend(home, settings.store, settings.lock_timeout_ms)


def require_ledger(home: Home) -> "Backend":
    backend = backend_of(home)
    if not backend.exists():
        where = home.path if load_settings(home).store is None else backend.name
        raise BadInput(f"there is no ledger in {where}: check --home, or run `specledger init`")
    return backend
