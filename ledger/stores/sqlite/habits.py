"""Habits have a file and a lock of their own, so that they never wait for the log's writer."""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from ledger.errors import Unavailable
from ledger.home import Home
from ledger.model.habits import Counts, HabitCounts
from ledger.stores import habit_rows, sqlite_files
from ledger.stores.locks import Turnstile

_FAULTS = (sqlite3.Error, OSError, UnicodeError)


class SqliteHabits:
    def __init__(self, home: Home, timeout_ms: int) -> None:
        self._path, self._timeout_ms = home.habits, timeout_ms

    def add(self, counts: Counts) -> None:
        self._mending(partial(self._add, counts))

    def read(self, since: int) -> HabitCounts:
        with suppress(*_FAULTS):
            return self._read(since)
        return self._mending(partial(self._read, since))

    def forget(self) -> None:
        if self._path.exists():
            self._mending(self._forget)

    def close(self) -> None:
        pass

    def _add(self, counts: Counts) -> None:
        with closing(self._begin()) as database:
            habit_rows.add(_runner(database), counts)
            database.execute("COMMIT")

    def _read(self, since: int) -> HabitCounts:
        def read(database: sqlite3.Connection) -> HabitCounts:
            return nothing if _is_new(database) else habit_rows.read(_runner(database), since)

        nothing = HabitCounts({}, since, 0)
        if not self._path.exists():
            return nothing
        return sqlite_files.read_only(self._path, self._timeout_ms, read)

    def _forget(self) -> None:
        with closing(self._begin()) as database:
            habit_rows.forget(_runner(database))
            database.execute("COMMIT")
            database.execute("VACUUM")
            sqlite_files.empty_write_ahead_log(database)

    def _begin(self) -> sqlite3.Connection:
        database = sqlite_files.connect(self._path, self._timeout_ms, "synchronous = NORMAL")
        try:
            database.execute("BEGIN IMMEDIATE")
            if _is_new(database):
                habit_rows.create(_runner(database))
        except BaseException:
            database.close()
            raise
        return database

    def _mending[T](self, work: Callable[[], T]) -> T:
        """The lock keeps one process from removing a file that another has just made."""
        try:
            with closing(Turnstile(self._path.parent, "habits", self._timeout_ms)) as lock, lock:
                try:
                    return work()
                except _FAULTS as error:
                    if not (isinstance(error, UnicodeError) or sqlite_files.is_damage(error)):
                        raise
                    logging.getLogger("specledger").warning(
                        "%s is damaged, so learning starts afresh: %s", self._path, error
                    )
                sqlite_files.remove(self._path)
                return work()
        except _FAULTS as error:
            raise Unavailable(f"cannot use {self._path}: {error}") from error


def _is_new(database: sqlite3.Connection) -> bool:
    return not database.execute("SELECT 1 FROM sqlite_schema").fetchall()


def _runner(database: sqlite3.Connection) -> habit_rows.Run:
    return lambda sql, values: database.execute(sql.replace("@ledger.", ""), values).fetchall()
