"""Loading a statement into the table `statement`: exactly, or not at all."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import duckdb
import msgspec

from ledger.errors import BadInput
from reconciliation.sql_files import set_terms, sql
from reconciliation.statements import tables
from reconciliation.statements.amounts import amount_pattern
from reconciliation.statements.currencies import currency_digits
from reconciliation.statements.headers import find_columns, plain_name
from reconciliation.statements.mapping import StatementMapping
from reconciliation.statements.periods import Extent, Period
from reconciliation.statements.query import KEPT, rows_query

_REMEDIES = {
    "id": "it has no id or reference. Check `columns.id` and `columns.ref`, "
    "or set `skip_rows_without_id = true` if such rows are not the ledger's",
    "ambiguous": "`id_pattern` finds two different ids in {cell!r}",
    "length": "the id, reference or unit of {cell!r} is too long",
    "rounded": "a spreadsheet has rounded or reformatted the id or reference {cell!r}. "
    "Use the file as it was downloaded",
    "state": "the state {cell!r} is not known. Add it to `states`, under held, applied, "
    "released or ignored",
    "kind": "the kind {cell!r} is not known. Add it to `kinds`, or leave such rows out by `only`",
    "amount": "the amount {cell!r} cannot be read for certain as one amount in the row's unit. "
    "Set `decimal` and `scale`: 2 if 12.34 is in major units, 0 if 12.00 means 12 minor ones",
    "no_amount": "its kind is {cell!r}, but it has no amount. Check `columns.amount`",
    "unit": "the unit {cell!r} is not a currency in ISO 4217. If it is right, add it to `scales`",
    "direction": "{cell!r} is not clearly a credit or a debit. Check `directions`",
    "sign": "the money in {cell!r} goes the wrong way for its kind. Check `kinds` and `negate`",
    "undated": "it has no time, which a journal's rows need. Check `columns.time`",
    "time": "the time {cell!r} cannot be read for certain. Set `date_format` and `zone`, "
    "or check that they fit it. A zone's abbreviation must be `zone`'s own, or in `abbreviations`",
}
_FETCH_ROWS = 2_048


class Total(msgspec.Struct, frozen=True):
    kind: str
    # A currency's code or nothing, because totals go into the log, which takes no file's text.
    unit: str | None
    rows: int
    amount: int | None


class Loaded(msgspec.Struct, frozen=True):
    # Those that were kept. The totals are of all rows.
    rows: int
    totals: list[Total]
    # What the file says that it covers, without its end.
    period: Period | None
    # Of the rows that tell which days it has, fees and the like included.
    extent: Extent | None
    # It is a payout with no charge, so its rows are later than the day that it stands for.
    is_extent_late: bool
    # The mapping names what the customer paid before conversion, and this file does not say.
    lacks_original: bool


class ReadRow(msgspec.Struct):
    kind: str
    amount: int | None
    unit: str | None
    at: datetime | None
    id: str | None
    refs: list[str] | None


def load(
    database: duckdb.DuckDBPyConnection, path: Path, mapping: StatementMapping, scratch: Path
) -> Loaded:
    """A fault's message does not name the file."""
    database.execute("SET preserve_insertion_order = false")
    table = _read(database, path, mapping, scratch)
    found = database.execute(sql("statement_totals"), [list(currency_digits())]).fetchall()
    totals = [Total(*row) for row in found]
    # A payout has refunds that are days newer than its charges, which wait to be paid out.
    is_payout = mapping.payout_column is not None and (
        plain_name(mapping.payout_column) in map(plain_name, table.header)
    )
    of_charges = _extent(database, "read_as = 'charge'") if is_payout else None
    extent = of_charges or (_extent(database, '"at" IS NOT NULL') if mapping.is_journal else None)
    columns = find_columns(table.header, mapping)
    has_original = columns.present("original_amount") and columns.present("original_unit")
    database.execute("DELETE FROM statement WHERE kind IS NULL")
    for column in ("read_as", "line", "row_id", "problem"):
        database.execute(f"ALTER TABLE statement DROP COLUMN {column}")
    kept = sum(total.rows for total in totals if total.kind in KEPT)
    return Loaded(
        kept,
        totals,
        table.period,
        extent,
        is_extent_late=is_payout and of_charges is None,
        lacks_original=bool(mapping.columns.original_amount) and not has_original,
    )


