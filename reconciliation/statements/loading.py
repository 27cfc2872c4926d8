"""Loading a statement into the table `statement`: exactly, or not at all."""

import codecs
import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import duckdb

from ledger.errors import BadInput
from ledger.inputs.jsonl import LINE_BYTES_MAX
from projections.database import file_literal
from reconciliation.sql_files import set_variables, sql
from reconciliation.statements import cells
from reconciliation.statements.mapping import StatementMapping

_CSV_DIALECT = (
    "auto_detect = false, quote = '\"', escape = '\"', strict_mode = true, compression = 'none', "
    "hive_partitioning = false"
)
_REMEDIES = {
    "id": "it has no id. Set `skip_rows_without_id = true` if such rows are not the ledger's",
    "length": "the id or unit of {cell!r} is too long",
    "state": "the state {cell!r} is not known. Add it to `states`, under held, applied, "
    "released or ignored",
    "amount": "the amount {cell!r} cannot be read for certain as the row's unit. "
    "Set `decimal` and `scale`: 2 if 12.34 means 1234 minor units, 0 if 12.00 means 12",
    "time": "the time {cell!r} cannot be read for certain. Set `date_format` and `zone`, "
    "or check that they fit it",
}


def load(
    database: duckdb.DuckDBPyConnection, path: Path, mapping: StatementMapping, scratch: Path
) -> int:
    """Return the number of rows. A fault's message does not name the file."""
    _set_mapping(database, mapping)
    match path.suffix.lower():
        case ".parquet" | ".pq":
            problem = _load_parquet(database, path, mapping)
        case ".jsonl" | ".ndjson" | ".json":
            _view_rows(database, cells.json_rows(path, mapping), scratch)
            problem = _parse(database, mapping)
        case ".xlsx" | ".xls" | ".ods" | ".zip" | ".gz" | ".pdf":
            raise BadInput(
                "a statement is CSV, JSON Lines or Parquet: unpack it, or save it as CSV"
            )
        case _:
            problem = _load_csv(database, path, mapping, scratch)
    if problem is not None:
        raise BadInput(problem)
    return int(database.execute("SELECT count(*) FROM statement").fetchall()[0][0])


def _load_csv(
    database: duckdb.DuckDBPyConnection, path: Path, mapping: StatementMapping, scratch: Path
) -> str | None:
    layout = cells.find_layout(path, mapping)
    columns = cells.find_columns(layout.header, mapping)
    # DuckDB reads a clean file by itself. Whatever it doubts is read again, with line numbers.
    if layout.title_rows == 0 and codecs.lookup(mapping.encoding).name in ("utf-8", "utf-8-sig"):
        names = [f"c{n}" for n in range(len(layout.header))]
        table = (
            f"read_csv({file_literal(path)}, {_CSV_DIALECT}, header = true, "
            # Without a nullstr, it would let a row have extra cells as long as they are empty.
            f"nullstr = chr(1), delim = '{layout.separator}', "
            f"columns = {dict.fromkeys(names, 'VARCHAR')})"
        )
        with suppress(duckdb.InvalidInputException):
            _view(database, "NULL", {f: [names[n] for n in columns[f]] for f in columns}, table)
            if _parse(database, mapping) is None:
                return None
    _view_rows(database, cells.csv_rows(path, mapping, layout), scratch)
    return _parse(database, mapping)


def _view_rows(
    database: duckdb.DuckDBPyConnection, rows: Iterator[cells.Row], scratch: Path
) -> None:
    clean = scratch / "rows.csv"
    with clean.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
    types = {"line": "BIGINT", **dict.fromkeys(cells.FIELDS, "VARCHAR")}
    table = (
        f"read_csv({file_literal(clean)}, {_CSV_DIALECT}, header = false, delim = ',', "
        f"columns = {types}, max_line_size = {2 * LINE_BYTES_MAX})"
    )
    _view(database, "line", {field: [f'"{field}"'] for field in cells.FIELDS}, table)


