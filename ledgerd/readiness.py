"""Whether a command could be recorded now.

Commands are the evidence. Where there is none from the last few seconds and someone asks, a commit
that records nothing stands in for one. It runs on a thread of its own, since it can block.
"""

import math
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ledger.complaints import Complaints
from ledger.errors import Code, SpecledgerError, Unavailable
from ledger.model.results import Result

# How long one commit, or one failed command, speaks for the store.
FRESH_SECONDS = 5.0
# A check that takes longer counts as failed, unless the log is growing meanwhile.
CHECK_SECONDS = 2.0
_RETRY_SECONDS = 1
_WATCH_SECONDS = 0.25
_FREE_BYTES_MIN = 2**20


class Readiness:
    """No method waits for the store, and any thread may call one."""

    def __init__(
        self, folder: Path, check_writable: Callable[[], None], log_end: Callable[[], int]
    ) -> None:
        self._folder, self._check_writable, self._log_end = folder, check_writable, log_end
        # Kept by whoever submits commands.
        self.requests_waiting = 0
        self._fault: str | None = None
        self._worked_at = self._answered_at = self._refused_at = self._grew_at = -math.inf
        self._checking_since: float | None = None
        self._complaints = Complaints()
        self._is_watching = threading.Lock()
        self._is_closed = threading.Event()

    def note(self, result: Result) -> None:
        """Learn from a command. A replay writes nothing, and nor do some refusals."""
        if not result["ok"] and result["code"] == Code.UNAVAILABLE:
            self._refused_at, self._fault = time.monotonic(), result["message"]
            self.refresh()
        elif result["ok"] and "replayed" not in result:
            self._worked_at, self._fault = time.monotonic(), None
        else:
            self._answered_at = time.monotonic()

    def refresh(self) -> None:
        """Start a check, if the evidence is old or bad."""
        is_due = self._fault is not None or time.monotonic() - self._worked_at >= FRESH_SECONDS
        if is_due and self._is_watching.acquire(blocking=False):
            self._checking_since = time.monotonic()
            try:
                threading.Thread(target=self._watch, name="readiness", daemon=True).start()
            except RuntimeError as error:  # No thread can start.
                self._checking_since, self._fault = None, str(error)
                self._is_watching.release()

    @property
    def fault(self) -> str | None:
        """Why commands cannot be recorded, or None if nothing is known against them."""
        waited = self._seconds_in_doubt()
        if self._fault is None and waited is not None and waited >= CHECK_SECONDS:
            return f"a commit has waited {waited:.0f} s, and the log has not grown"
        return self._fault

    @property
    def is_undecided(self) -> bool:
        """Whether the answer hangs on a check. That lasts at most CHECK_SECONDS."""
        waited = self._seconds_in_doubt()
        return self._fault is None and waited is not None and waited < CHECK_SECONDS

    def close(self) -> None:
        self._is_closed.set()

    def _seconds_in_doubt(self) -> float | None:
        now, since = time.monotonic(), self._checking_since
        is_vouched_for = now - max(self._worked_at, self._grew_at) < FRESH_SECONDS
        return None if since is None or is_vouched_for else now - since

    def _watch(self) -> None:
        """Check until one passes, so that a fault that has ended is never reported."""
        try:
            while not self._is_closed.is_set():
                if self._is_worth_checking():
                    self._check_beside_the_log()
                if self._fault is None:
                    return
                self._is_closed.wait(_RETRY_SECONDS)
        finally:
            self._checking_since = None
            self._is_watching.release()

    def _is_worth_checking(self) -> bool:
        now = time.monotonic()
        # A check can pass on a disk that is too full for a command.
        if now - self._refused_at < FRESH_SECONDS:
            return False
        # A command that is stuck will show when the fault ends. A check would delay the next one.
        is_stuck = self.requests_waiting and now - self._answered_at >= FRESH_SECONDS
        return self._fault is None or not is_stuck

    def _check_beside_the_log(self) -> None:
        """A check waits behind a wave of expiries, which shows as a log that grows."""
        check = threading.Thread(target=self._check, name="readiness check", daemon=True)
        check.start()
        check.join(_WATCH_SECONDS)
        seen = None
        while check.is_alive():
            with suppress(SpecledgerError):
                if (end := self._log_end()) != seen and seen is not None:
                    self._grew_at = time.monotonic()
                seen = end
            check.join(_WATCH_SECONDS)

    def _check(self) -> None:
        try:
            # A commit that changes nothing needs no new room.
            disk = shutil.disk_usage(self._folder)
            if disk.free < _FREE_BYTES_MIN <= disk.total:
                raise Unavailable(f"the disk of {self._folder} is full")
            self._check_writable()
        except Exception as error:
            if not self._is_closed.is_set():
                self._complaints.note(error)
                self._fault = self._complaints.fault
        else:
            self._complaints.note(None)
            self._worked_at, self._fault = time.monotonic(), None
