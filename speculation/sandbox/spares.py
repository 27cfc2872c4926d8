"""Sandboxes that are started ahead of need, for a workspace that is in steady use."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from ledger.errors import SpecledgerError
from speculation.sandbox.box import Sandbox

_SPARES_MAX = 4
_IDLE_SECONDS = 60
# Long enough for the winner's promotion to have the cores to itself.
_PROMOTION_SECONDS = 0.015


class Spares:
    def __init__(self) -> None:
        # Each with what it was made for, and the timer that ends it.
        self._waiting: dict[Sandbox, tuple[object, threading.Timer]] = {}
        self._repeats: weakref.WeakSet[Sandbox] = weakref.WeakSet()
        self._starting: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._has_served, self._process = False, os.getpid()
        weakref.finalize(self, _close_all, self._waiting, self._process)

    def take(self, purpose: object, new: Callable[[], Sandbox]) -> Sandbox:
        waiting = self._waiting.copy() if os.getpid() == self._process else {}
        fitting = (each for each, (made_for, _) in waiting.items() if made_for == purpose)
        sandbox = next((each for each in fitting if _withdraw(self._waiting, each)), None) or new()
        if self._has_served:
            self._repeats.add(sandbox)
        return sandbox

    def retire(self, used: Sandbox, purpose: object, new: Callable[[], Sandbox]) -> bool:
        """Close it, and say whether a spare is coming. After a first use, nothing is left."""
        self._has_served = True
        if used not in self._repeats or os.getpid() != self._process:
            used.close()
            return False
        # Not a daemon, so that the program's exit finds the spare, and closes it.
        starting = threading.Thread(target=self._replace, args=(used, purpose, new), daemon=False)
        starting.start()
        self._starting.add(starting)
        return True

    def close(self) -> None:
        for starting in list(self._starting):
            starting.join()
        _close_all(self._waiting, self._process)

    def _replace(self, used: Sandbox, purpose: object, new: Callable[[], Sandbox]) -> None:
        time.sleep(_PROMOTION_SECONDS)
        used.close()
        if len(self._waiting) >= _SPARES_MAX:
            return
        with suppress(SpecledgerError, OSError):
            spare = new()
            timer = threading.Timer(_IDLE_SECONDS, _close, [self._waiting, spare])
            timer.daemon = True
            try:
                spare.start()
                timer.start()
            except SpecledgerError, OSError, RuntimeError:  # The last, as the program ends.
                spare.close()
            else:
                self._waiting[spare] = purpose, timer


type _Waiting = dict[Sandbox, tuple[object, threading.Timer]]


def _withdraw(waiting: _Waiting, sandbox: Sandbox) -> bool:
    """Only one thread can succeed."""
    if (found := waiting.pop(sandbox, None)) is not None:
        found[1].cancel()
    return found is not None


def _close(waiting: _Waiting, sandbox: Sandbox) -> None:
    if _withdraw(waiting, sandbox):
        sandbox.close()


def _close_all(waiting: _Waiting, process: int) -> None:
    for sandbox in list(waiting) if os.getpid() == process else ():
        _close(waiting, sandbox)
