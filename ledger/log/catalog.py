"""The schemas that this release ships.

An event's type, such as `holdTicket`, has one schema for each of its versions, such as
`holdTicket.v1`. Every event is read as the newest version.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from ledger.errors import BrokenLog, NewerSchema
from ledger.log.avro import PREFIX_BYTES, Schema

FORMAT = 1
_COMMON_FIELD_COUNT = 8


class Decoded(NamedTuple):
    event_type: str
    record: dict[str, Any]


@cache
def names() -> tuple[str, ...]:
    """Every schema's name. The versions of one type are together, oldest first."""
    listed = (file.name for file in files("ledger.schemas").iterdir())
    found = (name.removesuffix(".avsc") for name in listed if name.endswith(".avsc"))
    return tuple(sorted(found, key=lambda name: (type_of(name), version_of(name))))


def type_of(name: str) -> str:
    return name.partition(".")[0]


def version_of(name: str) -> int:
    return int(name.partition(".v")[2])


@cache
def types() -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(type_of, names())))


@cache
def names_of(event_type: str) -> tuple[str, ...]:
    return tuple(name for name in names() if type_of(name) == event_type)


@cache
def schema(name: str) -> Schema:
    return Schema(files("ledger.schemas").joinpath(f"{name}.avsc").read_text(encoding="utf-8"))


@cache
def newest(event_type: str) -> Schema:
    return schema(names_of(event_type)[-1])


@cache
def header() -> Schema:
    """The fields with which every event starts."""
    fields = newest("ledgerOpened").definition["fields"][:_COMMON_FIELD_COUNT]
    return Schema(json.dumps({"type": "record", "name": "Header", "fields": fields}))


@cache
def _names_by_prefix() -> dict[bytes, str]:
    return {schema(name).prefix: name for name in names()}


def name_of(data: bytes, position: int) -> str:
    """The name of the schema that wrote this event."""
    name = _names_by_prefix().get(data[:PREFIX_BYTES])
    if name is None:
        raise BrokenLog(
            position,
            f"event {position} has an unknown schema ({data[2:PREFIX_BYTES].hex()}): "
            "it is damaged, or a newer specledger wrote it and this one needs an upgrade",
        )
    return name


def type_at(data: bytes, position: int) -> str:
    """The event's type, for a reader that decodes few events and must still pass none unknown."""
    event_type = type_of(name_of(data, position))
    if event_type == "schemaPublished":
        decode(data, position)
    return event_type


def decode(data: bytes, position: int) -> Decoded:
    """The event, as the newest version of its type."""
    name = name_of(data, position)
    event_type = type_of(name)
    record = _record(name, data, position, newest(event_type))
    if event_type == "schemaPublished":
        require_known(record["name"], position)
    return Decoded(event_type, record)


def decode_as_written(data: bytes, position: int) -> tuple[str, dict[str, Any]]:
    """The schema's name, and just the fields that the event's bytes hold."""
    name = name_of(data, position)
    return name, _record(name, data, position, schema(name))


def require_known(name: str, position: int) -> None:
    """A log publishes each schema before it uses it, so a reader can say what it lacks."""
    if name not in names():
        raise NewerSchema(
            position,
            f"by event {position} the log has the schema {name}, which a newer specledger wrote: "
            "this one needs an upgrade to read on",
        )


def _record(name: str, data: bytes, position: int, reader: Schema) -> dict[str, Any]:
    try:
        record: dict[str, Any] = schema(name).decode(data, reader)
    except ValueError as error:
        raise BrokenLog(position, f"event {position} cannot be read as {name}: {error}") from None
    if record["position"] != position:
        raise BrokenLog(position, f"event {position} says that it is event {record['position']}")
    return record
