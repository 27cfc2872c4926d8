"""A statement's cells as text, from CSV and JSON Lines, however the file is laid out."""

import codecs
import csv
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

import msgspec

from ledger.errors import BadInput
from ledger.inputs.jsonl import LINE_BYTES_MAX, parse_json
from ledger.model.parsing import Invalid
from reconciliation.statements.headers import (
    Columns,
    Header,
    find_columns,
    find_header,
    plain_name,
    wanted_headers,
)
from reconciliation.statements.mapping import StatementMapping, words_of
from reconciliation.statements.periods import Period

# A line number, and its cells.
type Row = tuple[int, list[str]]

SEPARATORS = ",;\t|"
# Starts a cell that the file has as a date, so it is in ISO 8601 whatever `date_format` says.
DATE_MARK = "\x02"

_KEYS_MAX = 1_000
_SPLIT_NUMBER = re.compile(r"[^,]*\d,\d[\d.]*\D{0,4}")


@dataclass
class TextTable:
    """What a reader gives. Its header and period are final only once the rows have been read."""

    header: list[str]
    rows: Iterable[Row] = ()
    period: Period | None = None
    has_date_cells: bool = False
    # What the number of a row counts, for messages.
    counts_by: str = "line"


def csv_header(path: Path, mapping: StatementMapping) -> Header:
    """Its `table` is the index of its separator."""
    readings = (records(path, mapping, separator, strict=False) for separator in SEPARATORS)
    return find_header(((cells for _, cells in reading) for reading in readings), mapping)


def read_csv(path: Path, mapping: StatementMapping, header: Header) -> TextTable:
    separator = SEPARATORS[header.table]
    rows = records(path, mapping, separator, strict=True, lenient=header.title_rows)
    return TextTable(header.names, rows_below(header, rows, mapping, separator))


def rows_below(
    header: Header, rows: Iterator[Row], mapping: StatementMapping, separator: str
) -> Iterator[Row]:
    columns = find_columns(header.names, mapping)
    for line, cells in islice(rows, header.title_rows + 1):
        if len(cells) == len(header.names) and _looks_like_a_row(cells, columns, mapping):
            raise BadInput(
                f"line {line} looks like a row, but is above the header: move the header up"
            )
    yield from fitted(header.names, rows, columns, separator)


def fitted(
    header: list[str], rows: Iterable[Row], columns: Columns, separator: str
) -> Iterator[Row]:
    """The rows at the header's width. If all do, they may differ by a trailing separator."""
    width, amounts = len(header), columns.present("amount")
    named = max((n for n, name in enumerate(header, 1) if name.strip()), default=0)
    first: Row | None = None
    # A bare comma in every row's amount would pass for a trailing comma, or an unnamed column.
    may_all_be_split = separator == ","

    def uncertain(line: int, cells: list[str]) -> BadInput:
        return BadInput(
            f"line {line} has {len(cells)} cells and the header has {named}, so its columns "
            f"are not certain. Quote any {separator!r} in a cell, or leave the line out by `only`."
        )

    for line, cells in rows:
        if not "".join(cells).strip():
            continue
        if len(cells) != width and (index := _filter_failed(cells, columns, width)) is not None:
            # Only to be counted: nothing in it is certain.
            yield line, ["\ufffd" if n == index else "" for n in range(width)]
            continue
        first = first or (line, cells)
        if len(cells) != len(first[1]):
            raise uncertain(*(first if len(cells) == named else (line, cells)))
        has_unnamed = bool("".join(cells[named:]).strip())
        if len(cells) != width and (has_unnamed or not named <= len(cells) <= width + 1):
            raise uncertain(line, cells)
        may_all_be_split = (
            may_all_be_split
            and (has_unnamed or len(cells) > width)
            and any(_SPLIT_NUMBER.fullmatch(",".join(cells[n : n + 2])) for n in amounts)
        )
        yield line, cells[:width] + [""] * (width - len(cells))
    if first and may_all_be_split:
        raise uncertain(*first)


