"""Finding a statement's cells, as text, however its file is laid out."""

import codecs
import csv
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec

from ledger.errors import BadInput
from ledger.inputs.jsonl import LINE_BYTES_MAX, parse_json
from ledger.model.parsing import Invalid
from reconciliation.statements.mapping import StatementMapping

# A line number, and then the cells of FIELDS.
Row: TypeAlias = list[int | str]

FIELDS = ("id", "state", "amount", "unit", "time")
# Where a field has several columns. Two amounts in one row must not read as one number.
JOINERS = {"id": " ", "state": " ", "amount": " / ", "unit": " ", "time": " "}
TITLE_ROWS_MAX = 100

_SEPARATORS = ",;\t|"
_SPACING = re.compile(r"[\s_\ufeff\u200b]+")


class Layout(NamedTuple):
    separator: str
    title_rows: int
    header: list[str]


def plain_name(header: str) -> str:
    return _SPACING.sub("", header).casefold()


def wanted_headers(mapping: StatementMapping) -> dict[str, list[str]]:
    wanted = {}
    for field in FIELDS:
        named = getattr(mapping.columns, field)
        has_constant = getattr(mapping, field, None) is not None
        is_unused = has_constant and (field == "state" or named == field)
        wanted[field] = [] if is_unused else [named] if isinstance(named, str) else named
    return wanted


def find_columns(header: Sequence[str], mapping: StatementMapping) -> dict[str, list[int]]:
    names = list(map(plain_name, header))
    columns: dict[str, list[int]] = {field: [] for field in FIELDS}
    for field, headers in wanted_headers(mapping).items():
        for wanted in headers:
            match names.count(plain_name(wanted)):
                case 1:
                    columns[field].append(names.index(plain_name(wanted)))
                case 0:
                    listed = ", ".join(header)[:300]
                    raise BadInput(f"no column {wanted!r} among: {listed}. Set `columns.{field}`.")
                case _:
                    raise BadInput(f"two columns are named {wanted!r}: rename or delete one")
    if not columns["unit"] and "unit" in names:
        columns["unit"] = [names.index("unit")]  # What a row says beats the mapping's constant.
    return columns


def find_layout(path: Path, mapping: StatementMapping) -> Layout:
    """The header is the first row, under any separator, that has the most of the wanted names."""
    wanted = {plain_name(name) for names in wanted_headers(mapping).values() for name in names}
    best: tuple[tuple[int, int, int], Layout] | None = None
    for separator in _SEPARATORS:
        with closing(_records(path, mapping, separator, strict=False)) as records:
            for index, (_, cells) in enumerate(islice(records, TITLE_ROWS_MAX)):
                matches = len(wanted & set(map(plain_name, cells)))
                rank = matches, -index if matches else 0, len(cells)
                if cells and (best is None or rank > best[0]):
                    best = rank, Layout(separator, index, cells)
    if best is None:
        raise BadInput("it is empty, without even a header")
    if best[0][0] == 0:
        names = ", ".join(name for names in wanted_headers(mapping).values() for name in names)
        raise BadInput(
            f"none of its first {TITLE_ROWS_MAX} rows is a header with {names}. "
            "The download may have failed, or be empty. Set `columns` if they have other names."
        )
    return best[1]


def csv_rows(path: Path, mapping: StatementMapping, layout: Layout) -> Iterator[Row]:
    columns, width = find_columns(layout.header, mapping), len(layout.header)
    records = _records(path, mapping, layout.separator, strict=True, lenient=layout.title_rows)
    words = {plain_name(word) for some in msgspec.structs.astuple(mapping.states) for word in some}
    for line, cells in islice(records, layout.title_rows + 1):
        if len(cells) == width and any(
            plain_name(cells[n]) in words - {""} for n in columns["state"]
        ):
            raise BadInput(
                f"line {line} looks like a row, but is above the header: move the header up"
            )
    for line, cells in records:
        if not "".join(cells).strip():
            continue
        if len(cells) != width:
            raise BadInput(
                f"line {line} has {len(cells)} cells and the header has {width}, so its columns "
                f"are not certain. Quote any {layout.separator!r} in a cell, or remove the line."
            )
        yield [line, *(_joined(f, [cells[n] for n in columns[f]]) for f in FIELDS)]


def json_rows(path: Path, mapping: StatementMapping) -> Iterator[Row]:
    wanted = {f: list(map(plain_name, names)) for f, names in wanted_headers(mapping).items()}
    wanted["unit"] = wanted["unit"] or ["unit"]
    decoder = msgspec.json.Decoder(float_hook=Decimal)
    plain_names: dict[str, str] = {}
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
            for key in record.keys() - plain_names.keys():
                plain_names[key] = plain_name(key)
            values = {plain_names[key]: value for key, value in record.items()}
            if len(values) < len(record) or not all(name in values for name in wanted["id"]):
                try:
                    find_columns(list(record), mapping)
                except BadInput as error:
                    raise BadInput(f"line {line}: {error}") from None
            try:
                texts = {f: [_text(values.get(n), mapping) for n in wanted[f]] for f in FIELDS}
            except RecursionError:
                raise BadInput(f"line {line}: a value is nested too deep") from None
            yield [line, *(_joined(field, texts[field]) for field in FIELDS)]
    # A line may leave a key out, but one that no line has is a mistake in the mapping.
    if plain_names:
        find_columns(sorted(set(plain_names.values())), mapping)


def _joined(field: str, cells: list[str]) -> str:
    if len(cells) == 1:
        return cells[0]
    return JOINERS[field].join(filter(None, map(str.strip, cells)))


def _text(value: object, mapping: StatementMapping) -> str:
    if isinstance(value, Decimal):
        return str(value).replace(".", mapping.decimal or ".")
    return "" if value is None else str(value)


def _records(
    path: Path, mapping: StatementMapping, separator: str, *, strict: bool, lenient: int = 0
) -> Generator[tuple[int, list[str]], None, None]:
    """(first line, cells). The first `lenient` rows are a title, in which quotes may be loose."""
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
