"""A statement's file as a table of text that DuckDB can scan."""

import codecs
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import duckdb

from ledger.errors import BadInput
from ledger.inputs.jsonl import LINE_BYTES_MAX
from projections.database import file_literal, literal
from reconciliation.statements import cells
from reconciliation.statements.camt import read_camt
from reconciliation.statements.headers import FIELDS, find_columns
from reconciliation.statements.mapping import StatementMapping
from reconciliation.statements.paypal import read_paypal
from reconciliation.statements.periods import Period
from reconciliation.statements.workbook import read_workbook

PARQUET_SUFFIXES = (".parquet", ".pq")

_CSV_DIALECT = (
    "auto_detect = false, quote = '\"', escape = '\"', strict_mode = true, compression = 'none', "
    "hive_partitioning = false"
)


class Table(NamedTuple):
    header: list[str]
    # It gives `line`, and the cells as `c0`, `c1` and so on.
    query: str
    period: Period | None = None
    has_date_cells: bool = False
    counts_by: str = "line"
    has_lines: bool = True


def readings(
    database: duckdb.DuckDBPyConnection, path: Path, mapping: StatementMapping, scratch: Path
) -> Iterator[Table]:
    """DuckDB reads a clean CSV by itself. Whatever it doubts is read again, with line numbers."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".zip", ".gz", ".pdf"):
        raise BadInput(
            "a statement is CSV, .xlsx, JSON Lines or Parquet: unpack it, or save it as CSV"
        )
    if mapping.format == "camt053":
        yield _copied(read_camt(path, mapping), scratch)
    elif mapping.format == "paypal":
        yield _copied(read_paypal(path, mapping), scratch)
    elif suffix == ".xlsx":
        yield _copied(read_workbook(path, mapping), scratch)
    elif suffix in PARQUET_SUFFIXES:
        yield _parquet(database, path, mapping)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        yield _copied(cells.read_json(path, mapping), scratch)
    else:
        header = cells.csv_header(path, mapping)
        is_utf8 = codecs.lookup(mapping.encoding).name in ("utf-8", "utf-8-sig")
        # A blank last header leaves room for a row to shift unseen.
        if header.title_rows == 0 and is_utf8 and header.names[-1].strip():
            yield _clean_csv(path, header.names, cells.SEPARATORS[header.table])
        yield _copied(cells.read_csv(path, mapping, header), scratch)


def _text_columns(header: list[str]) -> dict[str, str]:
    return {f"c{n}": "VARCHAR" for n in range(len(header))}


def _clean_csv(path: Path, header: list[str], separator: str) -> Table:
    query = (
        f"SELECT NULL::BIGINT AS line, * FROM read_csv({file_literal(path)}, {_CSV_DIALECT}, "
        # Without a nullstr, it would let a row have extra cells as long as they are empty.
        f"header = true, nullstr = chr(1), delim = '{separator}', "
        f"columns = {_text_columns(header)})"
    )
    return Table(header, query, has_lines=False)


def _copied(table: cells.TextTable, scratch: Path) -> Table:
    copy, widths = scratch / "rows.csv", set()
    with copy.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        for line, row in table.rows:
            widths.add(len(row))
            writer.writerow([line, *row])
    # DuckDB cannot pad rows in parallel if a cell may have a line break.
    padding = ", null_padding = true, parallel = false" if len(widths) > 1 else ""
    query = (
        f"FROM read_csv({file_literal(copy)}, {_CSV_DIALECT}, header = false, delim = ',', "
        f"columns = { {'line': 'BIGINT'} | _text_columns(table.header) }, "
        # Left to itself, it would take a line break in the first row's cells for the file's own.
        f"new_line = '\\n', max_line_size = {2 * LINE_BYTES_MAX}{padding})"
    )
    return Table(table.header, query, table.period, table.has_date_cells, table.counts_by)


def _parquet(database: duckdb.DuckDBPyConnection, path: Path, mapping: StatementMapping) -> Table:
    file = f"read_parquet({file_literal(path)}, hive_partitioning = false)"
    try:
        described = database.execute(f"DESCRIBE FROM {file}").fetchall()
    except duckdb.Error as error:
        raise BadInput(f"it is not Parquet: {str(error).splitlines()[0]}") from None
    header = [row[0] for row in described]
    columns = find_columns(header, mapping)
    mapped = {index for field in FIELDS for index in columns.present(field)}
    selected = ["row_number() OVER () AS line"]
    for index, (name, kind, *_) in enumerate(described):
        text = '"' + name.replace('"', '""') + '"::VARCHAR'
        if kind in ("FLOAT", "DOUBLE") and index in mapped:
            raise BadInput(
                f"column {name} is a float, which is not exact: use integers, decimals or text"
            )
        if kind.startswith("DECIMAL"):
            text = f"replace({text}, '.', '{mapping.decimal or '.'}')"
        if kind.startswith(("DATE", "TIMESTAMP")):
            text = f"{literal(cells.DATE_MARK)} || {text}"
        selected.append(f"{text} AS c{index}")
    return Table(header, f"SELECT {', '.join(selected)} FROM {file}", has_date_cells=True)
