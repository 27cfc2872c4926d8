"""Avro's single-object encoding: a marker, the schema's fingerprint, and the record."""

import json
from functools import cached_property
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader
from fastavro.schema import fingerprint, to_parsing_canonical_form

from ledger.log.avro_writer import Writer, writer_for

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
    def encode(self) -> Writer:
        """Takes a record with an attribute for each field."""
        return writer_for(self.definition, self.prefix)

    def decode(self, data: bytes) -> Any:
        """Raise ValueError unless the data is exactly one record of this schema."""
        if not data.startswith(self.prefix):
            raise ValueError("it has another schema")
        record, size = self.decode_start(data)
        if size != len(data):
            raise ValueError("it has trailing bytes")
        return record

    def decode_start(self, data: bytes) -> tuple[Any, int]:
        """The record that follows the prefix, whatever that says, and where the record ends."""
        buffer = BytesIO(data)
        buffer.seek(PREFIX_BYTES)
        return self.read(buffer), buffer.tell()

    def read(self, buffer: BytesIO) -> Any:
        try:
            return schemaless_reader(buffer, self._parsed)
        except (EOFError, IndexError, OverflowError, ValueError) as error:
            raise ValueError("it is not valid Avro") from error
