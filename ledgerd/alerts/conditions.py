"""Alerts that are a state and no event. Each is told once, and again only after it has ended."""

from collections.abc import Iterator
from typing import NamedTuple

from ledger.errors import BrokenLog
from ledgerd import problems
from ledgerd.problems import Kind, Problem
from ledgerd.status import Survey


class Episode(NamedTuple):
    kind: Kind
    subject: str | None
    # What tells this episode from others of the same subject.
    mark: str


def conditions(survey: Survey) -> dict[Episode, Problem]:
    return {Episode(each.kind, each.subject, mark): each for each, mark in _marked(survey)}


def being_caught_up(told: frozenset[Episode], survey: Survey) -> set[Episode]:
    """A missed job's episode lasts until its late run is recorded, which would tell it again."""
    running = {job.job for job in survey.status.jobs if job.state == "running"}
    return {each for each in told if each.kind == "missed_job" and each.subject in running}


def broken_log(fault: BrokenLog) -> tuple[Episode, Problem]:
    text = f"The log cannot be read from event {fault.position:,}, so other alerts have stopped."
    problem = Problem("failed_audit", None, f"{text} See `specledger audit`.")
    return Episode("failed_audit", None, "broken log"), problem


def _marked(survey: Survey) -> Iterator[tuple[Problem, str]]:
    status = survey.status
    for lacking in status.missing_files:
        if lacking.position > survey.summary.last_imported_position:
            for day in lacking.missing_days:
                yield problems.missing_days(lacking.source, [day]), day
            if lacking.stale:
                yield problems.no_new_file(lacking.source), "stale"
    for source, since in status.failing_sources.items():
        yield problems.failed_reconciliation(source), str(since)
    for job in status.jobs:
        if job.state == "missed":
            yield problems.missed_job(job), str(job.last_scheduled_at)
    for undo in status.failed_undos:
        yield problems.failed_undo(undo), ""
    for stuck in problems.stuck_deliveries(status.stuck):
        yield stuck, ""
    if (audit := status.last_audit) is not None and not audit.ok:
        yield problems.failed_audit(audit), str(audit.failing_since)
