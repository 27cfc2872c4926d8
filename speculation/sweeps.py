"""A new policy, or any tool's violation, discards every live ticket: those of bystanders too."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ledger.errors import SpecledgerError
from ledger.reads import lookups
from ledger.rules.guards import entry_for
from speculation.logbook import Logbook
from speculation.running import asking_ledger
from speculation.tickets import Issuer, Step
from speculation.tools import Tool

_SWEEPS = ("publish_policy", "report_violation")


async def standing_of(logbook: Logbook, ticket: str) -> lookups.TicketStanding:
    assert logbook.ledger is not None
    return await asking_ledger(partial(logbook.ledger.look_up, lookups.ticket, ticket=ticket))


async def may_hold_again(issuer: Issuer, hold: str, tool: Tool) -> bool:
    """Whether a sweep discarded this direct hold, and left its tool allowed."""
    was_listed = entry_for(issuer.policy, tool.name, tool.digest) is not None
    with suppress(SpecledgerError):
        cause = (await standing_of(issuer.logbook, hold)).discarded_by
        if cause in _SWEEPS and await issuer.read_outlook() is not None:
            entry = entry_for(issuer.policy, tool.name, tool.digest)
            return not was_listed if entry is None else entry.tool_class != "FORBIDDEN"
    return False


async def may_run_again(issuer: Issuer, steps: Sequence[Step]) -> bool:
    """Whether only a sweep ended these steps' tickets, and their tools are all still allowed.

    An operator who discards a ticket or releases a hold means the work to stop.
    """
    ran = [step for step in steps if step.has_run]
    with suppress(SpecledgerError):
        found = [await standing_of(issuer.logbook, s.ticket) for s in ran if not s.is_dropped]
        causes = {"discard" if each.is_dropped else each.discarded_by for each in found} - {None}
        if causes and causes.issubset(_SWEEPS):
            outlook = await issuer.read_outlook()
            entries = (issuer.policy.get(step.work.tool.digest) for step in ran)
            is_current = outlook is not None and outlook.revision == issuer.plan["revision"]
            return is_current and all(e and e.tool_class != "FORBIDDEN" for e in entries)
    return False
