"""A few events of a long log, found by name, with the usual views over just those."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from projections import columns
from projections.database import Database, parquet_rows
from projections.index import SUBJECT_FIELDS, Key, Role, look_up
from projections.segments import Segment

# An event's columns, and its `type`.
Row: TypeAlias = dict[str, Any]


class Excerpt(Database):
    def __init__(self, run: Sequence[Segment], last_position: int, scratch: Path) -> None:
        super().__init__(scratch)
        self._run = run
        self._last_position = last_position
        self._loaded: dict[int, Row] = {}

    def find(self, keys: Collection[Key]) -> list[Row]:
        """The events that have any of these keys, in order."""
        positions = set()
        new: defaultdict[str, defaultdict[Path, set[int]]] = defaultdict(lambda: defaultdict(set))
        for segment, event_type, position in look_up(self._run, keys) if keys else ():
            if position <= self._last_position:
                positions.add(position)
                if position not in self._loaded:
                    new[event_type][segment.file(event_type)].add(position)
        for event_type, by_file in new.items():
            self._load(event_type, by_file)
        wanted = set(keys)
        found = (self._loaded[position] for position in sorted(positions & self._loaded.keys()))
        return [row for row in found if not wanted.isdisjoint(keys_of(row))]

    def show_only(self, rows: Collection[Row]) -> None:
        """Make the views. Call it once, when all has been found."""
        positions = defaultdict(list)
        for row in rows:
            positions[row["type"]].append(row["position"])
        self.create_log(
            {name: f"FROM {_table(name)} WHERE {among(kept)}" for name, kept in positions.items()}
        )

    def _load(self, event_type: str, by_file: dict[Path, set[int]]) -> None:
        table = _table(event_type)
        wanted = among(set().union(*by_file.values()))
        self.database.execute(
            f"CREATE TABLE IF NOT EXISTS {table} ({columns.definitions(event_type)})"
        )
        for row in self.select(
            f"INSERT INTO {table} {parquet_rows(by_file)} WHERE {wanted} RETURNING *"
        ):
            self._loaded[row["position"]] = {"type": event_type, **row}


def among(positions: Iterable[int]) -> str:
    """A condition that DuckDB can use to skip row groups, and that stays quick when it is long."""
    listed = sorted(positions)
    numbers = ",".join(map(str, listed))
    members = numbers if len(listed) < 100 else f"SELECT unnest('[{numbers}]'::BIGINT[])"
    return f"position BETWEEN {listed[0]} AND {listed[-1]} AND position IN ({members})"


def revision_key(row: Row) -> Key:
    return Key(Role.REVISION, f"{row['run']}\n{row['revision']}")


def subjects_of(row: Row) -> Iterator[str]:
    for value in filter(None, map(row.get, SUBJECT_FIELDS)):
        yield from [value] if isinstance(value, str) else value
    if row["type"] == "speculationPolicy.v1":
        yield from (report for tool in row["tools"] for report in tool["reinstate"])


def keys_of(row: Row) -> Iterator[Key]:
    """Whatever the index can have found it by. This tells a hit from a collision."""
    yield from (Key(role, row["command"]) for role in (Role.MAIN, Role.CONSEQUENCE))
    yield from (Key(Role.SUBJECT, name) for name in subjects_of(row))
    if "run" in row:
        yield Key(Role.RUN, row["run"])
    if "revision" in row:
        yield revision_key(row)
    if "generation" in row and "tools" in row:
        yield Key(Role.POLICY, str(row["generation"]))


def _table(event_type: str) -> str:
    return f"found_{columns.table_name(event_type)}"
