"""Print a ledger's events from its topic, as JSON lines, with only kafka-python and fastavro.

python examples/consume.py HOST:PORT TOPIC
"""

import hashlib
import io
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from fastavro import parse_schema, schemaless_reader
from kafka import KafkaConsumer, TopicPartition

Event = dict[str, Any]

# Every event starts with these fields.
COMMON = {
    "previous_hash": {"type": "fixed", "name": "Hash", "size": 32},
    "position": "long",
    "at": "long",
    "actor": "string",
    "command": "string",
    "ends_command": "boolean",
    "imported": "boolean",
    "content_hash": "bytes",
}


def record_of(fields: dict[str, Any]) -> Any:
    listed = [{"name": name, "type": kind} for name, kind in fields.items()]
    return parse_schema({"type": "record", "name": "Event", "fields": listed})


HEADER = record_of(COMMON)
# The one schema to know beforehand: that of the event which publishes the others.
SCHEMA_PUBLISHED = record_of(COMMON | dict.fromkeys(["name", "fingerprint", "schema"], "string"))


def decode(value: bytes, schema: Any) -> Any:
    return schemaless_reader(io.BytesIO(value[10:]), schema)


def commands(values: Iterable[bytes]) -> Iterator[list[Event]]:
    """The events of each whole command, once and in order."""
    position, head, publishing = 0, bytes(32), None
    schemas: dict[bytes, tuple[str, Any]] = {}
    pending: list[bytes] = []
    for value in values:
        if value and value[0] == 0:
            value = value[5:]  # A schema registry's frame, which is no part of the event.
        if not value or value[:2] != b"\xc3\x01":
            raise ValueError(f"a foreign record follows event {position}")
        header = decode(value, HEADER)
        if header["position"] <= position:
            continue  # A relay that was killed or frozen sent it again.
        if (header["position"], header["previous_hash"]) != (position + 1, head):
            raise ValueError(f"the chain breaks after event {position}")
        position, head = position + 1, hashlib.sha256(b"\0" + value).digest()

        if position == 2:  # It always publishes a schema.
            publishing = value[2:10]
        if value[2:10] == publishing:
            published = decode(value, SCHEMA_PUBLISHED)
            schema = parse_schema(json.loads(published["schema"]))
            schemas[bytes.fromhex(published["fingerprint"])] = published["name"], schema

        pending.append(value)
        if header["ends_command"]:
            typed = [(data, *schemas[data[2:10]]) for data in pending]
            yield [{"type": name, **decode(data, schema)} for data, name, schema in typed]
            pending = []


def main(servers: str, topic: str) -> None:
    consumer = KafkaConsumer(
        bootstrap_servers=servers.split(","),
        allow_auto_create_topics=False,
        auto_offset_reset="none",
        enable_auto_commit=False,
        isolation_level="read_committed",
    )
    with closing(consumer):
        if not consumer.partitions_for_topic(topic):
            sys.exit(f"there is no topic {topic}")
        consumer.assign([partition := TopicPartition(topic, 0)])
        consumer.seek(partition, 0)
        for events in commands(record.value for record in consumer):
            for event in events:
                print(json.dumps(event, default=bytes.hex), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
