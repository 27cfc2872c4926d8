"""Finding the events that mention a name, without reading any others.

A segment's index is a sorted array of 64-bit entries: a key's CRC-32, the number of the event's
type in that segment, and its place there. Keys can collide, so callers check what they get.
"""

import mmap
from bisect import bisect_left
from collections.abc import Collection, Iterator
from enum import IntEnum, auto
from functools import partial
from typing import NamedTuple
from zlib import crc32

from projections.cache.projector import Projector
from projections.cache.segment import INDEX_FILE, Segment

PLACE_BITS = 25
KEY_SHIFT = 32


class Role(IntEnum):
    """How an event mentions a name. Its number is where the CRC starts."""

    MAIN = auto()  # The command of a main event or of an expiry.
    CONSEQUENCE = auto()  # The command of any other event.
    SUBJECT = auto()  # A ticket, an effect, a break, or whatever a refusal named.
    RUN = auto()  # The run and the conversation of an event in `OF_RUN`, or with no revision.
    REVISION = auto()  # `<run>\n<revision>`
    POLICY = auto()  # A generation.
    KEY = auto()  # Nothing: it finds each event that states a verifier key.
    REF = auto()  # A downstream's own name for an effect or a release.
    TRACE = auto()  # A trace id.


# These can be all that the log has of a run's revision.
OF_RUN = ("planSet", "callStarted", "traceLinked")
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
    segment: int  # Its number in the projector's run.
    event_type: str
    position: int


def look_up(projector: Projector, keys: Collection[Key]) -> Iterator[Hit]:
    search = partial(_search, {crc32(key.name.encode(), key.role) for key in keys})
    for number, segment in enumerate(projector.run):
        for entry in projector.read(number, search):
            kind, place = divmod(entry, 1 << PLACE_BITS)
            yield Hit(number, segment.event_types[kind], segment.after.position + place)


def _search(codes: Collection[int], segment: Segment) -> list[int]:
    """The entries that have those codes, less the codes.

    Damage can lead a search astray, but it still stops between a smaller and a larger entry.
    If those two are sound, and all between them, then nothing was missed: only they are checked.
    """
    found: list[int] = []
    blocks: set[int] = set()
    with (
        segment.open(INDEX_FILE) as file,
        mmap.mmap(file.descriptor, 0, access=mmap.ACCESS_READ) as mapped,
        memoryview(mapped).cast("Q") as entries,
    ):
        count, per_block = len(entries), file.checksums.block_bytes // entries.itemsize
        for code in codes:
            start = end = bisect_left(entries, code << KEY_SHIFT)
            while end < count and entries[end] >> KEY_SHIFT == code:
                found.append(entries[end] - (code << KEY_SHIFT))
                end += 1
            smaller, larger = max(start - 1, 0), min(end, count - 1)
            blocks.update(range(smaller // per_block, larger // per_block + 1))
        file.check(blocks)
    return found
