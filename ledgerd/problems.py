"""What needs a person, in the words that `status` and alerts share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

import msgspec

from ledger.model.text import cell_text
from ledger.settings import JobSettings
from ledger.stores.delivery_errors import DeliveryError
from ledgerd.notes import AuditNote
from ledgerd.schedule import JobStatus, outcome_of
lazy from ledgerd.status import LoopStatus, Status

type Kind = Literal[
    "break",
    "missing_file",
    "failed_reconciliation",
    "failed_job",
    "missed_job",
    "shut_tool",
    "withheld_effects",
    "failed_undo",
    "unrecorded_calls",
    "stuck_delivery",
    "failed_audit",
    "alerts_failing",
    "failing_loop",
    "cannot_record",
]

_STUCK_MINUTES = 5
_DAYS_SHOWN = 5


class Problem(msgspec.Struct):
    kind: Kind
    # The break, source, job, tool, downstream or loop, where it is about one.
    subject: str | None
    text: str


def problems_of(status: Status, jobs: Mapping[str, JobSettings]) -> Iterator[Problem]:
    if count := status.breaks["open"]:
        yield Problem("break", None, f"Open breaks: {count:,}. See `specledger breaks list`.")
    for lacking in status.missing_files:
        if lacking.missing_days:
            yield missing_days(lacking.source, lacking.missing_days)
        if lacking.stale:
            yield no_new_file(lacking.source)
    yield from map(failed_reconciliation, status.failing_sources)
    for job in status.jobs:
        if failure := failed_job(job.job, job.last_exit_status or 0, jobs):
            yield failure
        if job.state == "missed":
            yield missed_job(job)
    for shut in status.shut_tools:
        yield shut_tool(shut.tool, shut.violation)
    if count := status.effects["withheld"]:
        text = f"Withheld effects: {count:,}. See `specledger effects list --state withheld`."
        yield Problem("withheld_effects", None, text)
    yield from map(failed_undo, status.failed_undos)
    if count := status.refused_records:
        text = f"Calls that are off the books: {count:,}. See the home's backlog/*.refused."
        yield Problem("unrecorded_calls", None, text)
    yield from stuck_deliveries(status.stuck)
    if status.last_audit is not None and not status.last_audit.ok:
        yield failed_audit(status.last_audit)
    if (fault := status.alerts_fault) is not None:
        text = f"Alerts cannot be sent, since {cell_text(fault.since)}: {fault.error}."
        yield Problem("alerts_failing", None, text)


def missing_days(source: str, days: Sequence[str]) -> Problem:
    more = f" and {len(days) - _DAYS_SHOWN:,} more" if len(days) > _DAYS_SHOWN else ""
    text = f"Source {source} has no file for {', '.join(days[:_DAYS_SHOWN])}{more}."
    return Problem("missing_file", source, text)


def no_new_file(source: str) -> Problem:
    return Problem("missing_file", source, f"Source {source} was due a new file, and has none.")


def failed_reconciliation(source: str) -> Problem:
    """The error is left out, since it may quote a row."""
    advice = f"`specledger reconcile --source {source}` says why."
    return Problem("failed_reconciliation", source, f"Source {source} is not reconciled. {advice}")


def failed_job(name: str, exit_status: int, jobs: Mapping[str, JobSettings]) -> Problem | None:
    """None if the run went well, or if what it found is a problem in its own right."""
    if outcome_of(exit_status) == "could_not_run":
        what = f"could not run (exit status {exit_status})"
    elif exit_status and not (name in jobs and _shows_its_findings(jobs[name].run)):
        what = "found something (exit status 1)"
    else:
        return None
    return Problem("failed_job", name, f"Job {name} {what}. Its logs are in the home's jobs/.")


def missed_job(job: JobStatus) -> Problem:
    text = f"Job {job.job} was due at {cell_text(job.due_at)}, and has not run."
    return Problem("missed_job", job.job, text)


def shut_tool(tool: str, violation: str) -> Problem:
    return Problem("shut_tool", tool, f"Tool {tool} was shut by violation {violation}.")


def failed_undo(id: str) -> Problem:
    advice = "Compensate again, or `specledger settle` it."
    return Problem("failed_undo", id, f"Undo {id} failed at its downstream. {advice}")


def stuck_deliveries(errors: Iterable[DeliveryError]) -> Iterator[Problem]:
    """One for each downstream. Its own words are left out, since they may quote an intent."""
    cutoff = datetime.now(UTC) - timedelta(minutes=_STUCK_MINUTES)
    counts = Counter(e.downstream for e in errors if datetime.fromisoformat(e.since) <= cutoff)
    for name, count in sorted(counts.items()):
        text = (
            f"Deliveries to {name} that have failed for over {_STUCK_MINUTES} minutes: {count:,}."
        )
        yield Problem("stuck_delivery", name, text)


def failed_audit(note: AuditNote) -> Problem:
    at = cell_text(note.at.replace(microsecond=0))
    text = f"The audit failed at {at}: {', '.join(note.kinds)}. See `specledger audit`."
    return Problem("failed_audit", None, text)


def failing_loops(loops: Iterable[LoopStatus]) -> Iterator[Problem]:
    for loop in loops:
        if not loop.ok:
            text = f"The server's {loop.name} loop is failing: {loop.fault or 'it has stopped'}"
            yield Problem("failing_loop", loop.name, text)


def cannot_record(fault: str) -> Problem:
    return Problem("cannot_record", None, f"The server cannot record commands: {fault}")


def _shows_its_findings(run: Sequence[str]) -> bool:
    if run[0] == "audit":  # An audit of a topic, or of the past, leaves no note.
        return not any(word.startswith(("--as-of", "--kafka", "--topic")) for word in run)
    return run[0] in ("reconcile", "status")
