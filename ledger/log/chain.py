"""The hash chain: each event starts with the hash of the one before it."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from ledger.errors import BrokenLog
from ledger.log import catalog
from ledger.log.avro import MARKER, PREFIX_BYTES

GENESIS = bytes(32)
_LEAF = sha256(b"\x00")  # A copy is quicker than a new one.
_LINK = slice(PREFIX_BYTES, PREFIX_BYTES + len(GENESIS))


class Header(NamedTuple):
    position: int
    at: int
    ends_command: bool


def event_hash(data: bytes) -> bytes:
    """The event's RFC 6962 leaf hash, so that the chain and a Merkle tree share their hashing."""
    leaf = _LEAF.copy()
    leaf.update(data)
    return leaf.digest()


def hashes_of(events: Sequence[bytes]) -> list[bytes]:
    """For events whose chain has been checked: each but the last is hashed in the next."""
    return [data[_LINK] for data in events[1:]] + [event_hash(data) for data in events[-1:]]


def header_of(data: bytes) -> Header | None:
    """None if the data is not shaped like an event."""
    if not data.startswith(MARKER):
        return None
    try:
        fields, _ = catalog.header().decode_start(data)
    except ValueError:
        return None
    return Header(fields["position"], fields["at"], fields["ends_command"])


def is_pause(data: bytes) -> bool:
    """Whether the event ends a part of a command. A store may end there."""
    return data.startswith(catalog.newest("commandPaused").prefix)


def whole_commands(records: Sequence[tuple[object, bytes]]) -> int:
    """How many of them there are, up to the last that ends a command."""
    count = len(records)
    while count and not ((header := header_of(records[count - 1][1])) and header.ends_command):
        count -= 1
    return count


class Chain:
    """The end of a log that is whole so far."""

    def __init__(self, position: int = 0, head: bytes = GENESIS) -> None:
        self.position = position
        self.head = head

    def take(self, data: bytes) -> bool:
        """False, with no change, unless it is the next event."""
        if data[_LINK] != self.head:
            return False
        self.position += 1
        self.head = event_hash(data)
        return True

    def extend(self, data: bytes) -> None:
        if not self.take(data):
            raise self.explain(data)

    def explain(self, data: bytes, following: bytes = b"") -> BrokenLog:
        """Why the data is not the next event. The record after it can say which was altered."""
        expected = self.position + 1
        header = header_of(data)
        if header is None:
            return BrokenLog(expected, f"a foreign record stands where event {expected} should")
        if header.position == expected:
            third = header_of(following)
            if third and third.position == expected + 1 and following[_LINK] != event_hash(data):
                return BrokenLog(expected, f"event {expected} was altered, or is another ledger's")
            suspect = max(self.position, 1)
            return BrokenLog(
                suspect,
                f"the hash chain breaks between events {self.position} and {expected}: "
                "one of them was altered, or is another ledger's",
            )
        if header.position < expected:
            return BrokenLog(expected, f"event {header.position} comes after event {self.position}")
        if expected == 1:
            return BrokenLog(1, f"the log lost its beginning: it starts at event {header.position}")
        return BrokenLog(
            expected, f"there is a gap: event {self.position} is followed by {header.position}"
        )
