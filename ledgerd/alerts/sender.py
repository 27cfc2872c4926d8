"""When alerts are sent, and by whom: in one home, by one process at a time."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from eventsourcing.persistence import PersistenceError

from ledger.complaints import Complaints
from ledger.errors import BadInput, BrokenLog, SpecledgerError, Unavailable
from ledger.home import Home
from ledger.settings import AlertSettings, load_settings
from ledger.stores import require_ledger, server_of
from ledger.stores.locks import Turnstile
from ledgerd import notes
from ledgerd.alerts.receivers import Stopped
from ledgerd.alerts.teller import Teller
from ledgerd.status import Survey, survey

_LOOK_SECONDS = 5
# Breaks that keep coming wait this long at most for their flood to end.
_FLOOD_SECONDS_MAX = 300
# A process that found us sending has left its news to us, so we look again after a message.
_ROUNDS_MAX = 3


def settings_to_send(home: Home) -> AlertSettings:
    if server_of(home) is not None:
        raise BadInput(
            "a server sends its own alerts: set [alerts] in its home, and run this there"
        )
    require_ledger(home)
    if not (settings := load_settings(home).alerts).is_on:
        raise BadInput(f"{home.settings} has no [alerts] with a `url` or a `command`")
    return settings


class Sender:
    def __init__(self, home: Home, stop: threading.Event) -> None:
        self._home, self._stop, self._settings = home, stop, settings_to_send(home)
        self._lock = Turnstile(home.path, "alerts", timeout_ms=0)
        self._teller: Teller | None = None
        self._last_break_position, self._quiet_at = 0, time.monotonic()

    def close(self) -> None:
        self._close_teller()
        self._lock.close()

    def try_take_turn(self) -> bool:
        """The turn lasts until `close`, so that a worker's jobs never wait for a receiver."""
        return self._lock.try_take()

    def send_due(self) -> int:
        """Return how many messages were sent. It raises only once every receiver has been tried."""
        total = 0
        with self._noting_faults():
            for _ in range(_ROUNDS_MAX):
                total += (sent := self._tell(self._look()))
                if not sent:
                    break
            self._raise_failures()
        return total

    def keep_sending(self) -> None:
        complaints = Complaints()
        has_turn = self.try_take_turn()
        # The first pause lets the worker start a late job, which is then not told as missed.
        while not self._stop.wait(_LOOK_SECONDS):
            if not has_turn:
                has_turn, self._quiet_at = self.try_take_turn(), time.monotonic()
                continue
            try:
                self._send_unless_flooding()
                complaints.note(None)
            except Stopped:
                return
            except SpecledgerError as error:
                complaints.note(Unavailable(f"alerts were not sent: {error}"))

    def _send_unless_flooding(self) -> None:
        with self._noting_faults(clears=False):
            found = self._look()
        if isinstance(found, Survey) and self._is_flooding(found.summary.last_break_position):
            return
        self._quiet_at = time.monotonic()
        with self._noting_faults():
            self._tell(found)
            self._raise_failures()

    def _is_flooding(self, last_break_position: int) -> bool:
        """Whether breaks have come since the last look. More may follow, for the same digest."""
        has_moved = last_break_position > self._last_break_position
        self._last_break_position = last_break_position
        return has_moved and time.monotonic() - self._quiet_at < _FLOOD_SECONDS_MAX

    def _look(self) -> Survey | BrokenLog:
        try:
            return survey(self._home)
        except BrokenLog as fault:
            return fault

    def _tell(self, found: Survey | BrokenLog) -> int:
        try:
            self._teller = self._teller or Teller(self._home, self._settings, self._stop)
            return self._teller.tell(found)
        except (PersistenceError, sqlite3.Error, OSError) as error:
            self._close_teller()
            raise Unavailable(f"cannot use {self._home.alerts}: {error}") from error

    def _raise_failures(self) -> None:
        if self._teller and (errors := [each.error for each in self._teller.failures.values()]):
            raise type(errors[0])("; ".join(map(str, errors)))

    @contextmanager
    def _noting_faults(self, *, clears: bool = True) -> Iterator[None]:
        """Leave word for `status` of what went wrong, or that all is well again."""
        try:
            yield
        except Stopped:
            raise
        except Exception as error:
            is_ours = isinstance(error, SpecledgerError)
            notes.note_alerts_fault(self._home, str(error) if is_ours else type(error).__name__)
            raise
        if clears:
            notes.note_alerts_fault(self._home, None)

    def _close_teller(self) -> None:
        if self._teller is not None:
            self._teller.close()
            self._teller = None
