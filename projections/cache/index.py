"""Finding the events that mention a name, without reading any others.

A segment's index is a sorted array of 64-bit entries: a key's CRC-32, the number of the event's
type in that segment, and its place there. Keys can collide, so callers check what they get.
"""

import mmap
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum, auto
from typing import NamedTuple
from zlib import crc32

from projections.cache.segments import INDEX_FILE, Segment

PLACE_BITS = 25
KEY_SHIFT = 32


class Role(IntEnum):
    """How an event mentions a name. Its number is where the CRC starts."""

    MAIN = auto()  # The command of a main event or of an expiry.
    CONSEQUENCE = auto()  # The command of any other event.
    SUBJECT = auto()  # A ticket, an effect, a break, or whatever a refusal named.
    RUN = auto()  # The run of a plan, or of an event that has no revision.
    REVISION = auto()  # `<run>\n<revision>`
    POLICY = auto()  # A generation.
    KEY = auto()  # Nothing: it finds each event that states a verifier key.
    REF = auto()  # A downstream's own name for an effect or a release.


# The fields that hold a subject, or a list of them.
SUBJECT_FIELDS = (
    "ticket",
    "hold",
    "effect",
    "undoes",
    "key",
    "call",
    "proposal",
    "subject",
    "subjects",
)


class Key(NamedTuple):
    role: Role
    name: str


class Hit(NamedTuple):
    segment: Segment
    event_type: str
    position: int


def look_up(run: Iterable[Segment], keys: Collection[Key]) -> Iterator[Hit]:
    codes = {crc32(key.name.encode(), key.role) for key in keys}
    for segment in run:
        with (
            (segment.folder / INDEX_FILE).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
            memoryview(mapped).cast("Q") as entries,
        ):
            found = []
            for code in codes:
                index = bisect_left(entries, code << KEY_SHIFT)
                while index < len(entries) and entries[index] >> KEY_SHIFT == code:
                    found.append(entries[index] - (code << KEY_SHIFT))
                    index += 1
        for entry in found:
            number, place = divmod(entry, 1 << PLACE_BITS)
            yield Hit(segment, segment.event_types[number], segment.after.position + place)
