"""When a job is due, and whether it has kept its schedule."""

import fcntl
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
from ledger.stores.locks import try_lock

_LATENESS_ALLOWED = timedelta(minutes=2)
_MISSED_COUNTED_MAX = 10_000


class Due(NamedTuple):
    scheduled_at: datetime
    missed: int


class JobStatus(msgspec.Struct):
    job: str
    state: Literal["waiting", "running", "ok", "failed", "missed"]
    last_scheduled_at: datetime | None
    last_exit_status: int | None
    due_at: datetime | None


def lock_file(home: Home, name: str) -> Path:
    return home.jobs / f"{name}.lock"


def served_until(home: Home, last: JobRun | None) -> datetime:
    """A job that has never run owes the times since the settings were saved."""
    if last is not None:
        return instants.to_datetime(last.scheduled_at)
    try:
        return datetime.fromtimestamp(home.settings.stat().st_mtime, UTC)
    except OSError:
        return datetime.now(UTC)


def next_time(name: str, job: JobSettings, after: datetime) -> datetime | None:
    moment = next(_times(name, job, after, reverse=False), None)
    return None if moment is None else moment.astimezone(UTC)


def due(name: str, job: JobSettings, served: datetime, now: datetime) -> Due | None:
    """However many times were missed, one run catches up."""
    earlier = (t.astimezone(UTC) for t in _times(name, job, now, reverse=True))
    owed = list(islice(takewhile(lambda time: time > served, earlier), _MISSED_COUNTED_MAX))
    return Due(owed[0], len(owed) - 1) if owed else None


def job_status(home: Home, name: str, job: JobSettings, last: JobRun | None) -> JobStatus:
    due_at = next_time(name, job, served_until(home, last))
    status = JobStatus(name, "waiting", None, None, due_at)
    if last is not None:
        status.state = "failed" if last.exit_status else "ok"
        status.last_scheduled_at = instants.to_datetime(last.scheduled_at)
        status.last_exit_status = last.exit_status
    if _is_running(home, name):
        status.state = "running"
    elif due_at is not None and due_at + _LATENESS_ALLOWED < datetime.now(UTC):
        status.state = "missed"
    return status


def _times(name: str, job: JobSettings, start: datetime, *, reverse: bool) -> CronSim:
    try:
        return CronSim(job.cron, start.astimezone(time_zone(job.zone)), reverse)
    except CronSimError as error:
        raise BadInput(f"job {name}: {job.cron!r} is not a cron expression ({error})") from None


def _is_running(home: Home, name: str) -> bool:
    try:
        with lock_file(home, name).open("rb") as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False
