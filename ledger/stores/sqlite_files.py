"""Opening SQLite files: durably for the writer, and without any write for readers."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from ledger.errors import Unavailable
from ledger.home import create_private

_READ_ATTEMPTS = 20
ONE_STATEMENT_ROWS_MAX = 64
_ROWS_MAX = 1_024  # apsw compiles a statement of over 16 KiB each time.


class Cursor(Protocol):
    def execute(self, statement: str, values: Any, /) -> Any: ...


class Connection(Cursor, Protocol):
    def close(self) -> None: ...


def connect(path: Path, timeout_ms: int, *pragmas: str) -> sqlite3.Connection:
    if not path.exists():
        remove(path)  # A lost file's write-ahead log must not be replayed into the new one.
    create_private(path)  # SQLite gives its side files the same mode.
    database = sqlite3.connect(
        path,
        timeout=timeout_ms / 1000,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=512,
    )
    try:
        for pragma in (*pragmas, "journal_mode = WAL"):  # After it, the page size cannot change.
            database.execute(f"PRAGMA {pragma}")
    except BaseException:
        database.close()
        raise
    return database


def insert_rows(cursor: Cursor, statement: str, row: str, values: Sequence[object]) -> None:
    """`statement` has `{}` for rows like `(?, ?)`, and `values` holds one row's after another's.

    Many rows to a statement halve what `executemany` would cost, and each statement gives up the
    GIL, which a busy thread then keeps for milliseconds. Say OR ROLLBACK, or SQLite keeps a copy of
    each page that it changes. Give `sqlite3` bytearrays: bytes take four times as long to bind.
    """
    width, start = row.count("?"), 0
    while rows := (len(values) - start) // width:
        if rows > ONE_STATEMENT_ROWS_MAX:  # Few sizes, so that each is compiled once.
            rows = min(1 << rows.bit_length() - 1, _ROWS_MAX)
        end = start + rows * width
        cursor.execute(_for_rows(statement, row, rows), values[start:end])
        start = end


def select_among(
    cursor: Cursor, statement: str, keys: Sequence[object]
) -> Iterable[tuple[Any, Any]]:
    """`statement` has `IN ({})`."""
    if len(keys) > ONE_STATEMENT_ROWS_MAX:  # Few sizes, so that each is compiled once.
        keys = [*keys, *keys[: -len(keys) % ONE_STATEMENT_ROWS_MAX]]
    rows: Iterable[tuple[Any, Any]] = cursor.execute(_for_rows(statement, "?", len(keys)), keys)
    return rows


@cache
def _for_rows(statement: str, row: str, rows: int) -> str:
    return statement.format(", ".join([row] * rows))


def try_emptying_write_ahead_log(database: sqlite3.Connection) -> bool:
    is_blocked, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not is_blocked


def empty_write_ahead_log(database: sqlite3.Connection) -> None:
    if not try_emptying_write_ahead_log(database):
        raise sqlite3.OperationalError("a reader keeps its write-ahead log from being emptied")


def remove(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def is_damage(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "no such table" in str(error)


def read_only[T](path: Path, timeout_ms: int, read: Callable[[sqlite3.Connection], T]) -> T:
    def connect(uri: str) -> sqlite3.Connection:
        return sqlite3.connect(uri, uri=True, timeout=timeout_ms / 1000, isolation_level=None)

    return read_through(connect, path, read)


def read_through[C: Connection, T](
    connect: Callable[[str], C], path: Path, read: Callable[[C], T]
) -> T:
    """Call `read` in one transaction, with no need for the right to write. It may be called again.

    SQLite locks a file through its write-ahead log, which it would have to create. So a file with
    nothing in that log is read as immutable, and the read is thrown away if a writer turned up
    meanwhile. The next read takes locks if it can, or brief writers could spoil every try.
    """
    for attempt in range(_READ_ATTEMPTS):
        before = _idle_signature(path)
        can_lock = before is None or (attempt % 2 == 1 and os.access(path.parent, os.W_OK))
        try:
            with closing(_begin(connect, path, can_lock)) as database:
                result = read(database)
        except Exception:
            if _idle_signature(path) == before and not (can_lock and before):
                raise
        else:
            if can_lock or _idle_signature(path) == before:
                return result
    raise Unavailable(f"{path} kept changing while it was read: try again")


def _begin[C: Connection](connect: Callable[[str], C], path: Path, can_lock: bool) -> C:
    def begun(options: str) -> C:
        database = connect(f"{path.as_uri()}?mode=ro{options}")
        try:
            database.execute("BEGIN", ())
            database.execute("PRAGMA schema_version", ()).fetchall()
        except BaseException:
            database.close()
            raise
        return database

    try:
        return begun("" if can_lock else "&immutable=1")
    except sqlite3.Error as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_IOERR_SHMSIZE:
            raise
    # A full disk has no room for the write-ahead log's index, so SQLite must keep it in memory.
    return begun("&readonly_shm=1")


def _idle_signature(path: Path) -> tuple[int, int, int] | None:
    """None while the write-ahead log has anything. A writer that fails can leave it empty."""
    emptied = 0
    with suppress(FileNotFoundError):
        if (log := Path(f"{path}-wal").stat()).st_size:
            return None
        emptied = log.st_mtime_ns
    status = path.stat()
    return status.st_mtime_ns, status.st_size, emptied
