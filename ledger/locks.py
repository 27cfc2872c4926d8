"""A lock between processes that takes turns, and gives up after a time."""

import fcntl
import os
import time
from pathlib import Path

from ledger.errors import Unavailable

_POLL_SECONDS_MIN = 0.0001
_POLL_SECONDS_MAX = 0.002


class Turnstile:
    """Whoever waits holds the gate, so the holder cannot take the lock twice running."""

    def __init__(self, folder: Path, name: str, timeout_ms: int) -> None:
        self._description = f"the {name} lock in {folder}"
        self._timeout_seconds = timeout_ms / 1000
        self._signature = os.urandom(16)
        try:
            self._gate, self._lock = (
                os.open(folder / f"{name}.{part}", os.O_RDWR | os.O_CREAT, 0o600)
                for part in ("gate", "lock")
            )
        except OSError as error:
            raise Unavailable(f"cannot write to {folder}: {error.strerror}") from error

    def __enter__(self) -> None:
        deadline = time.monotonic() + self._timeout_seconds
        try:
            for descriptor in (self._gate, self._lock):
                if not try_lock(descriptor, fcntl.LOCK_EX):
                    self._wait_for(descriptor, deadline)
        finally:
            fcntl.flock(self._gate, fcntl.LOCK_UN)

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

    def _wait_for(self, descriptor: int, deadline: float) -> None:
        # A blocking flock cannot time out.
        pause = _POLL_SECONDS_MIN
        while not try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"another process has held {self._description} for {self._timeout_seconds:g} s"
                )
            time.sleep(pause)
            pause = min(pause * 2, _POLL_SECONDS_MAX)


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
