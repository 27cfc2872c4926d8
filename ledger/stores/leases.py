"""A lock between a host's processes that a frozen holder cannot keep."""

import os
from contextlib import suppress
from pathlib import Path

from ledger.errors import Unavailable
from ledger.stores.locks import Turnstile


class FileLease:
    """For short turns that are safe to overlap, since a holder is not told when it loses one.

    An flock cannot be taken away. So whoever has waited a whole lease replaces the file.
    """

    def __init__(self, folder: Path, name: str, lease_ms: int) -> None:
        self._folder, self._name, self._lease_ms = folder, name, lease_ms
        self._path = folder / f"{name}.lock"
        self._turnstile, self._file = self._open()

    def __enter__(self) -> None:
        self._follow()
        try:
            self._turnstile.__enter__()
        except Unavailable:
            if self._is_current():
                with suppress(OSError):
                    self._path.unlink()
            self._follow()
            self._turnstile.__enter__()

    def __exit__(self, *_: object) -> None:
        self._turnstile.release()

    def try_take(self) -> bool:
        self._follow()
        return self._turnstile.try_take()

    def close(self) -> None:
        self._turnstile.close()

    def _open(self) -> tuple[Turnstile, os.stat_result | None]:
        # Looking first means that a file replaced meanwhile is not taken for ours.
        before = self._stat()
        return Turnstile(self._folder, self._name, self._lease_ms), before

    def _follow(self) -> None:
        while not self._is_current():
            stale, (self._turnstile, self._file) = self._turnstile, self._open()
            stale.close()

    def _is_current(self) -> bool:
        now = self._stat()
        return now is not None and self._file is not None and os.path.samestat(now, self._file)

    def _stat(self) -> os.stat_result | None:
        try:
            return self._path.stat()
        except FileNotFoundError:
            return None
