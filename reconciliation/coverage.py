"""Which times a journal's files cover, and which days they lack."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple, get_args
from zoneinfo import ZoneInfo

from reconciliation.statements.mapping import Weekday
from reconciliation.statements.periods import Extent

BEGINNING = datetime(1900, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)
_NOON = time(12)
# A file's rows this close to midnight are strays, and do not make their day the file's.
STRAY = timedelta(hours=6)
# Providers end a period a second early, and clocks change by an hour.
_SEAM = timedelta(hours=1)
# Where each file has a day or more, a shorter gap only shows that their ends were estimated.
DAILY_SEAM = timedelta(hours=12)
# Fewer rows than this do not show that a provider ends its days at another hour than midnight.
_TELLING_ROWS = 5
_TELLING_FILES = 30
_CUTS = sorted((timedelta(hours=hours) for hours in range(-11, 13)), key=abs)


class Span(NamedTuple):
    """Half-open."""

    since: datetime
    until: datetime


class Calendar(NamedTuple):
    """A source's days. On its closed ones it makes no file."""

    zone: ZoneInfo
    closed_days: Collection[Weekday] = ()
    seam: timedelta = _SEAM

    def span_of(self, first: date, last: date) -> Span:
        return Span(self._at(first, time()), self._at(last + _DAY, time()))

    def span_of_rows(self, extent: Extent, earlier: Iterable[Extent] = ()) -> Span:
        """The whole days that a file stands for, going by its rows and those of earlier files."""
        cut = self._cut([*earlier, extent])
        first, last = (self._local(at) - cut for at in (extent.first_at, extent.last_at))
        first_day, last_day = first.date(), last.date()
        has_only_dates = first.time() == last.time() == time()
        if not has_only_dates:
            last_day = max(first_day, (last - STRAY).date())
        first_day = min(last_day, (first + STRAY).date())
        return Span(self._at(first_day, time(), cut), self._at(last_day + _DAY, time(), cut))

    def joined(self, spans: Iterable[Span]) -> list[Span]:
        """In order, and with no gap that lacks nothing."""
        whole: list[Span] = []
        for span in sorted(span for span in spans if span.since < span.until):
            if whole and not any(self._days_lacking(Span(whole[-1].until, span.since))):
                whole[-1] = Span(whole[-1].since, max(whole[-1].until, span.until))
            else:
                whole.append(span)
        return whole

    def days_between(self, cover: list[Span]) -> list[date]:
        """The days in the gaps of a joined cover."""
        gaps = (Span(earlier.until, later.since) for earlier, later in pairwise(cover))
        return [day for gap in gaps for day in self._days_lacking(gap)]

    def day_overdue(self, cover: list[Span], now: datetime) -> date | None:
        """The first day after the cover for which a file could have come by now."""
        if not cover:
            return None
        days = (day for day in self._days_of(Span(cover[-1].until, now)) if self._is_open(day))
        day = next(days, None)
        return day if day is not None and self.span_of(day, day).until <= now else None

    def was_closed_yesterday(self, now: datetime) -> bool:
        return not self._is_open(now.astimezone(self.zone).date() - _DAY)

    def _cut(self, extents: Sequence[Extent]) -> timedelta:
        """How far from midnight the source ends its days: where fewest daily files run across."""
        daily = [each for each in extents if each.last_at - each.first_at < _DAY][-_TELLING_FILES:]
        clocks = [(self._local(e.first_at), self._local(e.last_at), e.rows) for e in daily]

        def rows_across(cut: timedelta, stray: timedelta = timedelta(0)) -> int:
            return sum(
                min(rows, _TELLING_ROWS)
                for first, last, rows in clocks
                if (first - cut + stray).date() < (last - cut - stray).date()
            )

        best = min(_CUTS, key=rows_across)
        is_clear = rows_across(_CUTS[0], _SEAM) - rows_across(best, _SEAM) >= _TELLING_ROWS
        return best if is_clear else _CUTS[0]

    def _days_lacking(self, gap: Span) -> Iterator[date]:
        if gap.until - gap.since <= self.seam:
            return iter(())
        middle = (gap.since + (gap.until - gap.since) / 2).astimezone(self.zone)
        return filter(self._is_open, list(self._days_of(gap)) or [middle.date()])

    def _days_of(self, span: Span) -> Iterator[date]:
        """Those whose noon is in it."""
        day = span.since.astimezone(self.zone).date()
        while (noon := self._at(day, _NOON)) < span.until:
            if noon >= span.since:
                yield day
            day += _DAY

    def _is_open(self, day: date) -> bool:
        return get_args(Weekday)[day.weekday()] not in self.closed_days

    def _at(self, day: date, clock: time, later: timedelta = timedelta(0)) -> datetime:
        return (datetime.combine(day, clock, self.zone) + later).astimezone(UTC)

    def _local(self, moment: datetime) -> datetime:
        return moment.astimezone(self.zone)


def settled(cover: list[Span], before: timedelta, after: timedelta) -> list[Span]:
    """The moments that have that much of the cover on each side, the last such moment too."""
    spans = (Span(s.since + before, s.until - after + timedelta.resolution) for s in cover)
    return [span for span in spans if span.since < span.until]


def without(spans: list[Span], others: list[Span]) -> list[Span]:
    for other in others:
        parts = (
            part
            for since, until in spans
            for part in (Span(since, min(until, other.since)), Span(max(since, other.until), until))
        )
        spans = [part for part in parts if part.since < part.until]
    return spans
