"""Making a segment's index from its frames."""

from array import array
from collections.abc import Iterator, Mapping
from itertools import repeat
from zlib import crc32

import polars as pl

from ledger.model.ids import GUESS_ENDING
from projections.cache.index import KEY_SHIFT, OF_RUN, PLACE_BITS, SUBJECT_FIELDS, Role


def index_of(frames: Mapping[str, pl.DataFrame], after: int) -> bytes:
    parts = []
    for number, event_type in enumerate(sorted(frames)):
        for role, mentions in _mentions(event_type, frames[event_type]):
            names = mentions["name"].cast(pl.Binary).to_list()
            codes = pl.Series(list(map(crc32, names, repeat(int(role)))), dtype=pl.UInt64)
            places = (mentions["position"] + ((number << PLACE_BITS) - after)).cast(pl.UInt64)
            parts.append(codes * (1 << KEY_SHIFT) + places)
    return array("Q", pl.concat(parts).sort().to_list()).tobytes()


def _mentions(event_type: str, frame: pl.DataFrame) -> Iterator[tuple[Role, pl.DataFrame]]:
    def of(name: pl.Expr) -> pl.DataFrame:
        pairs = frame.select("position", name=name)
        while isinstance(pairs.schema["name"], pl.List):
            pairs = pairs.explode("name")
        return pairs.drop_nulls()

    is_main = pl.col("is_main") | ("expired_at" in frame)
    yield Role.MAIN, of(pl.when(is_main).then("command"))
    yield Role.CONSEQUENCE, of(pl.when(~is_main).then("command"))
    for field in SUBJECT_FIELDS:
        if field in frame:
            yield Role.SUBJECT, of(pl.col(field))
    if "revision" in frame:
        yield Role.REVISION, of(pl.concat_str("run", "revision", separator="\n"))
    if "run" in frame and (event_type in OF_RUN or "revision" not in frame):
        run = pl.col("run")
        yield Role.RUN, of(run)
        conversation = run.str.replace(GUESS_ENDING, "")
        yield Role.RUN, of(pl.when(conversation != run).then(conversation))
    if "trace_id" in frame:
        yield Role.TRACE, of(pl.col("trace_id"))
    if "ref" in frame:
        yield Role.REF, of(pl.col("ref"))
    if "verifier_key" in frame:
        yield Role.KEY, of(pl.lit(""))
    if event_type == "speculationPolicy":
        yield Role.POLICY, of(pl.col("generation").cast(pl.String))
        yield Role.SUBJECT, of(pl.col("tools").list.eval(pl.element().struct.field("reinstate")))
