"""`specledger status`."""

from itertools import groupby
from typing import Annotated

import typer

lazy import ledgerd.status
lazy from ledgerd.schedule import JobStatus
lazy from ledgerd.status import Status

from .. import output
from ..job_check import warn_of_bad_jobs
from ..options import Json, home_of

_STUCK_SHOWN = 5


def status(
    context: typer.Context,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 if something needs a person.")
    ] = False,
    json: Json = False,
) -> None:
    """Show where the ledger stands, whether its jobs ran, and what needs a person.

    Example: specledger status --check
    """
    found = ledgerd.status.status(home_of(context))
    if found.jobs:
        warn_of_bad_jobs(context)
    if json:
        output.print_json(found)
    else:
        _print_status(found)
    if check and found.problems:
        raise typer.Exit(1)


def _print_status(found: Status) -> None:
    output.print_fields(
        {
            "home": found.home,
            "ledger": found.ledger_id or "nothing is recorded yet",
            "events": f"{found.position:,}",
            "last recorded": found.last_recorded_at,
            "import": "open" if found.import_open else "closed",
            "policy": f"generation {found.policy_generation}"
            if found.policy_generation
            else "none",
            "live tickets": f"{found.live_tickets:,}",
            "holds": output.counts(found.holds),
            "unverified": f"{output.count(found.unverified, 'release')} asked for, not confirmed",
            "effects": output.counts(found.effects),
            "backlog": f"{output.count(found.waiting_records, 'call')} waiting to be recorded",
            "expiries": "some are due: run `specledger expire`" if found.expiry_due else "none due",
            "breaks": output.counts(found.breaks),
        }
    )
    for loop in found.loops:
        output.say(f"loop {loop.name}: {'ok' if loop.ok else f'FAILING. {loop.fault}'}")
    _print_stuck(found)
    _print_jobs(found)
    output.say()
    output.say("NEEDS A PERSON:" if found.problems else "Nothing needs a person.")
    for problem in found.problems:
        output.say(f"- {problem.text}")


def _print_stuck(found: Status) -> None:
    by_downstream = sorted(found.stuck, key=lambda error: error.downstream)
    for downstream, group in groupby(by_downstream, lambda error: error.downstream):
        errors = list(group)
        oldest = f", the oldest {_STUCK_SHOWN}" if len(errors) > _STUCK_SHOWN else ""
        output.say()
        output.say(f"STUCK at {downstream}: {len(errors):,}{oldest}")
        rows = ([e.id, e.failures, e.since, e.error] for e in errors[:_STUCK_SHOWN])
        output.print_table(["id", "failures", "since", "last error"], rows)


def _print_jobs(found: Status) -> None:
    if found.jobs:
        output.say()
        output.print_table(
            ["job", "state", "last scheduled", "exit status", "due"],
            (
                [
                    j.job,
                    _state_words(j),
                    j.last_scheduled_at,
                    j.last_exit_status,
                    j.due_at,
                ]
                for j in found.jobs
            ),
        )


def _state_words(job: JobStatus) -> str:
    if job.state == "failed":
        return "FOUND SOMETHING" if job.last_outcome == "found_something" else "COULD NOT RUN"
    return "DID NOT RUN" if job.state == "missed" else job.state