def read_json(path: Path, mapping: StatementMapping) -> TextTable:
    table = TextTable([])
    table.rows = _json_rows(path, mapping, table.header)
    return table


def records(
    path: Path, mapping: StatementMapping, separator: str, *, strict: bool, lenient: int = 0
) -> Generator[Row]:
    """The first `lenient` rows are a title, in which quotes may be loose."""
    is_utf8 = codecs.lookup(mapping.encoding).name == "utf-8"
    with path.open(encoding="utf-8-sig" if is_utf8 else mapping.encoding, newline="") as file:
        line = 1
        try:
            for is_strict, count in ((False, lenient), (strict, None)):
                reader = csv.reader(
                    file, delimiter=separator, skipinitialspace=True, strict=is_strict
                )
                first = line
                for cells in islice(reader, count):
                    yield line, cells
                    line = first + reader.line_num
        except UnicodeError:
            raise BadInput(
                f"it is not {mapping.encoding} text, at or after line {line}. "
                'Set `encoding`, such as "cp1252" or "utf-16", or save it as UTF-8 CSV.'
            ) from None
        except csv.Error as error:
            if strict:
                raise BadInput(
                    f"line {line} is not valid CSV ({error}): check its quotes"
                ) from None


def _looks_like_a_row(cells: list[str], columns: Columns, mapping: StatementMapping) -> bool:
    return any(
        cells[index].strip().lower() in filter(None, words)
        for field, table in (("state", mapping.states), ("kind", mapping.kinds))
        for index in columns.present(field)
        for words in words_of(table).values()
    )


def _filter_failed(cells: list[str], columns: Columns, width: int) -> int | None:
    """A column of the filter that leaves this row out, wherever its cell has shifted to."""
    shift = len(cells) - width
    for index, words in columns.only.items():
        near = cells[max(0, index + min(shift, 0)) : index + max(shift, 0) + 1]
        patterns = [re.sub(r"[?\[]", r"[\g<0>]", word) for word in words]
        if not any(fnmatchcase(cell.strip().lower(), each) for cell in near for each in patterns):
            return index
    return None


def _json_rows(path: Path, mapping: StatementMapping, header: list[str]) -> Iterator[Row]:
    """Adds each key to `header` as it is met, so earlier rows may be shorter."""
    decoder = msgspec.json.Decoder(float_hook=Decimal)
    positions: dict[str, int] = {}
    with path.open("rb") as file:
        for line, data in enumerate(iter(lambda: file.readline(LINE_BYTES_MAX), b""), 1):
            if not (data := data.removeprefix(codecs.BOM_UTF8).strip()):
                continue
            try:
                record = parse_json(data, decoder)
            except Invalid as fault:
                raise BadInput(f"line {line}: {fault}") from None
            if not isinstance(record, dict):
                raise BadInput(f"line {line}: each line is one JSON object")
            for key in sorted(record.keys() - positions.keys()):
                if len(positions) == _KEYS_MAX:
                    raise BadInput(f"line {line}: the file has over {_KEYS_MAX:,} different keys")
                if plain_name(key) not in header:
                    header.append(plain_name(key))
                positions[key] = header.index(plain_name(key))
            try:
                texts = {positions[key]: _text(value, mapping) for key, value in record.items()}
            except RecursionError:
                raise BadInput(f"line {line}: a value is nested too deep") from None
            if len(texts) < len(record):
                _check_repeated_keys(line, list(record), mapping)
            yield line, [texts.get(n, "") for n in range(len(header))]
    if not header:  # An empty list is sound, and has no keys to check.
        wanted = [name for names in wanted_headers(mapping).values() for name in names]
        header.extend(dict.fromkeys(map(plain_name, [*wanted, *mapping.only])))


def _check_repeated_keys(line: int, keys: list[str], mapping: StatementMapping) -> None:
    try:
        find_columns(keys, mapping)
    except BadInput as error:
        raise BadInput(f"line {line}: {error}") from None


def _text(value: object, mapping: StatementMapping) -> str:
    if isinstance(value, Decimal):
        return str(value).replace(".", mapping.decimal or ".")
    return "" if value is None else str(value)
