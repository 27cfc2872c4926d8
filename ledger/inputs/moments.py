"""Times, durations and periods as people type them."""

import re
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ledger.errors import BadInput
from ledger.model.instants import parse_datetime
from ledger.settings import time_zone

type Duration = str | timedelta

_DURATION = re.compile(r"(\d{1,9}) ?(ms|s|m|h|d)", re.ASCII)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400}
_DURATION_MAX = timedelta(days=36_500)
_DAYS_AGO = {"today": 0, "yesterday": 1, "tomorrow": -1}
_PERIOD = re.compile(r"(\d{4})(?:[- ]?q([1-4])|-(\d\d?))?", re.ASCII)
_RELATIVE_PERIOD = re.compile(r"(this|last)[- ](month|quarter|year)")
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


class Period(NamedTuple):
    """Half-open: from `since`, up to but not including `until`. None is no bound."""

    since: datetime | None = None
    until: datetime | None = None
    zone: str = "UTC"

    def __str__(self) -> str:
        since, until = (
            moment and moment.astimezone(parse_zone(self.zone)).isoformat()
            for moment in (self.since, self.until)
        )
        end = f"before {until}" if until else "the log's end"
        return f"from {since or 'the first event'} to {end} ({self.zone})"


def parse_duration(text: str) -> timedelta:
    parts = _DURATION.fullmatch("0s" if text.strip() == "0" else text.strip().lower())
    seconds = None if parts is None else int(parts[1]) * _SECONDS[parts[2]]
    if seconds is None or seconds > _DURATION_MAX.total_seconds():
        raise BadInput(f"a duration is like 30s, 5m, 2h or 7d, not {text!r}")
    return timedelta(seconds=seconds)


def milliseconds(duration: Duration) -> int:
    """A duration in milliseconds. A bare number is refused, since its unit is ambiguous."""
    if not isinstance(duration, str | timedelta):
        raise BadInput(f"a duration is a timedelta, or text like '500ms' or '2m', not {duration!r}")
    length = parse_duration(duration) if isinstance(duration, str) else duration
    if not 1 <= (count := length // timedelta(milliseconds=1)) <= 10**12:
        raise BadInput(f"a duration is from 1 ms to 30 years, not {duration}")
    return count


def with_time(path: Path) -> Path:
    """Replace `{time}` in the path with the current time, for a scheduled job."""
    return Path(str(path).replace("{time}", f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"))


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
    except ValueError, OverflowError:
        pass
    raise BadInput(f"a time is like 2026-03-01, 2026-03-01T18:00 or yesterday, not {text!r}")


def parse_as_of(text: str | None) -> datetime | int | None:
    if text is not None and re.fullmatch(r"[0-9]{1,18}", text.strip()):
        return int(text)
    try:
        return None if text is None else parse_datetime(text)
    except ValueError as error:
        raise BadInput(f"--as-of: {error}. A position will do too") from None


def parse_period(
    name: str | None, since: str | None, until: str | None, zone_name: str, now: datetime
) -> Period:
    zone = parse_zone(zone_name)
    if name is None:
        start, end = (
            None if text is None else parse_moment(text, zone_name, now) for text in (since, until)
        )
    elif since is None and until is None:
        days = _days_of(name, now.astimezone(zone).date())
        start, end = (datetime.combine(day, time(), zone).astimezone(UTC) for day in days)
    else:
        raise BadInput("give --period, or else --since and --until")
    if start is not None and end is not None and start >= end:
        raise BadInput("the period is empty: --since must come before --until")
    return Period(start, end, zone_name)


def _days_of(name: str, today: date) -> tuple[date, date]:
    """The period's first day, and the first day after the period."""
    word = name.strip().lower()
    try:
        if relative := _RELATIVE_PERIOD.fullmatch(word):
            length = _MONTHS[relative[2]]
            first = (today.year * 12 + today.month - 1) // length * length
            days = _months(first - length * (relative[1] == "last"), length)
        elif parts := _PERIOD.fullmatch(word):
            year, quarter, month = parts.groups()
            start = date(int(year), int(quarter) * 3 - 2 if quarter else int(month or 1), 1)
            days = _months(start.year * 12 + start.month - 1, 3 if quarter else 1 if month else 12)
        elif word in _DAYS_AGO or re.fullmatch(r"\d{4}-\d\d-\d\d", word):
            ago = _DAYS_AGO.get(word)
            day = date.fromisoformat(word) if ago is None else today - timedelta(days=ago)
            days = day, day + timedelta(days=1)
        else:
            raise ValueError(word)
        if 1900 < days[0].year < 9000:
            return days
    except ValueError, OverflowError:
        pass
    raise BadInput(
        "a period is like 2026, 2026-Q1, 2026-03, 2026-03-31 or last-quarter, "
        f"from 1901 to 8999, not {name!r}"
    )


def _months(first: int, length: int) -> tuple[date, date]:
    start, end = (date(month // 12, month % 12 + 1, 1) for month in (first, first + length))
    return start, end
