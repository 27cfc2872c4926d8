"""Where a ledger stands and what needs attention, with no lock and no right to write."""

from datetime import datetime
from functools import partial
from typing import NamedTuple

import msgspec

from ledger.home import Home
from ledger.model import instants
from ledger.reads import inspection, questions
from ledger.settings import Settings, load_settings
from ledger.stores import require_ledger, server_of
from ledger.stores.delivery_errors import DeliveryError, read_errors
from ledger.write import backlog
from ledgerd import notes, schedule
from ledgerd.problems import Problem, problems_of
from ledgerd.schedule import JobStatus
lazy from ledger import Ledger
lazy from ledger.remote.client import Client


class LoopStatus(msgspec.Struct):
    name: str
    ok: bool
    restarts: int
    fault: str | None


class Status(msgspec.Struct):
    home: str
    ledger_id: str | None
    position: int
    last_recorded_at: str | None
    import_open: bool
    policy_generation: int
    live_tickets: int
    holds: dict[str, int]
    unverified: int
    effects: dict[str, int]
    expiry_due: bool
    breaks: dict[str, int]
    stuck: list[DeliveryError]
    jobs: list[JobStatus]
    refusals: dict[str, int]
    # From a server: each of its background loops.
    loops: list[LoopStatus] = []
    missing_files: list[questions.Shortfall] = []
    failing_sources: dict[str, datetime] = {}
    shut_tools: list[questions.ShutTool] = []
    failed_undos: list[str] = []
    # This home's records of calls that ran while the ledger was down.
    waiting_records: int = 0
    refused_records: int = 0
    last_audit: notes.AuditNote | None = None
    alerts_fault: notes.AlertsFault | None = None
    # What needs a person.
    problems: list[Problem] = []


class Survey(NamedTuple):
    """A status, and what it was made from."""

    status: Status
    summary: questions.Summary
    settings: Settings


def status(home: Home, ledger: Ledger | None = None) -> Status:
    if (url := server_of(home)) is not None:
        return Client(url).get("/v1/status", Status)
    return survey(home, ledger).status


def survey(home: Home, ledger: Ledger | None = None) -> Survey:
    require_ledger(home)
    settings, errors = load_settings(home), read_errors(home)
    jobs = settings.jobs
    running = {name for name in jobs if schedule.is_running(home, name)}
    summary = partial(questions.summary, deliveries=[error.id for error in errors], jobs=jobs)
    found = inspection.inspect(home, summary) if ledger is None else ledger.ask(summary)
    last = found.last_recorded_at
    standing = Status(
        home=str(home.path),
        ledger_id=found.ledger_id,
        position=found.position,
        last_recorded_at=None if last is None else instants.to_text(last),
        import_open=found.import_open,
        policy_generation=found.policy_generation,
        live_tickets=found.live_tickets,
        holds=found.holds,
        unverified=found.unverified,
        effects=found.effects,
        expiry_due=found.expiry_due,
        breaks=found.breaks,
        refusals=found.refusals,
        stuck=[error for error in errors if error.id in found.open_deliveries],
        jobs=[
            schedule.job_status(
                home, name, job, found.last_job_runs[name], was_running=name in running
            )
            for name, job in jobs.items()
        ],
        missing_files=found.shortfalls,
        failing_sources={
            name: since
            for name, since in notes.failing_sources(home).items()
            if name in settings.downstreams
        },
        shut_tools=found.shut_tools,
        failed_undos=found.failed_undos,
        waiting_records=len(backlog.waiting(home.backlog)),
        refused_records=len(backlog.refused(home.backlog)),
        last_audit=notes.last_audit(home),
        alerts_fault=notes.alerts_fault(home) if settings.alerts.is_on else None,
    )
    for job in standing.jobs if settings.store is not None else ():
        if job.state == "missed" and schedule.is_running_elsewhere(home, job.job):
            job.state = "running"
    standing.problems = list(problems_of(standing, jobs))
    return Survey(standing, found, settings)
