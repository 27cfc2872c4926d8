"""PayPal's settlement report (STL) as text rows. Each line starts with its type."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from ledger.errors import BadInput
from reconciliation.statements.cells import SEPARATORS, Row, TextTable, csv_header, fitted, records
from reconciliation.statements.headers import find_columns, plain_name
from reconciliation.statements.mapping import StatementMapping
from reconciliation.statements.periods import Period, spanning, stated_period

# Columns that the reader adds.
_ADDED = ["Invoice ID or Custom Field", "Parent Transaction ID"]
_SOURCES = ("Invoice ID", "Custom Field", "PayPal Reference ID", "PayPal Reference ID Type")
# For each footer, the header of the report, file or section that it ends.
_ENDS = {"RF": "RH", "RC": "RH", "FF": "FH", "SF": "SH", "SC": "SH"}
_COUNTS = ("RC", "FF", "SC")
_TIME_FORMAT = "%Y/%m/%d %H:%M:%S %z"


def read_paypal(path: Path, mapping: StatementMapping) -> TextTable:
    header = csv_header(path, mapping)
    if _type(header.names) != "CH":
        raise BadInput("it is not a PayPal settlement report, whose header row starts with CH")
    table, separator = TextTable(header.names + _ADDED), SEPARATORS[header.table]
    columns = find_columns(table.header, mapping)
    lines = records(path, mapping, separator, strict=True, lenient=header.title_rows)
    body = fitted(header.names, _body(lines, header.names, table), columns, separator)
    table.rows = _completed(body, header.names, columns.present("amount"), mapping.decimal or ".")
    return table


def _type(cells: list[str]) -> str:
    return cells[0].strip().upper() if cells else ""


def _body(lines: Iterator[Row], header: list[str], table: TextTable) -> Iterator[Row]:
    """The SB rows, checked against the footers. Sets the table's period."""
    counts = dict.fromkeys(_ENDS.values(), 0)
    unended: dict[str, int] = {}
    periods = []
    has_header = False
    for line, cells in lines:
        match kind := _type(cells):
            case "SB":
                counts = {part: count + 1 for part, count in counts.items()}
                yield line, cells
            case "CH":
                if list(map(plain_name, cells)) != list(map(plain_name, header)):
                    raise BadInput(f"line {line}: its sections have different columns")
                has_header = True
            case "RH" | "FH" | "SH":
                counts[kind] = 0
                if kind != "SH":
                    unended.setdefault(kind, line)
                elif period := _period(line, cells):
                    periods.append(period)
            case _ if kind in _ENDS:
                unended.pop(_ENDS[kind], None)
                if kind in _COUNTS:
                    _check_count(line, cells, counts[_ENDS[kind]])
            case _ if has_header and "".join(cells).strip():
                raise BadInput(f"line {line}: {kind[:20]!r} is not a type of row in this report")
    for kind, line in unended.items():
        raise BadInput(
            f"the {kind} row on line {line} has no footer, so the report is not whole. "
            "Download it again, or join its parts in order if PayPal split it."
        )
    table.period = spanning(periods)


def _check_count(line: int, cells: list[str], count: int) -> None:
    stated = "".join(cells[1:2]).strip()
    if not stated or stated.lstrip("0") != str(count).lstrip("0"):
        raise BadInput(
            f"line {line}: the {_type(cells)} row counts {stated[:20]!r} rows, but there are "
            f"{count}. Download the report again, or join its parts in order if PayPal split it."
        )


def _period(line: int, cells: list[str]) -> Period | None:
    try:
        start, end = (datetime.strptime(cell.strip(), _TIME_FORMAT) for cell in cells[1:3])  # noqa: DTZ007
        return stated_period(start, end, None)
    except ValueError:
        raise BadInput(
            f"line {line}: the SH row has no start and end like 2026/01/06 00:00:00 -0800"
        ) from None


def _completed(
    rows: Iterator[Row], header: list[str], amounts: list[int], mark: str
) -> Iterator[Row]:
    positions = {plain_name(name): index for index, name in enumerate(header)}
    sources = [positions.get(plain_name(name)) for name in _SOURCES]
    for line, cells in rows:
        invoice, custom, parent, parent_type = (
            "" if index is None else cells[index].strip() for index in sources
        )
        row = [*cells, invoice or custom, parent if parent_type.upper() == "TXN" else ""]
        for index in amounts:
            # Hundredths in every currency, even one that has none.
            if digits := row[index].strip():
                if not digits.isdecimal():
                    raise BadInput(
                        f"line {line}: the amount {digits[:80]!r} is not plain digits, as PayPal "
                        "writes them. Use the report as it was downloaded."
                    )
                row[index] = f"{digits[:-2] or 0}{mark}{digits[-2:]:0>2}"
        yield line, row
