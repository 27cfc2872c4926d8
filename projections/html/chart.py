"""The geometry of the chart of holds over time. A template draws it."""

import math
from collections import Counter
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

from ledger.inputs.moments import Period, parse_zone
from ledger.model.instants import from_datetime
from projections.books import Books

ENDINGS = ("promoted", "released", "expired")

_SLICES_MAX = 100
_TICKS = 6
_STEPS = {
    "second": timedelta(seconds=1),
    "10 seconds": timedelta(seconds=10),
    "minute": timedelta(minutes=1),
    "10 minutes": timedelta(minutes=10),
    "hour": timedelta(hours=1),
    "6 hours": timedelta(hours=6),
    "day": timedelta(days=1),
    "week": timedelta(weeks=1),
    "4 weeks": timedelta(weeks=4),
    "52 weeks": timedelta(weeks=52),
    "100 years": timedelta(days=36_525),
}


class Slice(NamedTuple):
    label: str
    movements: Counter[str]
    outstanding: int


class Chart(NamedTuple):
    step: str
    opening: int
    slices: list[Slice]
    # The tops of the two axes, and the slices that get a label.
    outstanding_top: int
    movement_top: int
    ticks: range


def holds_over_time(books: Books, period: Period, opening: int) -> Chart | None:
    """`opening` is how many holds were outstanding at the start. None if nothing happened."""
    span = next(books.rows("period_span"))
    if span["first_at"] is None:
        return None
    start: datetime = period.since or span["first_at"]
    is_closed = books.has_passed(period)
    end = period.until if is_closed and period.until else span["last_at"] + timedelta.resolution
    name, step = next(pair for pair in _STEPS.items() if (end - start) / pair[1] <= _SLICES_MAX)
    # A change of the clocks must not add a sliver of a slice.
    count = max(1, math.ceil((end - start) / step - (0.05 if is_closed else 0)))
    movements: list[Counter[str]] = [Counter() for _ in range(count)]
    width = step // timedelta.resolution
    for row in books.rows("holds_over_time", slices=count, start=from_datetime(start), width=width):
        movements[row["slice"]][row["movement"]] = row["holds"]
    ended = [moved.total() - moved["issued"] for moved in movements]
    changes = (moved["issued"] - out for moved, out in zip(movements, ended, strict=True))
    levels = list(accumulate(changes, initial=opening))
    slices = [
        Slice(_label(start + n * step, step, period.zone), moved, levels[n + 1])
        for n, moved in enumerate(movements)
    ]
    busiest = max(*ended, *(moved["issued"] for moved in movements))
    ticks = range(0, count, math.ceil(count / _TICKS))
    return Chart(name, opening, slices, _top(max(levels)), _top(busiest), ticks)


def _label(moment: datetime, step: timedelta, zone: str) -> str:
    if step >= _STEPS["day"]:
        return f"{(moment + _STEPS['hour']).astimezone(parse_zone(zone)):%Y-%m-%d}"
    local = moment.astimezone(parse_zone(zone))
    return f"{local:%H:%M:%S}" if step < _STEPS["minute"] else f"{local:%m-%d %H:%M}"


def _top(highest: int) -> int:
    """A round, even number that is no lower."""
    unit: int = 10 ** max(len(str(highest)) - 2, 0)
    return max(1, math.ceil(highest / (2 * unit))) * 2 * unit
