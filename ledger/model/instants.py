"""The ledger's time: whole microseconds since 1970, in UTC."""

import time
from datetime import UTC, datetime, timedelta

import msgspec

type Instant = int

BEFORE_ALL = -(2**63)

MILLISECOND = 1_000
SECOND = 1_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MICROSECOND = timedelta(microseconds=1)


def now() -> Instant:
    return time.time_ns() // 1000


def from_datetime(moment: datetime) -> Instant:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(instant: Instant) -> datetime:
    return _EPOCH + instant * _MICROSECOND


def to_text(instant: Instant) -> str:
    """As `isoformat` gives it, but quicker."""
    return f"{msgspec.to_builtins(_NAIVE_EPOCH + instant * _MICROSECOND)}+00:00"


def parse_datetime(value: object) -> datetime:
    """Read RFC 3339 with an offset, or raise ValueError."""
    try:
        moment = msgspec.convert(value, datetime)
        if moment.utcoffset() is not None:
            return moment.astimezone(UTC)
    except msgspec.ValidationError, OverflowError:
        pass
    raise ValueError(
        f"expected a time with an offset, like 2026-03-01T12:00:00Z, got {value!r:.60}"
    )


def from_optional(moment: datetime | None) -> Instant | None:
    return None if moment is None else from_datetime(moment)
