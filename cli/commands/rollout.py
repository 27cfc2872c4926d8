"""`specledger rollout`."""

from typing import Annotated

import typer
lazy import msgspec

from ledger.errors import BadInput
lazy from assurance import halting, rollout

from .. import output
from ..options import AnyTool, Json, Reason, open_existing, read_books

ToolName = Annotated[str, typer.Argument(metavar="TOOL", help="The tool's alias or digest.")]


def status(context: typer.Context, json: Json = False) -> None:
    """Show each tool's stage, and what it needs for the next.

    Example: specledger rollout status
    """
    with read_books(context) as books:
        rows = msgspec.to_builtins(rollout.status(books))
    output.print_rows(rows, ("tool", "class", "stage", "gate", "next", "blocked_by"), json)


def advance(context: typer.Context, tool: ToolName, json: Json = False) -> None:
    """Take a tool one step wider, if its gate has passed. This discards every live ticket.

    Example: specledger rollout advance airline.seat@1
    """
    with open_existing(context) as ledger:
        done = rollout.advance(ledger, tool)
    if json:
        output.print_json(done)
    else:
        output.say(f"{done.tool} is at {done.traffic}%, in generation {done.generation}.")


def halt(
    context: typer.Context,
    tool: AnyTool = None,
    everything: Annotated[bool, typer.Option("--all", help="Halt every tool.")] = False,
    reason: Reason = "halted by an operator",
    json: Json = False,
) -> None:
    """Shut a tool off at once: discard every live ticket, and withhold its open effects.

    Example: specledger rollout halt airline.seat@1 --reason "it books by itself"
    """
    if everything == (tool is not None):
        raise BadInput("give one tool, or --all")
    with open_existing(context) as ledger:
        halted = halting.halt(ledger, tool, reason)
    if json:
        output.print_json({"halted": halted})
        return
    for each in halted:
        output.say(f"{each.tool} is shut, by {each.violation}.")
    output.say(
        "`specledger rollout cleanup` lists what is left to do."
        if halted
        else "No tool was allowed, so nothing changed."
    )


def cleanup(context: typer.Context, json: Json = False) -> None:
    """List the holds to release, the effects to resume, cancel or undo, and the calls to review.

    Example: specledger rollout cleanup
    """
    with read_books(context) as books:
        rows = rollout.clean_up(books)
    if rows or json:
        output.print_rows(rows, ("action", "tool", "amount", "unit", "why", "command"), json)
    else:
        output.say("No violation or halt has left anything to clean up.")
        output.say("`specledger rollout status` shows which tools are still shut.")
