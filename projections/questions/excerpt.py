"""A few events of a long log, found by name, with the usual views over just those."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

from ledger.model.ids import conversation_of
from projections import columns
from projections.cache.index import SUBJECT_FIELDS, Key, Role, look_up
from projections.cache.projector import Projector
from projections.cache.segment import Segment
from projections.database import Database, parquet_rows

# An event's columns, and its `type`.
type Row = dict[str, Any]


class Excerpt(Database):
    def __init__(self, projector: Projector, last_position: int, scratch: Path) -> None:
        super().__init__(scratch)
        self._projector = projector
        self._last_position = last_position
        self._loaded: dict[int, Row] = {}

    def find(self, keys: Collection[Key]) -> list[Row]:
        """The events that have any of these keys, in order."""
        positions = set()
        new: defaultdict[str, defaultdict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        for segment, event_type, position in look_up(self._projector, keys) if keys else ():
            if position <= self._last_position:
                positions.add(position)
                if position not in self._loaded:
                    new[event_type][segment].add(position)
        for event_type, by_segment in new.items():
            table = partial(Segment.table, event_type=event_type)
            files = [self._projector.read(segment, table) for segment in by_segment]
            self._load(event_type, files, set().union(*by_segment.values()))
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

    def _load(self, event_type: str, files: list[Path], positions: set[int]) -> None:
        table = _table(event_type)
        self.database.execute(
            f"CREATE TABLE IF NOT EXISTS {table} ({columns.definitions(event_type)})"
        )
        for row in self.select(
            f"INSERT INTO {table} {parquet_rows(files)} WHERE {among(positions)} RETURNING *"
        ):
            row["type"] = event_type
            self._loaded[row["position"]] = row


def among(positions: Iterable[int]) -> str:
    """A condition that DuckDB can use to skip row groups, and that stays quick when it is long."""
    listed = sorted(positions)
    numbers = ",".join(map(str, listed))
    members = numbers if len(listed) < 100 else f"SELECT unnest('[{numbers}]'::BIGINT[])"
    return f"position BETWEEN {listed[0]} AND {listed[-1]} AND position IN ({members})"


def revision_key(row: Row) -> Key:
    return Key(Role.REVISION, f"{row['run']}\n{row['revision']}")


def subjects_of(row: Row) -> list[str]:
    subjects: list[str] = []
    for value in filter(None, map(row.get, SUBJECT_FIELDS)):
        subjects += [value] if isinstance(value, str) else value
    if row["type"] == "speculationPolicy":
        subjects += (report for tool in row["tools"] for report in tool["reinstate"])
    return subjects


def keys_of(row: Row) -> list[tuple[Role, str]]:
    """Whatever the index can have found it by. This tells a hit from a collision."""
    keys = [(Role.MAIN, row["command"]), (Role.CONSEQUENCE, row["command"])]
    keys += zip(repeat(Role.SUBJECT), subjects_of(row))
    if row.get("ref"):
        keys.append((Role.REF, row["ref"]))
    if row.get("run"):
        keys += (Role.RUN, row["run"]), (Role.RUN, conversation_of(row["run"]))
    if "trace_id" in row:
        keys.append((Role.TRACE, row["trace_id"]))
    if "revision" in row:
        keys.append(revision_key(row))
    if "generation" in row and "tools" in row:
        keys.append((Role.POLICY, str(row["generation"])))
    return keys


def _table(event_type: str) -> str:
    return f"found_{columns.table_name(event_type)}"
