"""Times and durations as people type them."""

import re
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from ledger.errors import BadInput
from ledger.settings import time_zone

_DURATION = re.compile(r"(\d{1,9}) ?(s|m|h|d)", re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}
_DURATION_MAX = timedelta(days=36_500)
_DAYS_AGO = {"today": 0, "yesterday": 1, "tomorrow": -1}


def parse_duration(text: str) -> timedelta:
    parts = _DURATION.fullmatch("0s" if text.strip() == "0" else text.strip().lower())
    seconds = None if parts is None else int(parts[1]) * _SECONDS[parts[2]]
    if seconds is None or seconds > _DURATION_MAX.total_seconds():
        raise BadInput(f"a duration is like 0s, 5m, 2h or 7d, not {text!r}")
    return timedelta(seconds=seconds)


def parse_zone(name: str) -> ZoneInfo:
    try:
        return time_zone(name)
    except ValueError as error:
        raise BadInput(str(error)) from None


def parse_moment(text: str, zone_name: str, now: datetime, *, ahead: bool = False) -> datetime:
    """A date (its midnight), a time, a word like `today`, or a duration ago or ahead."""
    zone = parse_zone(zone_name)
    word = text.strip().lower()
    if word in _DAYS_AGO:
        day = now.astimezone(zone).date() - timedelta(days=_DAYS_AGO[word])
        return datetime.combine(day, time(), zone).astimezone(UTC)
    if _DURATION.fullmatch(word):
        return now + parse_duration(word) * (1 if ahead else -1)
    try:
        moment = datetime.fromisoformat(word.upper())
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=zone)
            is_twofold = moment.utcoffset() != moment.replace(fold=1).utcoffset()
            if is_twofold and moment.time() != time():
                raise BadInput(f"the clocks change at {text} in {zone_name}: add an offset")
        if 1900 < moment.year < 9000:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise BadInput(f"a time is like 2026-03-01, 2026-03-01T18:00 or yesterday, not {text!r}")
