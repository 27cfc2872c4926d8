"""One downstream's queue: what to try next, and when to try again."""

import heapq
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from ledger.delivery.courier import LEASE_TIMEOUTS
from ledger.settings import DownstreamSettings
from ledger.state.outbox import Task

BACKOFF_SECONDS_MIN = 0.05
BACKOFF_SECONDS_MAX = 60
# After this many failures in a row the downstream counts as down, and gets one call at a time.
OUTAGE_FAILURES = 20
# Under a second between those calls: many tasks that always fail must not starve the rest.
_OUTAGE_STEP_MAX = 4
# A hurried lane gives up on a task after this many tries, or after two slow tries.
HURRIED_TRIES_MAX = 8


@dataclass
class _Queued:
    task: Task
    failures: int = 0
    polls: int = 0
    started: float = 0
    seconds_spent: float = 0  # In calls and in waiting for leases, but not in the queue.
    is_running: bool = False
    changed_meanwhile: bool = False


class Lane:
    """A patient lane tries for ever. A hurried one gives up, and lists why in `given_up`."""

    def __init__(self, settings: DownstreamSettings, *, patient: bool) -> None:
        self.given_up: dict[str, str] = {}
        self._settings = settings
        self._patient = patient
        self._queued: dict[str, _Queued] = {}
        self._left_pending: set[str] = set()
        self._due: list[tuple[float, int, str]] = []
        self._order = count()
        self._running = 0
        self._failures_in_a_row = 0
        self._last_error = ""
        self._paused_until = 0.0

    def __len__(self) -> int:
        return len(self._queued)

    def add(self, task: Task) -> None:
        if queued := self._queued.get(task.id):
            queued.changed_meanwhile = queued.is_running
        elif task.id not in self.given_up and task.id not in self._left_pending:
            self._queued[task.id] = _Queued(task)
            self._schedule(task.id, 0)

    def take_ready(self) -> Iterator[Task]:
        now = time.monotonic()
        is_down = self._failures_in_a_row >= OUTAGE_FAILURES
        if is_down and not self._patient:
            while self._due:
                self._give_up(self._due.pop()[2], f"it seems to be down: {self._last_error}")
        if is_down and now < self._paused_until:
            return
        slots = 1 if is_down else self._settings.concurrency
        while self._due and self._due[0][0] <= now and self._running < slots:
            queued = self._queued[heapq.heappop(self._due)[2]]
            queued.is_running, queued.changed_meanwhile = True, False
            queued.started = now
            self._running += 1
            yield queued.task

    def finished(self, id: str, *, answered: bool) -> None:
        if answered:
            self._failures_in_a_row = 0
        queued = self._stop(id)
        # A settled effect stays settled, but a release can be asked for again.
        if queued.changed_meanwhile and (queued.task.kind == "release" or not answered):
            self._schedule(id, 0)
        else:
            del self._queued[id]

    def leased(self, id: str, seconds: float) -> None:
        queued = self._stop(id)
        queued.seconds_spent += seconds
        patience = 2 * LEASE_TIMEOUTS * self._settings.timeout_ms / 1000
        if not self._patient and queued.seconds_spent > patience:
            self._give_up(id, f"it is claimed for another {seconds:.0f} s")
        else:
            self._schedule(id, min(seconds, BACKOFF_SECONDS_MAX))

    def pending(self, id: str) -> None:
        """Ask again later, and less often as it goes on. A hurried lane leaves that to the next."""
        queued, self._failures_in_a_row = self._stop(id), 0
        queued.polls += 1
        if self._patient:
            self._schedule(id, _backoff(queued.polls + 2))
        else:
            del self._queued[id]
            self._left_pending.add(id)

    def failed(self, id: str, error: str, *, answered: bool) -> None:
        queued, now = self._stop(id), time.monotonic()
        queued.failures += 1
        # Only first tries count, or a few tasks that always fail would pass for an outage.
        if answered:
            self._failures_in_a_row = 0
        elif queued.failures == 1 or self._failures_in_a_row >= OUTAGE_FAILURES:
            self._failures_in_a_row += 1
            self._last_error = error
            self._paused_until = now + _backoff(
                min(self._failures_in_a_row - OUTAGE_FAILURES, _OUTAGE_STEP_MAX)
            )
        queued.seconds_spent += now - queued.started
        is_late = queued.seconds_spent >= self._settings.timeout_ms / 1000
        is_spent = queued.failures >= HURRIED_TRIES_MAX or (is_late and queued.failures > 1)
        if not self._patient and (answered or is_spent):
            self._give_up(id, error)
        else:
            self._schedule(id, _backoff(queued.failures - 1))

    def _stop(self, id: str) -> _Queued:
        queued = self._queued[id]
        queued.is_running = False
        self._running -= 1
        return queued

    def _schedule(self, id: str, seconds: float) -> None:
        heapq.heappush(self._due, (time.monotonic() + seconds, next(self._order), id))

    def _give_up(self, id: str, reason: str) -> None:
        del self._queued[id]
        self.given_up[id] = reason


def _backoff(step: int) -> float:
    """Exponential backoff, with jitter so that workers do not retry in step."""
    seconds = min(BACKOFF_SECONDS_MIN * 2.0 ** min(max(step, 0), 20), BACKOFF_SECONDS_MAX)
    return seconds * random.uniform(0.5, 1)
