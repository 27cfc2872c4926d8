"""Giving each receiver its next message, at least once."""

import threading
import time
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from ledger.errors import BadInput, BrokenLog, Unavailable
from ledger.home import Home
from ledger.settings import AlertSettings
from ledgerd.alerts import news, receivers
from ledgerd.alerts.conditions import Episode
from ledgerd.alerts.follower import Memory, Step, open_follower
from ledgerd.status import Survey

_RETRY_SECONDS_MIN = 4
_RETRY_SECONDS_MAX = 60
# Stands in for the ledger's id, where the log is too broken to give it.
_UNREADABLE = "unreadable"

type _Compose = Callable[[int | None, frozenset[Episode]], Step]


class Failure(NamedTuple):
    error: BadInput | Unavailable
    pause_seconds: float
    retry_at: float


class Teller:
    """Each receiver has a position of its own, so that one that is down silences no other."""

    def __init__(self, home: Home, settings: AlertSettings, stop: threading.Event) -> None:
        self.failures: dict[receivers.Name, Failure] = {}
        self._home, self._settings, self._stop = home, settings, stop
        self._names = receivers.names_in(settings)
        self._follower = open_follower(home)

    def close(self) -> None:
        self._follower.close()

    def tell(self, found: Survey | BrokenLog) -> int:
        """Return how many messages were sent. A broken log is told, and then raised."""
        if isinstance(found, BrokenLog):
            self._tell_of_fault(_UNREADABLE, found, None)
            raise found
        follower, summary = self._follower, found.summary
        # A restore gives lost events' positions to new ones, so the tracking starts afresh.
        history = f"{summary.ledger_id}/{summary.restore or 'original'}"
        for name in self._names:
            if follower.memory(f"{_UNREADABLE}/{name}") != Memory():
                follower.remember(f"{_UNREADABLE}/{name}", Memory())
            if (follower.position(f"{history}/{name}") or 0) > summary.position:
                follower.forget_position(f"{history}/{name}")  # An old copy was put back.
        try:
            return self._tell_all(history, partial(news.next_step, self._home, follower, found))
        except BrokenLog as fault:
            self._tell_of_fault(history, fault, summary.ledger_id)
            raise

    def _tell_of_fault(self, history: str, fault: BrokenLog, ledger_id: str | None) -> None:
        self._tell_all(
            history, lambda _, told: news.step_at_fault(self._home, fault, ledger_id, told)
        )

    def _tell_all(self, history: str, compose: _Compose) -> int:
        compose, sent = cache(compose), 0  # Receivers that are level get the same message.
        for name in self._names:
            failure = self.failures.get(name)
            if failure and time.monotonic() < failure.retry_at:
                continue
            try:
                sent += self._tell_one(name, f"{history}/{name}", compose)
                self.failures.pop(name, None)
            except receivers.Stopped:
                raise
            except (BadInput, Unavailable) as error:
                pause = failure.pause_seconds * 2 if failure else _RETRY_SECONDS_MIN
                pause = min(pause, _RETRY_SECONDS_MAX)
                asked = error.pause_seconds if isinstance(error, receivers.Declined) else 0
                self.failures[name] = Failure(error, pause, time.monotonic() + max(pause, asked))
        return sent

    def _tell_one(self, name: receivers.Name, tracked_as: str, compose: _Compose) -> bool:
        follower = self._follower
        receiver = receivers.receiver(name, self._settings, self._home, self._stop)
        memory = follower.memory(tracked_as)
        step = memory.unsent or compose(follower.position(tracked_as), memory.told)
        if step.id is not None:
            if memory.unsent is None:
                follower.remember(tracked_as, Memory(memory.told, step))
            receiver.send(step.id, step.body)
        follower.track(tracked_as, step)
        return step.id is not None
