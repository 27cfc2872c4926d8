"""How likely a call must be to be guessed: as low a bar as keeps the waste within bounds."""

import time
from collections.abc import Hashable

from speculation.learning.habits import Habits

BARS = (0.12, 0.16, 0.2, 0.24, 0.28, 0.32, 0.4, 0.5)
USUAL_BAR = 0.32
# Unused guesses for each read.
_WASTE_MAX = 0.72
# It starts as if it had seen this many reads, so that a few cannot move the bar.
_PRIOR_READS = 20


class Thrift:
    """Counts what each bar would have cost in one conversation, whichever bar is in use."""

    def __init__(self, habits: Habits, ttl_seconds: float) -> None:
        self._habits, self._ttl_seconds = habits, ttl_seconds
        # Each call that some bar would have started: its best chance so far, and when it ends.
        self._open: dict[Hashable, tuple[float, float]] = {}

    @property
    def bar(self) -> float:
        for bar in BARS:
            calls, reads = self._habits.score(_name(bar))
            assumed_waste = _PRIOR_READS if bar < USUAL_BAR else 0
            if calls - reads + assumed_waste <= _WASTE_MAX * (reads + _PRIOR_READS):
                return bar
        return BARS[-1]

    def note_candidate(self, call: Hashable, chance: float) -> None:
        now = time.monotonic()
        while self._open and self._open[oldest := next(iter(self._open))][1] <= now:
            del self._open[oldest]
        before, ends = self._open.get(call, (0, now + self._ttl_seconds))
        self._open[call] = max(chance, before), ends
        for bar in BARS:
            if before < bar <= chance:
                self._habits.note(_name(bar), 1, 0)

    def note_read(self, call: Hashable) -> None:
        chance, _ = self._open.pop(call, (0, 0))
        for bar in BARS:
            self._habits.note(_name(bar), int(chance < bar), 1)

    def void(self) -> None:
        self._open.clear()


def _name(bar: float) -> str:
    return f"calls and reads at {bar}"
