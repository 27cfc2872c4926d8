"""Turning events into Parquet files, one for each type, with no Python object for each field."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from itertools import zip_longest

import fastavro
import polars as pl

from ledger.errors import BrokenLog
from ledger.log import catalog
from ledger.log.avro import PREFIX_BYTES
from ledger.log.avro_writer import write_long
from projections import columns
from projections.cache.index_writer import index_of
from projections.cache.segment import INDEX_FILE, Segment, table_file

type Frames = dict[str, pl.DataFrame]  # By event type.

_SYNC_MARKER = b"specledger-block"
_PREFIX_FIELD = {
    "name": "_prefix",
    "type": {"type": "fixed", "name": "_Prefix", "size": PREFIX_BYTES},
}
_THREADS = 4  # polars reads and writes without the GIL.
_NO_EVENTS = pl.DataFrame()
_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


def frames_of(first_position: int, events: Sequence[bytes]) -> Frames:
    def decode(name: str, positions: list[int]) -> pl.DataFrame:
        return _decode(name, [events[at - first_position] for at in positions], positions)

    by_prefix: defaultdict[bytes, list[int]] = defaultdict(list)
    for position, data in enumerate(events, first_position):
        by_prefix[data[:PREFIX_BYTES]].append(position)
    try:
        names = [catalog.name_of(prefix, positions[0]) for prefix, positions in by_prefix.items()]
        with ThreadPoolExecutor(_THREADS) as pool:
            decoded = dict(zip(names, pool.map(decode, names, by_prefix.values()), strict=True))
    except BrokenLog:
        for position, data in enumerate(events, first_position):
            catalog.decode(data, position)  # Slow, but it names the first bad event.
        raise
    frames: Frames = {}
    for name, frame in decoded.items():
        earlier = frames.get(event_type := catalog.type_of(name))
        frames[event_type] = frame if earlier is None else earlier.vstack(frame).sort("position")
    return frames


def read_frames(segment: Segment) -> Frames:
    """Raises ValueError for a file that fits its checksums, and yet is not Parquet."""
    try:
        return {n: pl.read_parquet(segment.read(table_file(n))) for n in segment.event_types}
    except _POLARS_ERRORS as error:
        raise ValueError(str(error)) from error


def joined(parts: Sequence[Frames]) -> Frames:
    names = {name for part in parts for name in part}
    return {name: pl.concat(part[name] for part in parts if name in part) for name in names}


def files_of(after: int, frames: Frames) -> dict[str, bytes]:
    """A segment's tables and its index, by file name."""
    with ThreadPoolExecutor(_THREADS) as pool:
        tables = zip(map(table_file, frames), pool.map(_encode, frames.values()), strict=True)
        return {INDEX_FILE: index_of(frames, after), **dict(tables)}


def first_difference(ours: Frames, theirs: Frames) -> int | None:
    """The first position at which they disagree. `ours` are known to be well formed."""
    positions = []
    for name in ours.keys() | theirs.keys():
        mine, other = ours.get(name, _NO_EVENTS), theirs.get(name, _NO_EVENTS)
        if mine.schema == other.schema and mine.equals(other):
            continue
        for pair in zip_longest(mine.iter_rows(named=True), other.iter_rows(named=True)):
            if pair[0] != pair[1]:
                claimed = (row.get("position") for row in pair if row)
                positions += [position for position in claimed if isinstance(position, int)]
                break
    return min(positions, default=None)


def _decode(name: str, rows: list[bytes], positions: list[int]) -> pl.DataFrame:
    newest = catalog.newest(event_type := catalog.type_of(name))
    unreadable = BrokenLog(positions[0], f"an event of type {name} cannot be read")
    try:
        rows = catalog.schema(name).upgraded(rows, newest)
    except ValueError as error:
        raise unreadable from error
    # As a record's first field, the prefix need not be cut from each row.
    # polars cannot parse a schema that has a default other than null.
    schema = {"type": "record", "name": "Event", "fields": [_PREFIX_FIELD, *newest.layout]}
    fastavro.writer(header := BytesIO(), schema, [], sync_marker=_SYNC_MARKER)
    # A stray byte silently shifts the next row, so every row gets one after it, and is checked.
    rows = [*rows, rows[0]]
    counts = write_long(len(rows)), write_long(sum(map(len, rows)))
    container = BytesIO(b"".join([header.getvalue(), *counts, *rows, _SYNC_MARKER]))
    try:
        frame = pl.read_avro(container)
    except _POLARS_ERRORS as error:
        raise unreadable from error
    if frame["position"].to_list() != [*positions, positions[0]]:
        raise unreadable
    frame = frame.head(-1).with_columns(schema_version=pl.lit(catalog.version_of(name), pl.Int64))
    return frame.select(_column(*pair) for pair in columns.sql_types(event_type).items())


def _column(name: str, sql_type: str) -> pl.Expr:
    if name == "is_main":
        return (pl.col("content_hash").bin.size() > 0).alias(name)
    if sql_type == "TIMESTAMPTZ":
        return pl.col(name).cast(pl.Datetime("us", "UTC"))
    return pl.col(name).cast(pl.String) if sql_type == "VARCHAR" else pl.col(name)


def _encode(frame: pl.DataFrame) -> bytes:
    content = BytesIO()
    frame.write_parquet(content, compression="lz4")
    return content.getvalue()
