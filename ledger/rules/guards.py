"""Guards that several rules share."""

from collections.abc import Mapping

from ledger.errors import Code, Refusal
from ledger.model import instants
from ledger.model.commands import Decide, IssueDirectHold, IssueTicket, Promote, SetPlan
from ledger.model.events import PublishedTool
from ledger.state.records import Run, Ticket
from ledger.state.view import State


def find_run(state: State, name: str) -> Run:
    run = state.runs.get(name)
    if run is None:
        raise Refusal(Code.NOT_FOUND, f"there is no run {name}: open it with set_plan")
    return run


def find_ticket(state: State, id: str) -> Ticket:
    ticket = state.tickets.get(id)
    if ticket is None:
        raise Refusal(Code.NOT_FOUND, f"there is no ticket {id}")
    return ticket


def entry_for(tools: Mapping[str, PublishedTool], alias: str, digest: str) -> PublishedTool | None:
    """By its alias too, since a changed descriptor must not free a tool of its limits."""
    return tools.get(digest) or next((t for t in tools.values() if t.tool == alias), None)


def check_principal(
    run: Run, command: SetPlan | IssueTicket | IssueDirectHold | Decide | Promote
) -> None:
    if command.principal != run.principal:
        raise Refusal(
            Code.WRONG_PRINCIPAL,
            f"run {command.run} acts for {run.principal}, not for {command.principal}",
        )


def stale_revision(run: Run, command: SetPlan | IssueTicket | Decide | Promote) -> Refusal:
    return Refusal(
        Code.STALE_REVISION,
        f"run {command.run} is at revision {run.revision}, not {command.revision}",
    )


def check_open_revision(run: Run, command: IssueTicket | Decide | Promote) -> None:
    check_principal(run, command)
    if command.revision != run.revision:
        raise stale_revision(run, command)
    if run.promotion is not None:
        raise Refusal(
            Code.ALREADY_PROMOTED,
            f"revision {run.revision} of run {command.run} was promoted by {run.promotion}",
        )


def check_generation(state: State, ticket: Ticket, generation: int) -> None:
    if generation != ticket.generation:
        raise Refusal(
            Code.STALE_GENERATION,
            f"ticket {ticket.id} is generation {ticket.generation}, not {generation}",
        )
    # A newer generation discards the one before it, so a live ticket is the newest.
    if not (ticket.is_live or ticket.is_direct):
        newest = state.generation(ticket.run, ticket.branch, ticket.step)
        if newest != generation:
            raise Refusal(
                Code.STALE_GENERATION,
                f"ticket {ticket.id} is generation {generation}, and {newest} has been issued",
            )


def check_not_expired(ticket: Ticket) -> None:
    if ticket.state == "EXPIRED":
        when = instants.to_text(ticket.expires_at)
        raise Refusal(Code.EXPIRED, f"ticket {ticket.id} expired at {when}")


def check_live(ticket: Ticket) -> None:
    if not ticket.is_live:
        raise Refusal(Code.TICKET_CLOSED, f"ticket {ticket.id} is already {ticket.state}")
