"""The time that a file says it covers."""

from collections.abc import Sequence
from datetime import datetime, time, timedelta
from typing import NamedTuple

from ledger.settings import time_zone

# Its end is left out.
type Period = tuple[datetime, datetime]


def stated_period(start: datetime, end: datetime, zone: str | None) -> Period | None:
    """Files name their last second, so 23:59:59 stands for the next midnight."""
    if not 1970 <= start.year <= end.year <= 9000:
        raise ValueError(f"{start} to {end} is not a period")
    if end.time() >= time(23, 59, 59):
        end = end.replace(microsecond=0) + timedelta(seconds=1)
    local = time_zone(zone or "UTC")
    start, end = (each.replace(tzinfo=each.tzinfo or local) for each in (start, end))
    return (start, end) if start < end else None


def spanning(periods: Sequence[Period]) -> Period | None:
    if not periods:
        return None
    return min(start for start, _ in periods), max(end for _, end in periods)


class Extent(NamedTuple):
    """The times of some rows."""

    first_at: datetime
    last_at: datetime
    rows: int
