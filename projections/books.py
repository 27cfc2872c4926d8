"""`Books`: the log of a store or a topic, caught up and open in DuckDB."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from ledger.errors import BadInput, BrokenLog, Code, Refusal
from ledger.home import Home
from ledger.inputs.moments import Period
from ledger.log.source import Source
from projections import columns
from projections.cache.catching_up import projected
from projections.cache.projector import Depth, Progress, Projector, no_progress
from projections.database import Database, explaining_faults, parquet_rows

# A time or a position.
type AsOf = datetime | int | None

_NEVER = datetime.max.replace(tzinfo=UTC)
_NARROWED = ("effect_", "hold_", "release_", "speculation_ticket", "undo_", "break_undo_")


class Books(Database):
    """`position` is the last event that the views show. `fault` is set if the log breaks off."""

    def __init__(self, projector: Projector, scratch: Path, as_of: AsOf) -> None:
        files = projector.tables()
        super().__init__(scratch)
        self.projector = projector
        self.fault: BrokenLog | None = projector.fault
        self.files = [str(path) for paths in files.values() for path in paths]
        self.show_up_to(projector.position)
        rows = {
            name: f"{parquet_rows(paths)} WHERE position <= getvariable('last_position')"
            for name, paths in sorted(files.items())
        }
        self.create_log(rows)
        self._narrowable = {
            columns.table_name(name): (name, query)
            for name, query in rows.items()
            if columns.table_name(name).startswith(_NARROWED)
        }
        self.end = (
            self._cut("as_of_position", projector.position) if self.fault else projector.position
        )
        if isinstance(as_of, int) and as_of > self.end and not self.fault:
            raise BadInput(f"--as-of {as_of} is a position, and the log ends at {self.end}")
        cut = "as_of_position" if isinstance(as_of, int) else "as_of_time"
        self.position = self.end if as_of is None else self._cut(cut, as_of)
        self.opening = 0
        self.as_of = as_of
        self.horizon = self.position  # Where `as_of` ends the log, whatever the period.
        self.show_up_to(self.position)

    def time(self) -> datetime:
        """The time that the reading is for: `as_of`, that of its event, or now."""
        now = datetime.now(UTC)
        if not isinstance(self.as_of, int):
            return min(self.as_of or now, now)
        query = 'SELECT max("at") FROM log.headers WHERE position = ?'
        moment: datetime | None = self.execute(query, [self.position]).fetchall()[0][0]
        return moment or datetime.min.replace(tzinfo=UTC)

    @contextmanager
    def showing(self, position: int) -> Iterator[None]:
        self.show_up_to(position)
        try:
            yield
        finally:
            self.show_up_to(self.position)

    def has_passed(self, period: Period) -> bool:
        """A clock that ran ahead can pass a period which has not ended."""
        return self.position < self.horizon and (period.until or _NEVER) <= datetime.now(UTC)

    def show_up_to(self, position: int) -> None:
        self.set_variables(last_position=position)

    def show_period(self, period: Period) -> None:
        """End the views where it closes, and make `in_period` true for what follows its opening."""
        if period.until is not None:
            self.position = self._cut("as_of_time", period.until - period.until.resolution)
            self.show_up_to(self.position)
        if period.since is not None:
            self.opening = self._cut("as_of_time", period.since - period.since.resolution)
        self.set_variables(opening_position=self.opening)

    def narrow_to(self, tickets: str, *, copy: bool, unread: Collection[str] = ()) -> None:
        """Show only the holds, effects and undos of the tickets in that table, until `widen`.

        DuckDB cannot push such a filter through the views' joins, so it is applied to the events.
        With `copy` the events are read once, which suits many questions about few tickets.
        The `unread` columns are NULL, which spares a copy from decompressing them.
        """
        statements = []
        for table, (event_type, rows) in self._narrowable.items():
            key = _subject_column(event_type)
            shown = (
                f'NULL::{kind} AS "{name}"' if name in unread else f'"{name}"'
                for name, kind in columns.sql_types(event_type).items()
            )
            kept = f"{key} IN (FROM {tickets})"
            if key == "effect":
                kept = (
                    f"split_part(effect, '/', 2) IN (FROM {tickets}) OR contains(effect, '/undo/')"
                )
            kept = f"SELECT {', '.join(shown)} FROM ({rows}) WHERE {kept}"
            if copy:
                statements.append(f"CREATE OR REPLACE TEMP TABLE narrowed_{table} AS {kept}")
                kept = f"FROM narrowed_{table}"
            statements.append(f"CREATE OR REPLACE VIEW log.{table} AS {kept}")
        self.database.execute(";".join(statements))

    def keep_whole(self, *tables: str) -> None:
        """Give each of these a twin, `log.all_<table>`, that narrowing leaves alone."""
        for table in tables:
            rows = self._narrowable[table][1] if table in self._narrowable else f"FROM log.{table}"
            self.database.execute(f"CREATE VIEW log.all_{table} AS {rows}")

    def widen(self) -> None:
        self.database.execute(
            ";".join(
                f"CREATE OR REPLACE VIEW log.{table} AS {rows}"
                for table, (_, rows) in self._narrowable.items()
            )
        )

    def require_known(
        self,
        run: str | None = None,
        tool: str | None = None,
        violation: str | None = None,
        promotion: str | None = None,
        principal: str | None = None,
    ) -> None:
        names = {"run": run, "tool": tool, "violation": violation, "promotion": promotion}
        for unknown in self.rows("known_names", principal=principal, **names):
            if unknown["name"] is not None:
                raise Refusal(Code.NOT_FOUND, f"there is no {unknown['kind']} {unknown['name']}")

    def _cut(self, query: str, as_of: datetime | int) -> int:
        return int(next(self.rows(query, as_of=as_of))["position"])


def _subject_column(event_type: str) -> str:
    return next(key for key in ("ticket", "hold", "effect") if key in columns.sql_types(event_type))


@contextmanager
def open_books(
    source: Source,
    home: Home | None,
    *,
    as_of: AsOf = None,
    depth: Depth = "new",
    progress: Progress = no_progress,
) -> Iterator[Books]:
    """`home` is the source's, or None for a topic."""
    with (
        projected(source, home, depth, progress) as (projector, scratch),
        explaining_faults(),
        closing(Books(projector, scratch, as_of)) as books,
    ):
        yield books
