"""Between event objects and their stored bytes. Each type has one class, in its newest shape."""

from collections.abc import Callable
from typing import Any

import msgspec

from ledger.log import catalog
from ledger.log.avro_writer import Writer, writer_for
from ledger.model import events
from ledger.model.events import Event

CLASSES: dict[str, type[Event]] = {
    event_type: getattr(events, event_type[0].upper() + event_type[1:])
    for event_type in catalog.types()
}
# The newest schema of each class.
NAMES = {kind: catalog.names_of(event_type)[-1] for event_type, kind in CLASSES.items()}


def _is_plain_hold(event: events.HoldTicket) -> bool:
    return not (event.direct or event.held_until_at or event.arguments_digest)


def _is_plain_policy(event: events.SpeculationPolicy) -> bool:
    return not any(
        t.second_person_above or (t.hold and t.hold.provider_ttl_ms) for t in event.tools
    )


# Consumers and queries know these by their first version, which is written wherever it says it all.
_PLAIN: dict[type[Event], tuple[Callable[[Any], bool], str]] = {
    events.HoldTicket: (_is_plain_hold, "holdTicket.v1"),
    events.SpeculationPolicy: (_is_plain_policy, "speculationPolicy.v1"),
    events.VersionsReported: (lambda event: not event.principals, "versionsReported.v1"),
}


def name_of(event: Event) -> str:
    """The schema in which it is written."""
    plain = _PLAIN.get(kind := type(event))
    return plain[1] if plain is not None and plain[0](event) else NAMES[kind]


class _Writers(dict[str, Writer]):
    """Each is compiled at its first use, since a short process needs few of them."""

    def __missing__(self, name: str) -> Writer:
        schema = catalog.schema(name)
        unset = {
            field["name"]: field["default"]
            for field in schema.definition["fields"]
            if field["name"] not in CLASSES[catalog.type_of(name)].__struct_fields__
        }
        writer = self[name] = writer_for(schema.definition, schema.prefix, unset)
        return writer


WRITERS = _Writers()


def encode(event: Event) -> bytes:
    return WRITERS[name_of(event)](event)


def decode(data: bytes, position: int) -> Event:
    event_type, record = catalog.decode(data, position)
    return msgspec.convert(record, CLASSES[event_type])
