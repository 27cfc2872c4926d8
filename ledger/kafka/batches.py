"""Kafka's record batches: building one, and reading what was committed from several."""

import gzip
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kafka.errors import CorruptRecordError, UnsupportedCodecError
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
lazy import cramjam

# The first offset, and the size of all that follows.
_START = struct.Struct(">qi")
_MAGIC_AT, _CODEC_AT, _HEADER_BYTES = 16, 22, 61
_MAGIC = 2
_CODEC_BITS = 0b111
_XERIAL, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\0", 16


def build(values: Iterable[bytes], producer_id: int, epoch: int, sequence: int) -> bytes:
    builder = DefaultRecordBatchBuilder(_MAGIC, 0, False, producer_id, epoch, sequence, 2**31)
    now_ms = time.time_ns() // 1_000_000
    for index, value in enumerate(values):
        builder.append(index, now_ms, None, value, [])
    return bytes(builder.build())


def committed(fetched: bytes, aborts: Iterable[Any]) -> tuple[list[tuple[int, bytes]], int]:
    """Each record's offset and value, without transactions' markers and what they aborted.

    Also the offset after the last batch, or 0 if none is whole.
    """
    coming = sorted(((abort.first_offset, abort.producer_id) for abort in aborts), reverse=True)
    aborting: set[int] = set()
    records: list[tuple[int, bytes]] = []
    reached = 0
    for batch in _split(fetched):
        reached = batch.next_offset
        while coming and coming[-1][0] < reached:
            aborting.add(coming.pop()[1])
        if batch.is_control_batch:
            aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            records += [(record.offset, record.value or b"") for record in batch]
    return records, reached


def _split(fetched: bytes) -> Iterator[Any]:
    start = 0
    while start + _HEADER_BYTES <= len(fetched):
        offset, size = _START.unpack_from(fetched, start)
        data = fetched[start : (start := start + _START.size + size)]
        if start > len(fetched):  # A broker cuts its answer at any byte.
            return
        if len(data) < _HEADER_BYTES or data[_MAGIC_AT] != _MAGIC:
            raise CorruptRecordError(f"offset {offset} is not in the format of Kafka 0.11 or later")
        batch = DefaultRecordBatch(data)
        if not batch.validate_crc():
            raise CorruptRecordError(f"the batch at offset {offset} fails its checksum")
        yield DefaultRecordBatch(_uncompressed(data)) if batch.compression_type else batch


def _uncompressed(data: bytes) -> bytearray:
    """kafka-python would need a library for each codec, and one of them needs a compiler."""
    header = bytearray(data[:_HEADER_BYTES])
    if (decompress := _CODECS.get(codec := header[_CODEC_AT] & _CODEC_BITS)) is None:
        raise UnsupportedCodecError(f"the topic is compressed with an unknown codec, {codec}")
    header[_CODEC_AT] &= ~_CODEC_BITS
    return header + bytes(decompress(data[_HEADER_BYTES:]))


def _unsnappy(data: bytes) -> bytes:
    """Java's clients and the broker write sized blocks after a header. Others write one block."""
    if not data.startswith(_XERIAL):
        return bytes(cramjam.snappy.decompress_raw(data))
    blocks, start = [], _XERIAL_HEADER_BYTES
    while start < len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4], "big")
        blocks.append(bytes(cramjam.snappy.decompress_raw(data[start + 4 : end])))
        start = end
    return b"".join(blocks)


_CODECS: dict[int, Callable[[bytes], Any]] = {
    1: gzip.decompress,
    2: _unsnappy,
    3: lambda data: cramjam.lz4.decompress(data),
    4: lambda data: cramjam.zstd.decompress(data),
}
