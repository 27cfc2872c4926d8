"""Avro's single-object encoding: a marker, the schema's fingerprint, and the record."""

import json
from functools import cached_property
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form

MARKER = b"\xc3\x01"
PREFIX_BYTES = 10


class Schema:
    def __init__(self, text: str) -> None:
        self.definition: Any = json.loads(text)
        self._parsed = parse_schema(self.definition)

    @cached_property
    def fingerprint(self) -> bytes:
        """CRC-64-AVRO, little-endian as on the wire."""
        return bytes.fromhex(fingerprint(to_parsing_canonical_form(self._parsed), "CRC-64-AVRO"))

    @cached_property
    def prefix(self) -> bytes:
        return MARKER + self.fingerprint

    @cached_property
    def layout(self) -> list[Any]:
        """The fields, with only what decides their bytes: no docs and no defaults."""
        return list(json.loads(to_parsing_canonical_form(self._parsed))["fields"])

    def decode(self, data: bytes, reader: Schema | None = None) -> Any:
        """Raise ValueError unless the data is exactly one record of this schema."""
        if not data.startswith(self.prefix):
            raise ValueError("it has another schema")
        record, size = self.decode_start(data, reader)
        if size != len(data):
            raise ValueError("it has trailing bytes")
        return record

    def decode_start(self, data: bytes, reader: Schema | None = None) -> tuple[Any, int]:
        """The record that follows the prefix, whatever that says, and where the record ends."""
        buffer = BytesIO(data)
        buffer.seek(PREFIX_BYTES)
        return self.read(buffer, reader), buffer.tell()

    def read(self, buffer: BytesIO, reader: Schema | None = None) -> Any:
        """One record. Avro's schema resolution gives it the shape of `reader`, a later version."""
        wanted = None if reader is None or reader is self else reader._as_reader
        try:
            return schemaless_reader(buffer, self._parsed, wanted)
        except (EOFError, IndexError, OverflowError, ValueError) as error:
            raise ValueError("it is not valid Avro") from error

    def upgraded(self, events: list[bytes], reader: Schema) -> list[bytes]:
        """The same events, each in the encoding of a later version but with its own prefix."""
        if reader is self or not events:
            return events

        def resolved(data: bytes) -> bytes:
            schemaless_writer(buffer := BytesIO(), reader._parsed, self.decode(data, reader))
            return self.prefix + buffer.getvalue()

        own, wanted = self.layout, reader.layout
        if wanted[: len(own)] != own:
            return list(map(resolved, events))
        # The later version only adds fields at the end, so every event gains the same bytes.
        defaults = resolved(events[0])[len(events[0]) :]
        return [data + defaults for data in events]

    @cached_property
    def _as_reader(self) -> Any:
        """Resolution matches records by name, and each version has a name of its own."""
        stem, _, version = self.definition["name"].rpartition(".v")
        earlier = [f"{stem}.v{number}" for number in range(1, int(version))]
        return parse_schema({**self.definition, "aliases": earlier})
