"""Turning events into Parquet files, one for each type, with no Python object for each field."""

from collections import defaultdict
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import fastavro
import polars as pl

from ledger.errors import BrokenLog
from ledger.log import catalog
from ledger.log.avro import PREFIX_BYTES
from ledger.log.avro_writer import write_long
from projections import columns

_SYNC_MARKER = b"specledger-block"


def write_events(folder: Path, first_position: int, events: Sequence[bytes]) -> None:
    positions_by_prefix: defaultdict[bytes, list[int]] = defaultdict(list)
    for position, data in enumerate(events, first_position):
        positions_by_prefix[data[:PREFIX_BYTES]].append(position)
    try:
        for prefix, positions in positions_by_prefix.items():
            name = catalog.name_of(prefix, positions[0])
            rows = [events[position - first_position][PREFIX_BYTES:] for position in positions]
            _write(_decode(name, rows, positions), folder / f"{name}.parquet")
    except BrokenLog:
        for position, data in enumerate(events, first_position):
            catalog.decode(data, position)  # Slow, but it names the first bad event.
        raise


def merge(folders: Sequence[Path], into: Path) -> None:
    for name in {file.name for folder in folders for file in folder.glob("*.parquet")}:
        parts = [folder / name for folder in folders if (folder / name).exists()]
        _write(pl.concat(pl.read_parquet(part.read_bytes()) for part in parts), into / name)


def _decode(name: str, rows: list[bytes], positions: list[int]) -> pl.DataFrame:
    # A stray byte silently shifts the next row, so every row gets one after it, and is checked.
    block = b"".join([*rows, rows[0]])
    container = BytesIO()
    fastavro.writer(container, catalog.schema(name).definition, [], sync_marker=_SYNC_MARKER)
    container.writelines([write_long(len(rows) + 1), write_long(len(block)), block, _SYNC_MARKER])
    container.seek(0)
    unreadable = BrokenLog(positions[0], f"an event of type {name} cannot be read")
    try:
        frame = pl.read_avro(container)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise unreadable from error
    if frame["position"].to_list() != [*positions, positions[0]]:
        raise unreadable
    return frame.head(-1).select(_column(*pair) for pair in columns.sql_types(name).items())


def _column(name: str, sql_type: str) -> pl.Expr:
    if name == "is_main":
        return (pl.col("content_hash").bin.size() > 0).alias(name)
    if sql_type == "TIMESTAMPTZ":
        return pl.col(name).cast(pl.Datetime("us", "UTC"))
    return pl.col(name).cast(pl.String) if sql_type == "VARCHAR" else pl.col(name)


def _write(frame: pl.DataFrame, path: Path) -> None:
    content = BytesIO()
    frame.write_parquet(content, compression="lz4")
    path.touch(mode=0o600)
    path.write_bytes(content.getbuffer())
