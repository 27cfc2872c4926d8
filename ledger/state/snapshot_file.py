"""The snapshot's file. Every page has a checksum, so a lost key is noticed as a wrong value is.

The checksums are SQLite's own `cksumvfs`, which `apsw` ships and `sqlite3` does not. It does not
check the write-ahead log, so each save empties that log.
"""

from contextlib import closing
from functools import cache
from pathlib import Path

import apsw
import apsw.sqlite_extra
import msgspec

from ledger.home import create_private
from ledger.stores import sqlite_files

_VFS = "cksmvfs"
_CHECKSUM_BYTES = 8
_CHECKPOINT_WAIT_MS = 200
_PRAGMAS = (
    "synchronous = NORMAL",  # The snapshot can be rebuilt, so a crash may lose its latest writes.
    "secure_delete = OFF",  # The snapshot holds no bodies.
    "cache_size = -32768",
    "journal_mode = WAL",
)


class Damaged(apsw.Error):
    """The file is a sound database, and still cannot be trusted."""


class Unchecked(Damaged):
    """The file has no checksums, as when an earlier release made it."""


_DAMAGE = Damaged, apsw.CorruptError, apsw.NotADBError, apsw.SQLError, msgspec.DecodeError


def connect(path: Path, timeout_ms: int) -> apsw.Connection:
    if not path.exists():
        sqlite_files.remove(path)  # A lost file's write-ahead log must not go into the new one.
    create_private(path)  # SQLite gives its side files the same mode.
    return _open(str(path), apsw.SQLITE_OPEN_READWRITE, timeout_ms, *_PRAGMAS)


def connect_to_read(uri: str, timeout_ms: int) -> apsw.Connection:
    return _open(uri, apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI, timeout_ms)


def temporary() -> apsw.Connection:
    return apsw.Connection("")


def roll_back(database: apsw.Connection) -> None:
    if database.in_transaction:
        database.execute("ROLLBACK")


def empty_write_ahead_log(database: apsw.Connection) -> None:
    """Wait only briefly for readers. The next save tries again."""
    patience_ms = database.pragma("busy_timeout")
    database.set_busy_timeout(_CHECKPOINT_WAIT_MS)
    try:
        database.pragma("wal_checkpoint", "TRUNCATE")
    finally:
        database.set_busy_timeout(patience_ms)


def damage_in(error: BaseException) -> str | None:
    """What is wrong with the file, or None if the error has another cause."""
    if getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_DATA:
        return "a page does not match its checksum"
    return str(error) if isinstance(error, _DAMAGE) else None


def _open(name: str, flags: int, timeout_ms: int, *pragmas: str) -> apsw.Connection:
    _register_checksums()
    database = apsw.Connection(name, flags, _VFS, statementcachesize=512)
    try:
        database.set_busy_timeout(timeout_ms)
        database.reserve_bytes(reserve=_CHECKSUM_BYTES)  # It takes effect only in a new file.
        for pragma in pragmas:
            database.execute(f"PRAGMA {pragma}").fetchall()
        if database.pragma("page_count") and database.pragma("checksum_verification") != "1":
            raise Unchecked("it has no checksums")
    except BaseException:
        database.close()
        raise
    return database


@cache
def _register_checksums() -> None:
    usual = apsw.vfs_names()[0]
    with closing(apsw.Connection(":memory:")) as database:
        apsw.sqlite_extra.load(database, "cksumvfs")
    apsw.set_default_vfs(usual)  # The application may use apsw too.