def _load_parquet(
    database: duckdb.DuckDBPyConnection, path: Path, mapping: StatementMapping
) -> str | None:
    try:
        _view_parquet(database, path, mapping)
        return _parse(database, mapping)
    except (duckdb.Error, UnicodeError) as error:  # Damage can lie behind a sound footer.
        raise BadInput(f"it cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _view_parquet(
    database: duckdb.DuckDBPyConnection, path: Path, mapping: StatementMapping
) -> None:
    table = f"read_parquet({file_literal(path)}, hive_partitioning = false)"
    try:
        described = database.execute(f"DESCRIBE FROM {table}").fetchall()
    except duckdb.Error as error:
        raise BadInput(f"it is not Parquet: {str(error).splitlines()[0]}") from None

    def text(field: str, index: int) -> str:
        name, kind, *_ = described[index]
        column = '"' + name.replace('"', '""') + '"'
        if kind in ("FLOAT", "DOUBLE"):
            raise BadInput(
                f"column {name} is a float, which is not exact: use integers, decimals or text"
            )
        if kind.startswith("DECIMAL"):
            return f"replace({column}::VARCHAR, '.', '{mapping.decimal or '.'}')"
        return f"{column}::VARCHAR"

    columns = cells.find_columns([row[0] for row in described], mapping)
    texts = {field: [text(field, n) for n in columns[field]] for field in columns}
    _view(database, "row_number() OVER ()", texts, table)


def _view(
    database: duckdb.DuckDBPyConnection, line: str, columns: dict[str, list[str]], table: str
) -> None:
    selected = [f"{line}::BIGINT AS line"]
    for field, parts in columns.items():
        filled = ", ".join(f"nullif(trim({part}), '')" for part in parts)
        joined = f"concat_ws('{cells.JOINERS[field]}', {filled})"
        text = "NULL::VARCHAR" if not parts else parts[0] if len(parts) == 1 else joined
        selected.append(f'{text} AS "{field}"')
    database.execute(
        f"CREATE OR REPLACE TEMP VIEW raw AS SELECT {', '.join(selected)} FROM {table}"
    )


def _parse(database: duckdb.DuckDBPyConnection, mapping: StatementMapping) -> str | None:
    """Fill the table, and describe its first problem."""
    database.execute("SET TimeZone = ?", [mapping.zone or "UTC"])
    try:
        database.execute(sql("parse_statement"))
    finally:
        database.execute("SET TimeZone = 'UTC'")
    query = "SELECT min(problem), count(problem) FROM statement WHERE problem IS NOT NULL"
    [(first, count)] = database.execute(query).fetchall()
    if not count:
        return None
    others = f" ({count - 1:,} more rows have problems.)" if count > 1 else ""
    line, field, cell = first.split(" ", 2)
    return f"line {int(line)}: {_REMEDIES[field].format(cell=cell)}.{others}"


def _set_mapping(database: duckdb.DuckDBPyConnection, mapping: StatementMapping) -> None:
    whole, fraction = r"\d+", "()"
    if mapping.decimal is not None:
        other_mark = "," if mapping.decimal == "." else "."
        whole += rf"|[1-9]\d{{0,2}}(?:[{other_mark}'\x{{2019}}\pZ]\d{{3}})+"
        fraction = rf"(?:{re.escape(mapping.decimal)}(\d+))?"
    currency = r"\pZ*\x01?\pZ*"  # The SQL puts that character for the row's own.
    offset = "" if mapping.zone else r".*:\d\d(\.\d+)? ?([Zz]|[+-]\d\d(:?\d\d)?)$"
    date_format = mapping.date_format or "%c"
    if mapping.date_format and mapping.zone is None and "%z" not in date_format:
        raise BadInput("`date_format` has no offset, so set `zone`")
    set_variables(
        database,
        "VARCHAR",
        state=mapping.state,
        unit=mapping.unit,
        date_format=date_format,
        time_pattern=rf"^\d{{4}}-\d\d-\d\d{offset}",
        amount_pattern=rf"^{currency}([-+\x{{2212}}(]?){currency}({whole}){fraction}{currency}([-)]?){currency}$",
    )
    try:
        database.execute("SELECT try_strptime('', getvariable('date_format'))")
    except duckdb.Error as error:
        raise BadInput(f"`date_format` is not valid: {error}") from None
    words = {
        state: [word.strip().lower() for word in getattr(mapping.states, state)]
        for state in mapping.states.__struct_fields__
    }
    set_variables(database, "VARCHAR[]", **words)
    set_variables(database, "BIGINT", scale=mapping.scale)
    scales = [(unit.upper(), scale) for unit, scale in mapping.scales.items()]
    database.execute(
        "SET VARIABLE scales = map(?::VARCHAR[], ?::BIGINT[])",
        [list(dict(scales)), list(dict(scales).values())],
    )
    set_variables(
        database,
        "BOOLEAN",
        negate=mapping.negate,
        has_date_format=bool(mapping.date_format),
        skip_rows_without_id=mapping.skip_rows_without_id,
        is_unscaled=not (mapping.scale or mapping.scales),
        has_amounts=bool(mapping.columns.amount),
    )
