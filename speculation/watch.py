"""Noticing that someone else has discarded a branch's tickets, and whether its work may go on."""

import asyncio
from contextlib import suppress

from ledger.errors import Code, Refusal, SpecledgerError
from speculation.branch import Branch
from speculation.sweeps import may_run_again, standing_of
from speculation.tickets import Step

_POLL_SECONDS = 0.25


async def watch(branches: list[Branch]) -> None:
    """Until cancelled, fail each running branch that can no longer be promoted.

    One that can still run normally goes on until the choice, since its result informs that.
    """
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        for branch in branches.copy():
            # A kill switch discards every ticket, so checking the oldest is enough.
            step = next((step for step in branch.live_steps() if step.has_run), None)
            if step is not None and branch.state == "running":
                with suppress(SpecledgerError):  # The promotion will meet whatever is wrong.
                    await _check(branch, step)


async def _check(branch: Branch, step: Step) -> None:
    if (await standing_of(branch.issuer.logbook, step.ticket)).state != "DISCARDED":
        return
    branch.is_swept = await may_run_again(branch.issuer, branch.steps)
    may_go_on = branch.is_swept and branch.may_wait and not branch.is_awaited
    if not (may_go_on or step.is_dropped or branch.has_won):
        message = f"ticket {step.ticket} was discarded while branch {branch.name} ran"
        branch.fail(Refusal(Code.TICKET_CLOSED, message))
