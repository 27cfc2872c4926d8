from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from providers import march
from reconciliation.coverage import DAILY_SEAM, Calendar, Span
from reconciliation.statements.periods import Extent

UTC_DAYS = Calendar(ZoneInfo("UTC"))


def days(first, last):
    return UTC_DAYS.span_of(date(2026, 3, first), date(2026, 3, last))


@pytest.mark.parametrize(
    ("first", "last", "covered"),
    [
        (march(2, "23:00"), march(2, "23:01"), days(2, 2)),
        (march(2, "09:00"), march(3, "00:00:05"), days(2, 2)),
        (march(1, "23:59:58"), march(2, "15:00"), days(2, 2)),
        (march(2, "09:00"), march(8, "09:00"), days(2, 8)),
        (march(2, "00:00"), march(3, "00:00"), days(2, 3)),
        (march(2, "23:00"), march(3, "01:00"), days(2, 2)),
    ],
)
def test_a_stray_row_does_not_make_its_day_the_files(first, last, covered):
    assert UTC_DAYS.span_of_rows(Extent(first, last, 2)) == covered


def shifted(day, first, last, rows):
    """A file whose rows run from one hour to another, counted from that day's midnight."""
    return Extent(*(march(day, "00:07") + timedelta(hours=hour) for hour in (first, last)), rows)


@pytest.mark.parametrize("lacking", [[], [3], [5], [5, 6], [8]])
@pytest.mark.parametrize(
    ("first", "last", "rows"),
    [(16, 26, 5), (16, 26, 2), (8, 31, 900), (-2, 8, 5), (-7, 16, 50), (9, 17, 3), (0, 23, 99)],
)
def test_just_the_lacking_days_are_named_wherever_days_end(first, last, rows, lacking):
    calendar = UTC_DAYS._replace(seam=DAILY_SEAM)
    files = [shifted(day, first, last, rows) for day in range(2, 10) if day not in lacking]
    spans = [calendar.span_of_rows(file, files[:n]) for n, file in enumerate(files)]
    assert [day.day for day in calendar.days_between(calendar.joined(spans))] == lacking


def test_a_quiet_file_ends_its_day_where_the_busy_ones_do():
    busy = [shifted(day, 8, 31, 900) for day in (2, 3)]
    after_our_midnight = shifted(4, 25, 26, 1)
    covered = Span(march(4, "08:00"), march(5, "08:00"))
    assert UTC_DAYS.span_of_rows(after_our_midnight, busy) == covered


def test_one_file_of_two_quiet_days_does_not_move_the_days_end():
    daily = [shifted(day, 9, 17, 6) for day in (2, 3)]
    assert UTC_DAYS.span_of_rows(shifted(4, 16, 34, 6), daily) == days(4, 5)


@pytest.mark.parametrize(
    ("spans", "closed", "lacking"),
    [
        ([days(2, 2), days(3, 5), days(4, 4)], [], []),
        ([days(9, 9), days(6, 6)], [], [7, 8]),
        ([days(6, 6), days(9, 9)], ["sat", "sun"], []),
        ([days(5, 5), days(9, 9)], ["sat", "sun"], [6]),
        ([Span(march(2, "08:00"), march(3, "08:00")), Span(march(4, "08:00"), march(5))], [], [3]),
        ([Span(march(2), march(2, "13:00")), days(3, 3)], [], [2]),
    ],
)
def test_a_gap_names_its_days(spans, closed, lacking):
    calendar = Calendar(ZoneInfo("UTC"), closed)
    cover = calendar.joined(spans)
    assert [day.day for day in calendar.days_between(cover)] == lacking
    assert len(cover) == 1 + bool(lacking)


def test_a_day_is_overdue_once_it_has_ended():
    weekdays = Calendar(ZoneInfo("UTC"), ["sat", "sun"])
    overdue = [weekdays.day_overdue([days(6, 6)], march(day, "23:00")) for day in (8, 9, 10, 20)]
    assert overdue == [None, None, date(2026, 3, 9), date(2026, 3, 9)]


def test_days_are_the_zones_own_when_its_clocks_change():
    berlin = Calendar(ZoneInfo("Europe/Berlin"))
    since, until = berlin.span_of(date(2026, 3, 29), date(2026, 3, 29))
    assert (since, until) == tuple(
        map(datetime.fromisoformat, ["2026-03-28T23Z", "2026-03-29T22Z"])
    )
