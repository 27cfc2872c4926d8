"""Events in a standard Avro container. Each record holds an event's own bytes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import fastavro
from fastavro.schema import to_parsing_canonical_form

from ledger.errors import BrokenLog
from ledger.log import catalog
from ledger.log.avro import PREFIX_BYTES
from ledger.log.avro_writer import write_long

_SYNC_MARKER = b"specledger-block"


def schema_for(names: Sequence[str]) -> dict[str, Any]:
    defined: dict[str, str] = {}
    union = [_defining_once(catalog.schema(name).definition, defined) for name in names]
    return {
        "type": "record",
        "name": "specledger.Entry",
        "doc": "One event of a specledger log.",
        "fields": [{"name": "type", "type": "string"}, {"name": "event", "type": union}],
    }


def write_events(
    path: Path, first_position: int, pages: Iterable[list[bytes]], used: Collection[str]
) -> None:
    """Only the schemas in `used` are listed, so a release that lacks the others can read it."""
    names = [name for name in catalog.names() if name in used] or catalog.names_of("ledgerOpened")
    starts = {name: _record_start(name, number) for number, name in enumerate(names)}
    with path.open("wb") as file:
        fastavro.writer(file, schema_for(names), [], sync_marker=_SYNC_MARKER)
        for page in filter(None, pages):
            block = b"".join(
                starts[catalog.name_of(data, position)] + data[PREFIX_BYTES:]
                for position, data in enumerate(page, first_position)
            )
            file.writelines([write_long(len(page)), write_long(len(block)), block, _SYNC_MARKER])
            first_position += len(page)


def read_events(path: Path, first_position: int) -> Iterator[tuple[str, dict[str, Any], bytes]]:
    """Each event's type, record and bytes. Raises BrokenLog where the file stops making sense."""
    position = first_position
    try:
        with path.open("rb") as file:
            blocks: Any = fastavro.block_reader(file)
            starts = _record_starts(blocks.writer_schema)
            for block in blocks:
                data, buffer = block.bytes_.getvalue(), block.bytes_
                for _ in range(block.num_records):
                    # A schema's name is short, so its length is one byte.
                    at = buffer.tell()
                    name, start = starts[data[at : at + 1 + data[at] // 2]]
                    if not data.startswith(start, at):
                        raise ValueError("a record is not of the type that it names")
                    body = buffer.seek(at + len(start))
                    schema, event_type = catalog.schema(name), catalog.type_of(name)
                    record = schema.read(buffer, catalog.newest(event_type))
                    yield event_type, record, schema.prefix + data[body : buffer.tell()]
                    position += 1
                if buffer.tell() != len(data):
                    raise ValueError("a block has trailing bytes")
    except Exception as error:  # The library raises many kinds for a damaged file.
        raise BrokenLog(
            position, f"{path.name} cannot be read from event {position} on ({error!s:.100})"
        ) from None


def _record_starts(schema: Any) -> dict[bytes, tuple[str, bytes]]:
    """Other readers go by the file's schema, so it must be the one that the hashes stand for."""
    names = [branch["name"].removeprefix("specledger.") for branch in schema["fields"][1]["type"]]
    if unknown := set(names).difference(catalog.names()):
        raise ValueError(f"{min(unknown)} is unknown: a newer specledger wrote it, so upgrade")
    if to_parsing_canonical_form(schema) != to_parsing_canonical_form(schema_for(names)):
        raise ValueError("its schema was altered")
    return {_encoded(name): (name, _record_start(name, n)) for n, name in enumerate(names)}


def _record_start(name: str, number: int) -> bytes:
    return _encoded(name) + write_long(number)


def _encoded(name: str) -> bytes:
    return write_long(len(name)) + name.encode()


def _defining_once(schema: Any, defined: dict[str, str]) -> Any:
    """Each of our schemas stands alone, but one schema may define a name only once."""
    if isinstance(schema, list):
        return [_defining_once(part, defined) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if schema["type"] in ("record", "enum", "fixed"):
        name, shape = schema["name"], to_parsing_canonical_form(schema)
        if name in defined:
            assert defined[name] == shape, f"two schemas give {name} different shapes"
            return name
        defined[name] = shape
    nested = {key: schema[key] for key in ("type", "items", "fields") if key in schema}
    return {**schema, **{key: _defining_once(part, defined) for key, part in nested.items()}}
