"""`Books`: the log of a store or a topic, caught up and open in DuckDB."""

import errno
import glob
import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import Any, NoReturn

import duckdb

from ledger.errors import BrokenLog, Code, Refusal, Unavailable
from ledger.home import Home
from ledger.log import catalog
from ledger.log.source import Source
from projections import columns
from projections.location import cache_folders
from projections.projector import Depth, Progress, Projector
from projections.segments import Segment, SegmentCache

# Each may use those before it.
VIEWS = (
    "events",
    "refusals",
    "policy_tools",
    "ticket_issues",
    "ticket_transitions",
    "tickets",
    "hold_endings",
    "hold_movements",
    "holds",
    "effect_issues",
    "effect_transitions",
    "effects",
    "promotions",
    "promoted_tickets",
    "exposed_tickets",
    "net_effects",
    "reconciliations",
    "breaks",
    "job_runs",
)

FETCH_ROWS = 2_048
_FOLLOW_SECONDS = 1
_NARROWED = ("effect_", "hold_", "release_", "speculation_ticket")


def sql_text(name: str) -> str:
    return files("projections").joinpath(f"sql/{name}.sql").read_text(encoding="utf-8")


class Books:
    """`position` is the last event that the views show. `fault` is set if the log breaks off."""

    def __init__(self, projector: Projector, scratch: Path, as_of: datetime | None) -> None:
        self.fault: BrokenLog | None = projector.fault
        self.files = [
            str(segment.file(name)) for segment in projector.run for name in segment.event_types
        ]
        self.database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "temp_directory": str(scratch / "spill"),
            }
        )
        self.database.execute(
            "SET TimeZone = 'UTC'; SET enable_progress_bar = false; "
            "SET parquet_metadata_cache = true"
        )
        self.show_up_to(projector.position)
        self._create_views(projector.run)
        self.end = self._cut(None) if self.fault else projector.position
        self.position = self.end if as_of is None else self._cut(as_of)
        self.show_up_to(self.position)

    def close(self) -> None:
        self.database.interrupt()  # Or a query that Ctrl-C abandoned would run to its end.
        self.database.close()

    def show_up_to(self, position: int) -> None:
        self.database.execute(f"SET VARIABLE last_position = {position:d}")

    def rows(self, name: str, **parameters: object) -> Iterator[dict[str, Any]]:
        """The answer to one of our own SQL files."""
        answer = self.database.execute(sql_text(name), parameters)
        names = [column[0] for column in answer.description]
        while batch := answer.fetchmany(FETCH_ROWS):
            yield from (dict(zip(names, row, strict=True)) for row in batch)

    def narrow_to(self, tickets: str) -> None:
        """From here on, show only the holds and effects of the tickets in that table, and undos.

        DuckDB cannot push such a filter through their joins, so it is applied to the events.
        """
        statements = []
        for name in catalog.names():
            fields, table = columns.sql_types(name), columns.table_name(name)
            key = next((field for field in ("ticket", "hold", "effect") if field in fields), None)
            if key is None or not table.startswith(_NARROWED):
                continue
            kept = f"{key} IN (FROM {tickets})"
            if key == "effect":
                kept = (
                    f"split_part(effect, '/', 2) IN (FROM {tickets}) OR contains(effect, '/undo/')"
                )
            statements += [
                f"CREATE TEMP TABLE narrowed_{table} AS FROM log.{table} WHERE {kept}",
                f"CREATE OR REPLACE VIEW log.{table} AS FROM narrowed_{table}",
            ]
        self.database.execute(";".join(statements))

    def require_known(
        self,
        run: str | None = None,
        tool: str | None = None,
        violation: str | None = None,
        promotion: str | None = None,
    ) -> None:
        names = {"run": run, "tool": tool, "violation": violation, "promotion": promotion}
        for unknown in self.rows("known_names", **names):
            if unknown["name"] is not None:
                raise Refusal(Code.NOT_FOUND, f"there is no {unknown['kind']} {unknown['name']}")

    def _cut(self, as_of: datetime | None) -> int:
        return int(next(self.rows("as_of", time=as_of))["position"])

    def _create_views(self, run: list[Segment]) -> None:
        statements = ["CREATE SCHEMA log"]
        headers: list[str] = []
        for name in catalog.names():
            table = f"log.{columns.table_name(name)}"
            paths = [file_literal(s.file(name)) for s in run if name in s.event_types]
            if paths:
                rows = (
                    f"FROM read_parquet([{', '.join(paths)}], hive_partitioning = false) "
                    "WHERE position <= getvariable('last_position')"
                )
            else:
                nulls = (f'NULL::{t} AS "{c}"' for c, t in columns.sql_types(name).items())
                rows = f"SELECT {', '.join(nulls)} WHERE false"
            statements.append(f"CREATE VIEW {table} AS {rows}")
            if paths or not headers:
                headers.append(
                    f"SELECT position, '{name}' AS type, \"at\", actor, command, is_main, "
                    f"ends_command, imported FROM {table}"
                )
        statements.append(f"CREATE VIEW log.headers AS {' UNION ALL '.join(headers)}")
        statements += (f"CREATE VIEW {view} AS {sql_text(f'views/{view}')}" for view in VIEWS)
        self.database.execute("\n;".join(statements))


@contextmanager
def open_books(
    source: Source,
    home: Home | None,
    *,
    as_of: datetime | None = None,
    depth: Depth = "new",
    progress: Progress = lambda done, total: None,
) -> Iterator[Books]:
    """`home` is the source's, or None for a topic. Only `verify` survives a broken log."""
    with _projected(source, home, depth, progress) as (projector, scratch):
        try:
            with closing(Books(projector, scratch, as_of)) as books:
                yield books
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # What DuckDB makes of Ctrl-C.
                raise KeyboardInterrupt from None
            raise
        except duckdb.Error as error:
            raise Unavailable(
                f"cannot read the projections ({error}): `specledger rebuild` makes them afresh"
            ) from error


def project(source: Source, home: Home | None, depth: Depth, progress: Progress) -> int:
    """Bring the cache up to date, and return the position that it has reached."""
    with _projected(source, home, depth, progress) as (projector, _):
        return projector.position


def follow(source: Source, home: Home | None) -> NoReturn:
    seen = fault = None
    while True:
        try:
            if (end := source.end()) != seen:
                project(source, home, "new", lambda done, total: None)
            seen, fault = end, None
        except Unavailable as error:
            if str(error) != fault:
                logging.getLogger("specledger").warning("%s. Trying again until it works.", error)
            fault = str(error)
        time.sleep(_FOLLOW_SECONDS)


@contextmanager
def _projected(
    source: Source, home: Home | None, depth: Depth, progress: Progress
) -> Iterator[tuple[Projector, Path]]:
    with ExitStack() as resources:
        try:
            scratch = Path(resources.enter_context(tempfile.TemporaryDirectory("-specledger")))
            for folder in cache_folders(source.name, home, scratch):
                cache = resources.enter_context(closing(SegmentCache(folder)))
                projector = Projector(source, cache, progress)
                try:
                    projector.catch_up(depth)
                    break
                except OSError as error:
                    # A full disk is just when people need to read the ledger.
                    if error.errno not in (errno.ENOSPC, errno.EDQUOT) or scratch in folder.parents:
                        raise
        except OSError as error:
            raise Unavailable(f"cannot write the projections: {error}") from error
        if projector.fault is not None and depth != "verify":
            raise projector.fault
        yield projector, scratch


def file_literal(path: Path) -> str:
    return "'" + glob.escape(str(path)).replace("'", "''") + "'"
