"""When a job is due, and whether it has kept its schedule."""

import fcntl
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from cronsim import CronSim, CronSimError

from ledger.errors import BadInput
from ledger.home import Home
from ledger.model import instants
from ledger.reads.questions import JobRun
from ledger.settings import JobSettings, time_zone
from ledger.stores import lock_of
from ledger.stores.locks import try_lock

_LATENESS_ALLOWED = timedelta(minutes=2)
# Hosts' clocks differ a little, and that must not run a job twice.
_CLOCK_SKEW_ALLOWED = timedelta(minutes=2)
_MISSED_COUNTED_MAX = 10_000

type Outcome = Literal["ok", "found_something", "could_not_run"]


class Due(NamedTuple):
    scheduled_at: datetime
    missed: int


class JobStatus(msgspec.Struct):
    job: str
    state: Literal["waiting", "running", "ok", "failed", "missed"]
    last_scheduled_at: datetime | None
    last_exit_status: int | None
    due_at: datetime | None
    last_outcome: Outcome | None = None


def lock_file(home: Home, name: str) -> Path:
    return home.jobs / f"{name}.lock"


def outcome_of(exit_status: int) -> Outcome:
    if exit_status == 0:
        return "ok"
    return "found_something" if exit_status == 1 else "could_not_run"


def settings_saved_at(home: Home) -> datetime:
    try:
        return datetime.fromtimestamp(home.settings.stat().st_mtime, UTC)
    except OSError:
        return datetime.now(UTC)


def served_until(
    name: str, job: JobSettings, last: JobRun | None, saved_at: datetime, now: datetime
) -> datetime:
    """A job that has never run owes the times since the settings were saved."""
    served = saved_at if last is None else instants.to_datetime(last.scheduled_at)
    if served <= now + _CLOCK_SKEW_ALLOWED:
        return served
    # A clock ran ahead. Nothing says when it was mended, so the job owes its latest time.
    latest = next(_times(name, job, now, reverse=True), now)
    return latest.astimezone(UTC) - timedelta(seconds=1)


def next_time(name: str, job: JobSettings, after: datetime) -> datetime | None:
    moment = next(_times(name, job, after, reverse=False), None)
    return None if moment is None else moment.astimezone(UTC)


def due(name: str, job: JobSettings, served: datetime, now: datetime) -> Due | None:
    """However many times were missed, one run catches up."""
    earlier = (t.astimezone(UTC) for t in _times(name, job, now, reverse=True))
    owed = list(islice(takewhile(lambda time: time > served, earlier), _MISSED_COUNTED_MAX))
    return Due(owed[0], len(owed) - 1) if owed else None


def job_status(
    home: Home, name: str, job: JobSettings, last: JobRun | None, *, was_running: bool
) -> JobStatus:
    """Ask `is_running` before reading `last`, or a long run that ends in between looks missed."""
    now = datetime.now(UTC)
    due_at = next_time(name, job, served_until(name, job, last, settings_saved_at(home), now))
    status = JobStatus(name, "waiting", None, None, due_at)
    if last is not None:
        status.state = "failed" if last.exit_status else "ok"
        status.last_scheduled_at = instants.to_datetime(last.scheduled_at)
        status.last_exit_status = last.exit_status
        status.last_outcome = outcome_of(last.exit_status)
    if was_running:
        status.state = "running"
    elif due_at is not None and due_at + _LATENESS_ALLOWED < now:
        status.state = "missed"
    return status


def is_running(home: Home, name: str) -> bool:
    try:
        with lock_file(home, name).open("rb") as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def is_running_elsewhere(home: Home, name: str) -> bool:
    """For a store that several hosts share. A worker that finds the lock taken tries again."""
    with closing(lock_of(home, f"job-{name}")) as lock:
        return not lock.try_take()


def _times(name: str, job: JobSettings, start: datetime, *, reverse: bool) -> CronSim:
    try:
        return CronSim(job.cron, start.astimezone(time_zone(job.zone)), reverse)
    except CronSimError as error:
        raise BadInput(f"job {name}: {job.cron!r} is not a cron expression ({error})") from None
