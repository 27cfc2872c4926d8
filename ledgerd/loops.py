"""Background loops, each on a thread. One that dies shows, and is started again."""

import logging
import threading
import time
from collections.abc import Callable

from ledger.complaints import Complaints
from ledger.errors import SpecledgerError
from ledgerd.status import LoopStatus

_RESTART_SECONDS_MIN = 1
_RESTART_SECONDS_MAX = 30
SILENT_SECONDS_MAX = 300


class _Pulse(Complaints):
    def __init__(self) -> None:
        super().__init__()
        self.noted_at = time.monotonic()

    def show_life(self) -> None:
        self.noted_at = time.monotonic()

    def note(self, error: BaseException | None) -> None:
        self.show_life()
        super().note(error)


class Loop:
    """`body` runs until `stop` is set, and notes in `complaints` whether all is well.

    One that `notes_often` counts as stuck once it has been silent for five minutes.
    """

    def __init__(
        self,
        name: str,
        body: Callable[[threading.Event, Complaints], None],
        *,
        notes_often: bool = False,
    ) -> None:
        self.name = name
        self._body, self._notes_often = body, notes_often
        self._complaints, self._restarts = _Pulse(), 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, seconds: float) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join(seconds)

    def status(self) -> LoopStatus:
        fault, silent = self._complaints.fault, time.monotonic() - self._complaints.noted_at
        if fault is None and self._notes_often and silent > SILENT_SECONDS_MAX:
            fault = f"it has not finished a round for {silent:.0f} s"
        return LoopStatus(
            self.name, fault is None and self._thread.is_alive(), self._restarts, fault
        )

    def _run(self) -> None:
        pause = _RESTART_SECONDS_MIN
        while not self._stop.is_set():
            started = time.monotonic()
            try:
                self._body(self._stop, self._complaints)
            except BaseException as error:
                if not isinstance(error, SpecledgerError) and self._complaints.fault is None:
                    logging.getLogger("specledger").exception("the %s loop died", self.name)
                self._complaints.note(error)
                self._restarts += 1
            if time.monotonic() - started > _RESTART_SECONDS_MAX:
                pause = _RESTART_SECONDS_MIN
            self._stop.wait(pause)
            pause = min(pause * 2, _RESTART_SECONDS_MAX)


def every(
    seconds: float, step: Callable[[], object]
) -> Callable[[threading.Event, Complaints], None]:
    def body(stop: threading.Event, complaints: Complaints) -> None:
        while not stop.is_set():
            step()
            complaints.note(None)
            stop.wait(seconds)

    return body
