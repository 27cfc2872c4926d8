"""Confluent's wire format: a zero byte, a schema's id, and then here the whole event.

The registered schema has one more leading field, for the event's own marker and fingerprint.
So the event keeps its bytes and its hash, and our readers need no registry.
"""

import json
from typing import Any

from ledger.errors import BrokenLog
from ledger.kafka.registry import Registry
from ledger.log import catalog
from ledger.log.avro import MARKER, PREFIX_BYTES
from ledger.log.source import START
lazy from ledger.stores.stored_log import StoredLog

FRAME_BYTES = 5
_PREFIX_FIELD = {
    "name": "specledger_prefix",
    "type": {"type": "fixed", "name": "specledger.Prefix", "size": PREFIX_BYTES},
    "doc": "Avro's single-object marker and fingerprint. The event's hash covers them.",
}
# By prefix. It outlives a connection, since finding a later release's schema takes a scan.
_definitions: dict[bytes, dict[str, Any]] = {}


def unframed(value: bytes) -> bytes:
    """The event in a record of either framing. A foreign record stays as it is."""
    is_framed = value.startswith(MARKER, FRAME_BYTES) and value[0] == 0
    return value[FRAME_BYTES:] if is_framed else value


class Framer:
    def __init__(self, registry: Registry, log: StoredLog) -> None:
        self._registry, self._log = registry, log
        self._frames: dict[bytes, bytes] = {}

    def framed(self, event: bytes) -> bytes:
        if (frame := self._frames.get(prefix := event[:PREFIX_BYTES])) is None:
            schema = self._definition(prefix)
            id = self._registry.id_of(schema | {"fields": [_PREFIX_FIELD, *schema["fields"]]})
            frame = self._frames[prefix] = id.to_bytes(FRAME_BYTES, "big")
        return frame + event

    def _definition(self, prefix: bytes) -> dict[str, Any]:
        if not _definitions:
            shipped = map(catalog.schema, catalog.names())
            _definitions.update({schema.prefix: schema.definition for schema in shipped})
        if prefix not in _definitions:
            _definitions[prefix] = self._published(prefix[len(MARKER) :].hex())
        return _definitions[prefix]

    def _published(self, fingerprint: str) -> Any:
        """The relay goes on when a later release writes, so it takes that schema from the log."""
        publishing, position = catalog.newest("schemaPublished"), 0
        for page in self._log.read(START):
            for position, data in page:
                if data.startswith(publishing.prefix):
                    record = catalog.decode_as_written(data, position)[1]
                    if record["fingerprint"] == fingerprint:
                        return json.loads(record["schema"])
        raise BrokenLog(position, f"the log uses a schema that it never published: {fingerprint}")
