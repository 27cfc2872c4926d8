"""The counters in which tool sessions keep what they learn. They are not events."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

from ledger.errors import BadInput

KEY_LENGTH_MAX = 1_000
KEYS_MAX = 50_000
# Above this, both of a key's figures are halved, so that old evidence fades.
TRIED_MAX = 2_000

type Key = Annotated[str, Meta(max_length=KEY_LENGTH_MAX)]
type Figure = Annotated[int, Meta(ge=0, le=10**9)]
type Stamp = Annotated[int, Meta(ge=0, le=2**62)]
# How often each key was tried, and how often it was right.
type Counts = dict[Key, tuple[Figure, Figure]]


class HabitCounts(msgspec.Struct):
    # The totals of the keys that changed after the stamp that was asked about.
    counts: dict[str, tuple[int, int]]
    # To ask about next time. It never goes back.
    stamp: int
    # How many keys there are in all, by which a cache can tell that some were dropped.
    keys: int


def checked_counts(counts: Mapping[str, tuple[int, int]]) -> Counts:
    try:
        checked: Counts = msgspec.convert(counts, Counts)
        "".join(checked).encode()
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(
            f"a habit has a key of up to {KEY_LENGTH_MAX:,} characters, and two counts: {error}"
        ) from None
    return checked


def checked_stamp(stamp: int) -> int:
    try:
        checked: int = msgspec.convert(stamp, Stamp)
    except msgspec.ValidationError as error:
        raise BadInput(f"`since` is 0, or the stamp of an earlier read: {error}") from None
    return checked
