"""Batches observations for a moment, so that they share a commit and no agent waits for them."""

import logging
import os
import threading
from collections.abc import Callable, Iterable

import msgspec

from ledger.model.commands import Observation
from ledger.model.ids import new_id
from ledger.model.results import Result

_WAIT_SECONDS = 1
_PER_COMMAND = 100


class Observer:
    def __init__(self, apply_many: Callable[[Iterable[object]], list[Result]]) -> None:
        self._apply_many = apply_many
        self._waiting: list[Observation] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._process = os.getpid()

    def add(self, observation: Observation) -> None:
        with self._lock:
            self._waiting.append(observation)
            if self._thread is None:
                # Not a daemon, so that a program which ends without closing its ledger loses none.
                self._thread = threading.Thread(target=self._run, name="specledger", daemon=False)
                self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if (thread := self._thread) is not None and os.getpid() == self._process:
            thread.join()

    def _run(self) -> None:
        while True:
            self._closing.wait(_WAIT_SECONDS)
            with self._lock:
                batch, self._waiting = self._waiting, []
            self._record(batch)
            with self._lock:
                if not self._waiting:
                    self._thread = None
                    return

    def _record(self, batch: list[Observation]) -> None:
        commands = [
            {
                "op": "record_observations",
                "id": new_id("observations"),
                "observations": msgspec.to_builtins(batch[start : start + _PER_COMMAND]),
            }
            for start in range(0, len(batch), _PER_COMMAND)
        ]
        try:
            faults = [r["message"] for r in self._apply_many(commands) if not r["ok"]]
        except Exception as error:  # This thread must survive any error, for the next batch.
            faults = [str(error)]
        if faults:
            logging.getLogger("specledger").warning("observations were lost: %s", faults[0])
