"""How an event type's fields, in its newest version, become a table's columns."""

import re
from functools import cache
from typing import Any

from ledger.log import catalog

_SQL_TYPES = {
    "string": "VARCHAR",
    "enum": "VARCHAR",
    "int": "INTEGER",
    "long": "BIGINT",
    "boolean": "BOOLEAN",
}
_HASHES = ("previous_hash", "content_hash")


def table_name(event_type: str) -> str:
    """`holdTicket` is `hold_ticket`."""
    return re.sub("[A-Z]", r"_\g<0>", event_type).lower()


def is_time(field: str) -> bool:
    return field == "at" or field.endswith("_at")


@cache
def sql_types(event_type: str) -> dict[str, str]:
    """The columns, in order. Hashes are left out: they do not compress, and no view needs them."""
    types = {
        field["name"]: "TIMESTAMPTZ" if is_time(field["name"]) else _sql_type(field["type"])
        for field in catalog.newest(event_type).definition["fields"]
        if field["name"] not in _HASHES
    }
    return {**types, "is_main": "BOOLEAN", "schema_version": "BIGINT"}


def definitions(event_type: str) -> str:
    return ", ".join(f'"{name}" {kind}' for name, kind in sql_types(event_type).items())


def _sql_type(avro: Any) -> str:
    if isinstance(avro, list):
        return _sql_type(avro[-1])  # Our only unions are with null.
    kind = avro if isinstance(avro, str) else avro["type"]
    if kind == "array":
        return f"{_sql_type(avro['items'])}[]"
    if kind == "record":
        fields = (f'"{field["name"]}" {_sql_type(field["type"])}' for field in avro["fields"])
        return f"STRUCT({', '.join(fields)})"
    return _SQL_TYPES[kind]
