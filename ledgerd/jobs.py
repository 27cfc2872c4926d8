"""Running scheduled jobs, each as a `specledger` process, and never two of one job at once."""

import fcntl
import logging
import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ledger import Ledger
from ledger.errors import Unavailable
from ledger.home import Home
from ledger.model.ids import new_id
from ledger.model.results import require_ok
from ledger.reads import questions
from ledger.settings import Settings
from ledger.stores import lock_of
from ledger.stores.locks import try_lock
from ledgerd import schedule

_EARLIER_LOGS_KEPT = 14
_STOP_SECONDS = 5

_logger = logging.getLogger("specledger")


class _Running(NamedTuple):
    id: str
    process: subprocess.Popen[bytes]
    locks: ExitStack
    due: schedule.Due
    started_at: datetime
    deadline: float


class JobRunner:
    def __init__(self, ledger: Ledger, home: Home, settings: Settings) -> None:
        self.exit_statuses: dict[str, int] = {}
        self._ledger, self._home, self._jobs = ledger, home, settings.jobs
        self._running: dict[str, _Running] = {}
        self._saved_at = schedule.settings_saved_at(home)
        self._looked_at = datetime.now(UTC)
        self._next = self._next_times(self._looked_at)

    def start_due(self) -> None:
        now = datetime.now(UTC)
        if now < self._looked_at:  # The clock was put back, so our times may be far ahead.
            self._next = self._next_times(now)
        self._looked_at = now
        for name, next_time in self._next.items():
            if next_time is not None and next_time <= now and name not in self._running:
                try:
                    self._start(name, now)
                except OSError as error:
                    raise Unavailable(f"cannot start job {name}: {error}") from error

    def reap(self) -> bool:
        """Record the jobs that have ended. True while any is still running."""
        for name, running in list(self._running.items()):
            if (status := running.process.poll()) is not None:
                self._record(name, running, 128 - status if status < 0 else status)
                self._running.pop(name).locks.close()
            elif time.monotonic() > running.deadline:
                running.process.kill()
        return bool(self._running)

    def close(self) -> None:
        """A job that is cut short is not recorded, so the next worker runs it again."""
        for running in self._running.values():
            running.process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for running in self._running.values():
            try:
                running.process.wait(deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                running.process.kill()
                running.process.wait()
            running.locks.close()

    def _next_times(self, now: datetime) -> dict[str, datetime | None]:
        return {
            name: schedule.next_time(name, job, self._served(name, now))
            for name, job in self._jobs.items()
        }

    def _served(self, name: str, now: datetime) -> datetime:
        last = self._ledger.ask(questions.last_job_run, name)
        return schedule.served_until(name, self._jobs[name], last, self._saved_at, now)

    def _start(self, name: str, now: datetime) -> None:
        job, home = self._jobs[name], self._home
        home.jobs.mkdir(mode=0o700, exist_ok=True)
        with ExitStack() as unless_started:
            lock = os.open(schedule.lock_file(home, name), os.O_RDWR | os.O_CREAT, 0o600)
            unless_started.callback(os.close, lock)
            everywhere = unless_started.enter_context(closing(lock_of(home, f"job-{name}")))
            if not (try_lock(lock, fcntl.LOCK_EX) and everywhere.try_take()):
                return
            # Only now is it certain that no other worker has just run it.
            served = self._served(name, now)
            self._next[name] = schedule.next_time(name, job, served)
            if (due := schedule.due(name, job, served, now)) is None:
                return
            _set_aside(home.jobs / f"{name}.log")
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with os.fdopen(os.open(home.jobs / f"{name}.log", flags, 0o600), "wb") as log:
                # The job holds the lock too, in case it outlives this worker.
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "ledger.cli", "--home", home.path, *job.run],
                    cwd=home.path,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock],
                    start_new_session=True,
                )
            deadline = time.monotonic() + job.timeout_ms / 1000
            locks = unless_started.pop_all()
            self._running[name] = _Running(new_id("job"), process, locks, due, now, deadline)

    def _record(self, name: str, running: _Running, status: int) -> None:
        job = self._jobs[name]
        result = self._ledger.apply(
            {
                "op": "record_job",
                "id": running.id,
                "job": name,
                "cron": job.cron,
                "zone": job.zone,
                "scheduled_at": running.due.scheduled_at,
                "started_at": running.started_at,
                "missed": running.due.missed,
                "exit_status": status,
            }
        )
        require_ok(result)
        self.exit_statuses[name] = status
        if status:
            log = self._home.jobs / f"{name}.log"
            _logger.warning("job %s exited with status %d: see %s", name, status, log)


def _set_aside(log: Path) -> None:
    """NAME.log becomes NAME.log.1, that becomes NAME.log.2, and so on."""
    if not log.exists():
        return
    paths = [log, *(Path(f"{log}.{n}") for n in range(1, _EARLIER_LOGS_KEPT + 1))]
    for newer, older in reversed(list(pairwise(paths))):
        with suppress(FileNotFoundError):
            newer.replace(older)
