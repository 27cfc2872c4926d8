"""Which periods were exported as closed. An export writes no event, so the shelf has these."""

import logging
from datetime import UTC, datetime
from hashlib import sha256

import msgspec

from ledger.errors import Unavailable
from ledger.home import Home
from ledger.stores import shelf_of

_PREFIX = "0" * 16 + "-"


class Export(msgspec.Struct):
    period: str
    until: datetime
    closing: int


def note_export(home: Home, export: Export) -> None:
    content = msgspec.json.encode(export)
    try:
        shelf_of(home).write(_PREFIX + sha256(content).hexdigest(), 0, content)
    except Unavailable as error:
        logging.getLogger("specledger").warning("the audit will not know of this pack: %s", error)


def exports_of(home: Home) -> list[Export]:
    shelf = shelf_of(home)
    names = (name for name in shelf.names() if name.startswith(_PREFIX))
    return [_export_in(name, shelf.read(name, 0)) for name in names]


def _export_in(name: str, content: bytes) -> Export:
    if name == _PREFIX + sha256(content).hexdigest():
        return msgspec.json.decode(content, type=Export)
    # The log cannot make it again. It may have been of any period, so every reset is in doubt.
    return Export(
        f"(unknown, since its note {name} is damaged)", datetime.max.replace(tzinfo=UTC), 0
    )
