"""Stopping branches whose tickets someone else has discarded, as a violation or a halt does."""

import asyncio
from contextlib import suppress
from functools import partial

from ledger import Ledger
from ledger.errors import Code, Refusal, SpecledgerError
from ledger.reads import lookups
from speculation.branch import Branch
from speculation.running import in_thread

_POLL_SECONDS = 0.25


async def watch(ledger: Ledger, branches: list[Branch]) -> None:
    """Until cancelled, fail each branch that has a discarded ticket, and so cannot be promoted."""
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        for branch in branches.copy():
            # A kill switch discards every ticket, so checking the oldest is enough.
            step = next((step for step in branch.live_steps() if step.has_run), None)
            if step is None or branch.state != "running":
                continue
            with suppress(SpecledgerError):  # The promotion will meet whatever is wrong.
                found = await in_thread(partial(ledger.look_up, lookups.ticket, ticket=step.ticket))
                if found.state == "DISCARDED" and not step.is_dropped and not branch.has_won:
                    message = f"ticket {step.ticket} was discarded while branch {branch.name} ran"
                    branch.fail(Refusal(Code.TICKET_CLOSED, message))
