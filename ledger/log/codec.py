"""Between event objects and their stored bytes. Each type has one class, in its newest shape."""

import msgspec

from ledger.log import catalog
from ledger.log.avro_writer import Writer, writer_for
from ledger.model import events
from ledger.model.events import Event

CLASSES: dict[str, type[Event]] = {
    event_type: getattr(events, event_type[0].upper() + event_type[1:])
    for event_type in catalog.types()
}
# The schema in which each class is written.
NAMES = {kind: catalog.names_of(event_type)[-1] for event_type, kind in CLASSES.items()}


class _Writers(dict[type[Event], Writer]):
    """Each is compiled at its first use, since a short process needs few of them."""

    def __missing__(self, kind: type[Event]) -> Writer:
        schema = catalog.schema(NAMES[kind])
        unset = {
            field["name"]: field["default"]
            for field in schema.definition["fields"]
            if field["name"] not in kind.__struct_fields__
        }
        writer = self[kind] = writer_for(schema.definition, schema.prefix, unset)
        return writer


_WRITERS = _Writers()


def encode(event: Event) -> bytes:
    return _WRITERS[type(event)](event)


def decode(data: bytes, position: int) -> Event:
    event_type, record = catalog.decode(data, position)
    return msgspec.convert(record, CLASSES[event_type])
