"""Between event objects and their stored bytes."""

import msgspec

from ledger.log import catalog
from ledger.model import events
from ledger.model.events import Event


def _class_of(name: str) -> type[Event]:
    stem = name.removesuffix(".v1")
    kind: type[Event] = getattr(events, stem[0].upper() + stem[1:])
    return kind


CLASSES = {name: _class_of(name) for name in catalog.names()}
NAMES = {kind: name for name, kind in CLASSES.items()}
_SCHEMAS = {kind: catalog.schema(name) for name, kind in CLASSES.items()}


def encode(event: Event) -> bytes:
    return _SCHEMAS[type(event)].encode(event)


def decode(data: bytes, position: int) -> Event:
    name, record = catalog.decode(data, position)
    return msgspec.convert(record, CLASSES[name])
