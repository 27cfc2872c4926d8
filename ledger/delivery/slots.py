"""A limit on calls at once, which calls that never return cannot use up."""

import threading
import time

# Each call that hangs keeps a thread, and perhaps a socket. Past this many, they are added slowly.
HUNG_CALLS_MAX = 64
_SPARING_SECONDS = 300


class Slots:
    """A thread cannot be stopped, so a call that has hung for `patience_seconds` loses its slot."""

    def __init__(self, count: int, patience_seconds: float) -> None:
        self._count, self._patience_seconds = count, patience_seconds
        self._taken_at: dict[object, float] = {}  # Oldest first.
        self._hung = 0
        self._written_off_at = 0.0
        self._freed = threading.Condition()

    def take(self, deadline: float) -> object | None:
        """A slot to give back, or None if none came free by the deadline."""
        with self._freed:
            while len(self._taken_at) >= self._count:
                oldest, taken_at = next(iter(self._taken_at.items()))
                now, lost_at = time.monotonic(), taken_at + self._patience_seconds
                if self._hung >= HUNG_CALLS_MAX:
                    lost_at = max(lost_at, self._written_off_at + _SPARING_SECONDS)
                if now >= lost_at:
                    del self._taken_at[oldest]
                    self._hung += 1
                    self._written_off_at = now
                elif now >= deadline:
                    return None
                else:
                    self._freed.wait(min(lost_at, deadline) - now)
            self._taken_at[slot := object()] = time.monotonic()
            return slot

    def give_back(self, slot: object) -> None:
        with self._freed:
            if self._taken_at.pop(slot, None) is None:
                self._hung -= 1
            self._freed.notify()
