"""The schemas that this version ships."""

import json
from functools import cache
from importlib.resources import files

from ledger.errors import BrokenLog
from ledger.log.avro import PREFIX_BYTES, Schema

FORMAT = 1
_COMMON_FIELD_COUNT = 8


@cache
def names() -> tuple[str, ...]:
    """Every event type, such as `holdTicket.v1`."""
    listed = (file.name for file in files("ledger.schemas").iterdir())
    return tuple(sorted(name.removesuffix(".avsc") for name in listed if name.endswith(".avsc")))


@cache
def schema(name: str) -> Schema:
    return Schema(files("ledger.schemas").joinpath(f"{name}.avsc").read_text(encoding="utf-8"))


@cache
def header() -> Schema:
    """The fields with which every event starts."""
    fields = schema("ledgerOpened.v1").definition["fields"][:_COMMON_FIELD_COUNT]
    return Schema(json.dumps({"type": "record", "name": "Header", "fields": fields}))


@cache
def _names_by_prefix() -> dict[bytes, str]:
    return {schema(name).prefix: name for name in names()}


def name_of(data: bytes, position: int) -> str:
    name = _names_by_prefix().get(data[:PREFIX_BYTES])
    if name is None:
        raise BrokenLog(
            position,
            f"event {position} has an unknown schema ({data[2:PREFIX_BYTES].hex()}): "
            "it is damaged, or a newer specledger wrote it and this one needs an upgrade",
        )
    return name


def decode(data: bytes, position: int) -> tuple[str, object]:
    """An event's type and its record."""
    name = name_of(data, position)
    try:
        record = schema(name).decode(data)
    except ValueError as error:
        raise BrokenLog(position, f"event {position} cannot be read as {name}: {error}") from None
    if record["position"] != position:
        raise BrokenLog(position, f"event {position} says that it is event {record['position']}")
    return name, record
