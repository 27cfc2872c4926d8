"""A lock between processes that serves the longest waiter first, and gives up after a time."""

import fcntl
import os
import struct
import time
from contextlib import suppress
from pathlib import Path

from ledger.errors import Unavailable

# A writer starts its turn by folding what the others wrote, so one command a turn is wasteful.
_TURN_SECONDS = 0.005
_NEXT_POLL_SECONDS = 0.0005
_LATER_POLL_SECONDS = 0.002

# The file has the last holder's signature, and then a claim to be next: when that waiter came,
# and when it last said so. A claim only orders the waiters, so a lost or torn one does no harm.
_SIGNATURE_BYTES = 16
_CLAIM = struct.Struct("dd")
_NO_CLAIM = bytes(_CLAIM.size)
_CLAIM_SECONDS = 0.1  # After that, its waiter has died or been stopped.
# Last comes a mark that the holder changes during long work.
_PROGRESS_AT = _SIGNATURE_BYTES + _CLAIM.size
_PROGRESS_BYTES = 8


class Turnstile:
    def __init__(self, folder: Path, name: str, timeout_ms: int) -> None:
        self._description = f"the {name} lock in {folder}"
        self._timeout_seconds = timeout_ms / 1000
        self._signature = os.urandom(_SIGNATURE_BYTES)
        self._turn_ends = 0.0
        try:
            self._lock = os.open(folder / f"{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise Unavailable(f"cannot write to {folder}: {error.strerror}") from error

    def __enter__(self) -> None:
        if not self.take_within(self._timeout_seconds):
            raise Unavailable(
                f"waited {self._timeout_seconds:g} s for {self._description}, "
                "which other processes hold"
            )

    def __exit__(self, *_: object) -> None:
        self.release()

    def take_within(self, seconds: float) -> bool:
        """The time starts again whenever the holder shows progress."""
        now = time.monotonic()
        if not (now < self._turn_ends and self.try_take()):
            if not self._wait_in_line(now, seconds):
                return False
            self._turn_ends = time.monotonic() + _TURN_SECONDS
        return True

    def show_progress(self) -> None:
        """While it is held: tell the waiters that long work, which has an end, is going on."""
        with suppress(OSError):
            os.pwrite(self._lock, os.urandom(_PROGRESS_BYTES), _PROGRESS_AT)

    def release(self) -> None:
        """It does nothing if we do not hold it."""
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def sign(self) -> bool:
        """While it is held. True if no other holder has signed since we did."""
        if os.pread(self._lock, _SIGNATURE_BYTES, 0) == self._signature:
            return True
        os.pwrite(self._lock, self._signature, 0)
        return False

    def try_take(self) -> bool:
        return try_lock(self._lock, fcntl.LOCK_EX)

    def close(self) -> None:
        os.close(self._lock)

    def _wait_in_line(self, came: float, seconds: float) -> bool:
        # A blocking flock cannot time out.
        progress = None
        while True:
            stored = os.pread(self._lock, _CLAIM.size, _SIGNATURE_BYTES)
            theirs_came, renewed = _CLAIM.unpack(stored.ljust(_CLAIM.size, b"\0"))
            now = time.monotonic()
            is_behind = any(stored) and theirs_came < came and 0 <= now - renewed < _CLAIM_SECONDS
            if (shown := os.pread(self._lock, _PROGRESS_BYTES, _PROGRESS_AT)) != progress:
                progress, deadline = shown, now + seconds
            is_late = now > deadline
            if not is_behind:
                if self.try_take():
                    if any(stored):
                        self._claim(_NO_CLAIM)
                    return True
                self._claim(_NO_CLAIM if is_late else _CLAIM.pack(came, now))
            if is_late:
                return False
            time.sleep(_LATER_POLL_SECONDS if is_behind else _NEXT_POLL_SECONDS)

    def _claim(self, claim: bytes) -> None:
        with suppress(OSError):  # Such as a full disk.
            os.pwrite(self._lock, claim, _SIGNATURE_BYTES)


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