def rows_as_read(
    database: duckdb.DuckDBPyConnection, path: Path, mapping: StatementMapping, scratch: Path
) -> Iterator[ReadRow]:
    """In the file's order, with fees and the like. A fault is raised before the first row."""
    _read(database, path, mapping, scratch)
    answer = database.execute(
        'SELECT read_as, amount, unit, "at", id, refs FROM statement '
        "WHERE read_as NOT IN ('ignored', 'blank') ORDER BY rowid"
    )
    batches = iter(lambda: answer.fetchmany(_FETCH_ROWS), [])
    return (ReadRow(*row) for batch in batches for row in batch)


def _read(
    database: duckdb.DuckDBPyConnection, path: Path, mapping: StatementMapping, scratch: Path
) -> tables.Table:
    _prepare(database, mapping)
    try:
        for table in tables.readings(database, path, mapping, scratch):
            if (problem := _fill(database, table, mapping)) is None:
                return table
    except (duckdb.Error, UnicodeError) as error:  # Damage can lie behind a sound Parquet footer.
        form = " as Parquet" if path.suffix.lower() in tables.PARQUET_SUFFIXES else ""
        problem = f"it cannot be read{form}: {str(error).splitlines()[0]}"
    except OSError as error:
        if error.filename != str(path):
            raise
        problem = f"it cannot be read: {error.strerror}"
    raise BadInput(problem)


def _extent(database: duckdb.DuckDBPyConnection, condition: str) -> Extent | None:
    query = f'SELECT min("at"), max("at"), count(*) FROM statement WHERE {condition}'
    extent = Extent(*database.execute(query).fetchall()[0])
    return extent if extent.rows else None


def _prepare(database: duckdb.DuckDBPyConnection, mapping: StatementMapping) -> None:
    database.execute("SET TimeZone = 'UTC'")
    has_amounts = bool(mapping.columns.amount)
    set_terms(database, amount_pattern=amount_pattern(mapping), has_amounts=has_amounts)
    database.execute(sql("parse_statement"))
    for setting, function in (("date_format", "try_strptime"), ("id_pattern", "regexp_matches")):
        try:
            if value := getattr(mapping, setting):
                database.execute(f"SELECT {function}('', ?)", [value])
        except duckdb.Error as error:
            raise BadInput(f"`{setting}` is not valid: {error}") from None


def _fill(
    database: duckdb.DuckDBPyConnection, table: tables.Table, mapping: StatementMapping
) -> str | None:
    """Fill the table, and describe its first problem."""
    try:
        database.execute(f"CREATE OR REPLACE TEMP TABLE statement AS {rows_query(table, mapping)}")
    except duckdb.InvalidInputException:
        if table.has_lines:
            raise
        return "it is not clean CSV"
    query = "SELECT min(problem), count(problem) FROM statement WHERE problem IS NOT NULL"
    [(first, count)] = database.execute(query).fetchall()
    if count:
        others = f" ({count - 1:,} more rows have problems.)" if count > 1 else ""
        line, field, cell = first.split(" ", 2)
        return f"{table.counts_by} {int(line)}: {_REMEDIES[field].format(cell=cell)}.{others}"
    if mapping.columns.row_id and (clash := database.execute(sql("shared_row_ids")).fetchone()):
        row_id, one, other = clash
        return (
            f"{table.counts_by} {other}: it differs from {table.counts_by} {one}, but has the "
            f"same row id, {row_id!r}. "
            "Set `columns.row_id` to columns that tell all rows apart."
        )
    return None
