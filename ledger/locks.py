"""A lock between processes that takes turns, and gives up after a time."""

import fcntl
import os
import time
from pathlib import Path

from ledger.errors import Unavailable

# A writer starts its turn by folding what the others wrote, so one command a turn is wasteful.
_TURN_SECONDS = 0.005
# All at the gate poll alike, or the newest would be favoured. The one that is next polls sooner.
_GATE_POLL_SECONDS = 0.002
_LOCK_POLL_SECONDS = 0.0005


class Turnstile:
    """Whoever waits holds the gate, so the holder cannot take the lock again after its turn."""

    def __init__(self, folder: Path, name: str, timeout_ms: int) -> None:
        self._description = f"the {name} lock in {folder}"
        self._timeout_seconds = timeout_ms / 1000
        self._signature = os.urandom(16)
        self._turn_ends = 0.0
        try:
            self._gate, self._lock = (
                os.open(folder / f"{name}.{part}", os.O_RDWR | os.O_CREAT, 0o600)
                for part in ("gate", "lock")
            )
        except OSError as error:
            raise Unavailable(f"cannot write to {folder}: {error.strerror}") from error

    def __enter__(self) -> None:
        now = time.monotonic()
        if now < self._turn_ends and self.try_take():
            return
        deadline = now + self._timeout_seconds
        try:
            self._wait_for(self._gate, deadline, _GATE_POLL_SECONDS)
            self._wait_for(self._lock, deadline, _LOCK_POLL_SECONDS)
        finally:
            fcntl.flock(self._gate, fcntl.LOCK_UN)
        self._turn_ends = time.monotonic() + _TURN_SECONDS

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """It does nothing if we do not hold it."""
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def sign(self) -> bool:
        """While it is held. True if no other holder has signed since we did."""
        if os.pread(self._lock, len(self._signature), 0) == self._signature:
            return True
        os.pwrite(self._lock, self._signature, 0)
        return False

    def try_take(self) -> bool:
        return try_lock(self._lock, fcntl.LOCK_EX)

    def close(self) -> None:
        os.close(self._gate)
        os.close(self._lock)

    def _wait_for(self, descriptor: int, deadline: float, pause: float) -> None:
        # A blocking flock cannot time out.
        while not try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"another process has held {self._description} for {self._timeout_seconds:g} s"
                )
            time.sleep(pause)


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
