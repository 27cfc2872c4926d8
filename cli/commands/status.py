"""`specledger status`."""

from itertools import groupby
from typing import TYPE_CHECKING

import typer

from .. import output
from ..job_check import warn_of_bad_jobs
from ..options import Json, home_of

if TYPE_CHECKING:
    from ledgerd.status import Status

_STUCK_SHOWN = 5


def status(context: typer.Context, json: Json = False) -> None:
    """Show where the ledger stands, what is stuck, and whether its jobs ran.

    Example: specledger status --json
    """
    import ledgerd.status

    found = ledgerd.status.status(home_of(context))
    if found.jobs:
        warn_of_bad_jobs(context)
    if json:
        output.print_json(found)
        return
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
            "expiries": "some are due: run `specledger expire`" if found.expiry_due else "none due",
            "breaks": output.counts(found.breaks),
        }
    )
    for loop in found.loops:
        output.say(f"loop {loop.name}: {'ok' if loop.ok else f'FAILING. {loop.fault}'}")
    _print_stuck(found)
    _print_jobs(found)


def _print_stuck(found: "Status") -> None:
    by_downstream = sorted(found.stuck, key=lambda error: error.downstream)
    for downstream, group in groupby(by_downstream, lambda error: error.downstream):
        errors = list(group)
        oldest = f", the oldest {_STUCK_SHOWN}" if len(errors) > _STUCK_SHOWN else ""
        output.say()
        output.say(f"STUCK at {downstream}: {len(errors):,}{oldest}")
        rows = ([e.id, e.failures, e.since, e.error] for e in errors[:_STUCK_SHOWN])
        output.print_table(["id", "failures", "since", "last error"], rows)


def _print_jobs(found: "Status") -> None:
    words = {"missed": "DID NOT RUN", "failed": "FAILED"}
    if found.jobs:
        output.say()
        output.print_table(
            ["job", "state", "last scheduled", "exit status", "due"],
            (
                [
                    j.job,
                    words.get(j.state, j.state),
                    j.last_scheduled_at,
                    j.last_exit_status,
                    j.due_at,
                ]
                for j in found.jobs
            ),
        )
