"""What keeps guesses from burdening a backend."""

import time
from collections import Counter

_FAILURES_BEFORE_A_PAUSE = 3
_FIRST_PAUSE_SECONDS = 1
_PAUSE_SECONDS_MAX = 60


class Budget:
    """Each guess spends one. Each real call earns one, and a used guess gets its own back."""

    def __init__(self, most: int) -> None:
        self._most = self._left = most

    def spend(self) -> bool:
        if not self._left:
            return False
        self._left -= 1
        return True

    def earn(self) -> None:
        self._left = min(self._left + 1, self._most)


class Backoff:
    """A tool that keeps failing is not guessed for a while, and for twice as long each time.

    A session has one for its own guesses, which may fail by being wrong, within one that all
    sessions share for real calls.
    """

    def __init__(self, shared: Backoff | None = None) -> None:
        self._shared = shared
        self._failures: Counter[str] = Counter()
        self._paused_until: dict[str, float] = {}
        # How long each tool's latest real call took.
        self.seconds: dict[str, float] = {} if shared is None else shared.seconds

    def allows(self, tool: str) -> bool:
        is_paused = time.monotonic() < self._paused_until.get(tool, 0)
        return not is_paused and (self._shared is None or self._shared.allows(tool))

    def note_failure(self, tool: str) -> None:
        if not self.allows(tool):
            return  # Calls that fail together are one outage.
        self._failures[tool] += 1
        if (excess := self._failures[tool] - _FAILURES_BEFORE_A_PAUSE) >= 0:
            seconds = min(_FIRST_PAUSE_SECONDS * 2**excess, _PAUSE_SECONDS_MAX)
            self._paused_until[tool] = time.monotonic() + seconds

    def note_success(self, tool: str) -> None:
        self._failures.pop(tool, None)
        self._paused_until.pop(tool, None)
