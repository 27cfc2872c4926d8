"""In PostgreSQL, the habits' tables are made when the first habit is added."""

from collections.abc import Callable
from functools import partial

from ledger.model.habits import Counts, HabitCounts
from ledger.stores import habit_rows
from ledger.stores.postgres.link import PostgresLink


class PostgresHabits:
    def __init__(self, link: PostgresLink) -> None:
        self._link = link

    def add(self, counts: Counts) -> None:
        if not self._exists():
            with self._link.connected() as connection, connection.transaction():
                connection.run("SELECT pg_advisory_xact_lock(%s)", [self._link.lock_key("habits")])
                if not connection.has_table("habits"):
                    habit_rows.create(_runner(connection.run))
        self._change(partial(habit_rows.add, counts=counts))

    def read(self, since: int) -> HabitCounts:
        if not self._exists():
            return HabitCounts({}, since, 0)
        return habit_rows.read(_runner(self._link.rows_afresh), since)

    def forget(self) -> None:
        if self._exists():
            self._change(habit_rows.forget)

    def close(self) -> None:
        self._link.close()

    def _change(self, change: Callable[[habit_rows.Run], None]) -> None:
        with self._link.connected() as connection, connection.transaction():
            change(_runner(connection.run))

    def _exists(self) -> bool:
        """Asking also replaces a connection that was lost while it was idle."""
        return self._link.has_table("habits")


def _runner(run: habit_rows.Run) -> habit_rows.Run:
    return lambda statement, values: run(statement.replace("?", "%s"), values)
