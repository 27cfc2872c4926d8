"""A DuckDB database with a table for each event type, and our views over them."""

import glob
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from importlib.resources import files
from itertools import takewhile
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from ledger.errors import Unavailable
from ledger.log import catalog
from ledger.model.ids import GUESS, GUESS_ENDING
from projections import columns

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
    "calls",
    "direct_holds",
    "proposals",
    "promotions",
    "promoted_tickets",
    "exposed_tickets",
    "net_effects",
    "reconciliations",
    "statement_files",
    "breaks",
    "break_undos",
    "doubted_effects",
    "job_runs",
    "decisions",
    "policy_changes",
    "releases",
    "violations",
    "violation_effects",
    "observations",
    "traces",
    "gates",
    "event_subjects",
    "event_texts",
    "history",
)

FETCH_ROWS = 2_048

_MACROS = (
    "CREATE MACRO in_period(p) AS p > getvariable('opening_position'); "
    f"CREATE MACRO conversation_of(run) AS regexp_replace(run, '{GUESS_ENDING}', ''); "
    # The range adds nothing to the answer, but lets DuckDB skip rows as it reads them.
    f"CREATE MACRO is_of_run(run, name) AS run BETWEEN name AND name || '{GUESS}g' "
    "AND name IN (run, conversation_of(run))"
)

# What `log.headers` says of each event beyond the common fields: the first of these that it has.
_HEADER_EXTRAS = {
    "expired_at": ("TIMESTAMPTZ", "expired_at"),
    "run": ("VARCHAR", "run"),
    "revision": ("BIGINT", "revision"),
    "principal": ("VARCHAR", "principal"),
    "tool": ("VARCHAR", "tool"),
    "subject": ("VARCHAR", "effect", "key", "ticket", "hold", "call", "subject", "subjects[-1]"),
}


def sql_text(name: str) -> str:
    return files("projections").joinpath(f"sql/{name}.sql").read_text(encoding="utf-8")


def sql_names(folder: str) -> list[str]:
    listed = files("projections").joinpath(f"sql/{folder}").iterdir()
    return sorted(file.name.removesuffix(".sql") for file in listed)


def question_of(name: str) -> str:
    """The comment with which an SQL file starts."""
    comment = takewhile(lambda line: line.startswith("-- "), sql_text(name).splitlines())
    return " ".join(line.removeprefix("-- ") for line in comment)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    return literal(glob.escape(str(path)))


def parquet_rows(paths: Iterable[Path]) -> str:
    return f"FROM read_parquet([{', '.join(map(file_literal, paths))}], hive_partitioning = false)"


class Database:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self._views: set[str] = set()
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
            "SET parquet_metadata_cache = true; SET VARIABLE opening_position = 0; " + _MACROS
        )

    def close(self) -> None:
        self.database.interrupt()  # Or a query that Ctrl-C abandoned would run to its end.
        self.database.close()

    def set_variables(self, **values: int | str) -> None:
        for name, value in values.items():
            text = literal(value) if isinstance(value, str) else f"{value:d}"
            self.database.execute(f"SET VARIABLE {name} = {text}")

    def execute(self, sql: str, parameters: object = None) -> duckdb.DuckDBPyConnection:
        self.make_views(_views_in(sql, VIEWS))
        return self.database.execute(sql, parameters)

    def make_views(self, names: Iterable[str]) -> None:
        """Each costs some milliseconds, so it waits until a statement names it."""
        for view in names:
            if view not in self._views:
                sql = sql_text(f"views/{view}")
                self.make_views(_views_in(sql, VIEWS[: VIEWS.index(view)]))
                self.database.execute(f"CREATE VIEW {view} AS {sql}")
                self._views.add(view)

    def rows(self, name: str, **parameters: object) -> Iterator[dict[str, Any]]:
        """The answer to one of our own SQL files."""
        return self.select(sql_text(name), parameters)

    def select(
        self, sql: str, parameters: Mapping[str, object] | None = None
    ) -> Iterator[dict[str, Any]]:
        answer = self.execute(sql, parameters)
        names = [column[0] for column in answer.description]
        while batch := answer.fetchmany(FETCH_ROWS):
            yield from (dict(zip(names, row, strict=True)) for row in batch)

    def create_log(self, rows: Mapping[str, str]) -> None:
        """`rows` has a query for each event type that there are any events of."""
        statements = ["CREATE SCHEMA log"]
        for name in catalog.types():
            query = rows.get(name) or _no_rows(name)
            statements.append(f"CREATE VIEW log.{columns.table_name(name)} AS {query}")
        headers = " UNION ALL ".join(map(_header, rows or catalog.types()[:1]))
        statements.append(f"CREATE VIEW log.headers AS {headers}")
        self.database.execute("\n;".join(statements))


class View(msgspec.Struct):
    view: str
    question: str
    columns: dict[str, str]


def describe_views() -> list[View]:
    """They are the same for every ledger."""
    questions = {view: question_of(f"views/{view}") for view in VIEWS}
    for name in catalog.types():
        questions[f"log.{columns.table_name(name)}"] = catalog.newest(name).definition["doc"]
    with tempfile.TemporaryDirectory() as scratch, closing(Database(Path(scratch))) as empty:
        empty.create_log({})

        def types(view: str) -> dict[str, str]:
            return {row["column_name"]: row["column_type"] for row in empty.select(f"DESC {view}")}

        return [View(view, question, types(view)) for view, question in questions.items()]


@contextmanager
def explaining_faults() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # What DuckDB makes of Ctrl-C.
            raise KeyboardInterrupt from None
        raise
    except duckdb.Error as error:
        raise Unavailable(
            f"cannot read the projections ({error}): `specledger rebuild` makes them afresh"
        ) from error


def _views_in(sql: str, views: Iterable[str]) -> list[str]:
    words = set(re.findall(r"\w+", re.sub(r"(?m)^\s*-- .*", "", sql)))
    return [view for view in views if view in words]


@cache
def _no_rows(event_type: str) -> str:
    nulls = (f'NULL::{kind} AS "{name}"' for name, kind in columns.sql_types(event_type).items())
    return f"SELECT {', '.join(nulls)} WHERE false"


def _header(event_type: str) -> str:
    fields = columns.sql_types(event_type)
    extras = (
        next((c for c in choices if c.removesuffix("[-1]") in fields), f"NULL::{kind}")
        + f" AS {name}"
        for name, (kind, *choices) in _HEADER_EXTRAS.items()
    )
    return (
        f"SELECT position, {_schema_name(event_type)} AS type, '{event_type}' AS type_name, "
        'schema_version, "at", actor, command, is_main, ends_command, imported, '
        f"{', '.join(extras)} FROM log.{columns.table_name(event_type)}"
    )


def _schema_name(event_type: str) -> str:
    """A constant where it can be, so that a filter on it skips the other types' files."""
    only, *later = catalog.names_of(event_type)
    return f"'{event_type}.v' || schema_version" if later else literal(only)
