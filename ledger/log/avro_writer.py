"""Avro's binary encoding, for the types that our schemas use.

fastavro reads everything, but as a writer it walks the schema again for each record, which was
over a quarter of a command's cost. Here a schema is walked once, and records are read by attribute.
A property test holds the two to the same bytes.
"""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter, call
from typing import Any, TypeAlias

Writer: TypeAlias = Callable[[Any], bytes]


@lru_cache(maxsize=4_096)
def write_long(value: int) -> bytes:
    if not -(2**63) <= value < 2**63:
        raise OverflowError(f"{value} is not a 64-bit integer")
    rest = (value << 1) ^ (value >> 63)
    digits = []
    while rest > 0x7F:
        digits.append(rest & 0x7F | 0x80)
        rest >>= 7
    digits.append(rest)
    return bytes(digits)


def _write_bytes(value: bytes) -> bytes:
    return write_long(len(value)) + value


def _write_string(value: str) -> bytes:
    data = value.encode()
    return write_long(len(data)) + data


_PRIMITIVES: dict[str, Writer] = {
    "boolean": (b"\x00", b"\x01").__getitem__,
    "bytes": _write_bytes,
    "int": write_long,
    "long": write_long,
    "string": _write_string,
}


def writer_for(schema: Any) -> Writer:
    match schema:
        case str():
            return _PRIMITIVES[schema]
        case ["null", other]:
            write = writer_for(other)
            return lambda value: b"\x00" if value is None else b"\x02" + write(value)
        case {"type": "fixed"}:
            return bytes
        case {"type": "enum", "symbols": symbols}:
            return {symbol: write_long(index) for index, symbol in enumerate(symbols)}.__getitem__
        case {"type": "array", "items": items}:
            write = writer_for(items)
            return lambda values: (
                b"".join([write_long(len(values)), *map(write, values), b"\x00"])
                if values
                else b"\x00"
            )
        case {"type": "record", "fields": fields}:
            writers = [writer_for(field["type"]) for field in fields]
            # The spare name makes attrgetter give a tuple even for one field. map() drops it.
            values_of = attrgetter(*(field["name"] for field in fields), "__class__")
            return lambda record: b"".join(map(call, writers, values_of(record)))
    raise ValueError(f"no writer for the Avro type {schema}")
