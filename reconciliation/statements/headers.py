"""Finding the header row, and the columns that a mapping names."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from ledger.errors import BadInput
from reconciliation.statements.mapping import StatementColumns, StatementMapping

FIELDS = StatementColumns.__struct_fields__
TITLE_ROWS_MAX = 100

_SPACING = re.compile(r"[\s_\ufeff\u200b]+")
_IN_UTC = re.compile(r"([\s_]utc|\(utc\))\s*$", re.IGNORECASE)


class Columns(NamedTuple):
    """Positions in the header. An optional column that the file lacks is `None`."""

    fields: dict[str, list[int | None]]
    only: dict[int, list[str]]
    is_in_utc: bool

    def present(self, field: str) -> list[int]:
        return [index for index in self.fields[field] if index is not None]


class Header(NamedTuple):
    # Which of the candidate tables has it.
    table: int
    title_rows: int
    names: list[str]


def plain_name(header: str) -> str:
    return _SPACING.sub("", header).casefold()


def wanted_headers(mapping: StatementMapping) -> dict[str, list[str]]:
    wanted = {}
    for field in FIELDS:
        named = getattr(mapping.columns, field)
        wanted[field] = [named] if isinstance(named, str) else named
    if mapping.state is not None:
        wanted["state"] = []
    if mapping.unit is not None and not wanted["unit"]:
        wanted["unit"] = ["unit"]  # What a row says beats the mapping's constant.
    return wanted


def find_header(tables: Iterable[Iterable[list[str]]], mapping: StatementMapping) -> Header:
    """The first row, of any table, that has the most of the wanted names."""
    names = [name for some in wanted_headers(mapping).values() for name in some]
    wanted = {plain_name(each) for name in names for each in _spellings(name, mapping)}
    best: tuple[tuple[int, int, int], Header] | None = None
    for number, rows in enumerate(tables):
        for index, cells in enumerate(islice(rows, TITLE_ROWS_MAX)):
            matches = len(wanted & set(map(plain_name, cells)))
            rank = matches, -index if matches else 0, len(cells)
            if cells and (best is None or rank > best[0]):
                best = rank, Header(number, index, cells)
    if best is None:
        raise BadInput("it is empty, without even a header")
    if best[0][0] == 0:
        raise BadInput(
            f"none of its first {TITLE_ROWS_MAX} rows is a header with "
            f"{', '.join(dict.fromkeys(names))}. "
            "The download may have failed, or be empty. Set `columns` if they have other names."
        )
    return best[1]


def find_columns(header: Sequence[str], mapping: StatementMapping) -> Columns:
    names, optional = list(map(plain_name, header)), _optional(mapping)
    in_utc = set()

    def find(wanted: str) -> int | None:
        for spelling in _spellings(wanted, mapping):
            if names.count(plain_name(spelling)) > 1:
                raise BadInput(f"two columns are named {spelling!r}: rename or delete one")
            if plain_name(spelling) in names:
                index = names.index(plain_name(spelling))
                if _IN_UTC.search(spelling) or _IN_UTC.search(header[index]):
                    in_utc.add(index)
                return index
        return None

    def missing(wanted: str, setting: str) -> BadInput:
        return BadInput(f"no column {wanted!r} among: {', '.join(header)[:300]}. Set `{setting}`.")

    fields: dict[str, list[int | None]] = {}
    for field, headers in wanted_headers(mapping).items():
        fields[field] = list(map(find, headers))
        for wanted, index in zip(headers, fields[field], strict=True):
            if index is None and plain_name(wanted) not in optional:
                raise missing(wanted, f"columns.{field}")
    only = {}
    for wanted, words in mapping.only.items():
        if (index := find(wanted)) is not None:
            only[index] = [word.strip().lower() for word in words]
        elif plain_name(wanted) not in optional:
            raise missing(wanted, "only")
    return Columns(fields, only, bool(in_utc.intersection(fields["time"])))


def _spellings(wanted: str, mapping: StatementMapping) -> list[str]:
    aliases = {plain_name(name): others for name, others in mapping.aliases.items()}
    return [wanted, *aliases.get(plain_name(wanted), [])]


def _optional(mapping: StatementMapping) -> set[str]:
    """A default column is not needed where another setting does its job."""
    columns = mapping.columns
    stand_ins = {"id": columns.ref, "state": columns.kind, "unit": mapping.unit is not None}
    replaced = {name for name, other in stand_ins.items() if other}
    return replaced | set(map(plain_name, mapping.optional))
