"""Avro's binary encoding, for the types that our schemas use.

fastavro reads everything, but as a writer it walks the schema again for each record, which was
over a quarter of a command's cost. Here a schema is compiled once, the way a dataclass is, to one
expression that reads a record by attribute. A property test holds the two to the same bytes.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

type Writer = Callable[[Any], bytes]

# The two bytes for a positive number's lowest 13 bits, when more follow.
_LOW_DIGITS = [bytes((low, high)) for high in range(128, 256) for low in range(128, 256, 2)]


def write_long(value: int) -> bytes:
    if 2**13 <= value < 2**63:
        # Positions and times move on, but their high digits stay the same for long.
        return _LOW_DIGITS[value & 2**13 - 1] + _varint(value >> 13)
    if not -(2**63) <= value < 2**63:
        raise OverflowError(f"{value} is not a 64-bit integer")
    return _varint((value << 1) ^ (value >> 63))


@lru_cache(maxsize=4_096)
def _varint(number: int) -> bytes:
    if number <= 0x7F:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


_SHORT_LENGTHS = [write_long(length) for length in range(256)]


def writer_for(schema: Any, prefix: bytes = b"", constants: Mapping[str, object] = {}) -> Writer:
    """Only for schemas that we ship: their field names become code.

    `constants` are the values of fields for which the record has no attribute.
    """
    names: dict[str, object] = {"long": write_long, "short": _SHORT_LENGTHS, "join": b"".join}

    def named(value: object) -> str:
        names[name := f"_{len(names)}"] = value
        return name

    def field_of(record: str, name: str) -> str:
        is_constant = record == "value" and name in constants
        return named(constants[name]) if is_constant else f"{record}.{name}"

    def pieces(schema: Any, value: str) -> str:
        match schema:
            case "boolean":
                return rf"b'\1' if {value} else b'\0'"
            case "int" | "long":
                return f"short[n] if 0 <= (n := {value}) < 256 else long(n)"
            case "bytes":
                return f"short[n] if (n := len(data := {value})) < 256 else long(n), data"
            case "string":
                return pieces("bytes", f"{value}.encode()")
            case ["null", other]:
                return rf"b'\0' if {value} is None else join((b'\2', {pieces(other, value)}))"
            case {"type": "fixed"}:
                return value
            case {"type": "enum", "symbols": symbols}:
                return f"{named({s: write_long(i) for i, s in enumerate(symbols)})}[{value}]"
            case {"type": "array", "items": items}:
                block = f"long(len({value})), *map({named(writer_for(items))}, {value})"
                return rf"join(({block}, b'\0')) if {value} else b'\0'"
            case {"type": "record", "fields": fields}:
                return ", ".join(pieces(f["type"], field_of(value, f["name"])) for f in fields)
        raise ValueError(f"no writer for the Avro type {schema}")

    writer: Writer = eval(f"lambda value: join(({prefix!r}, {pieces(schema, 'value')}))", names)
    return writer
