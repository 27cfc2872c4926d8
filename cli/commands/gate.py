"""`specledger gate`."""

from typing import Annotated

import typer

lazy from assurance.gate import run_gate

from .. import output
from ..options import AnyTool, Json, open_existing
from ..signals import end_tidily


def gate(
    context: typer.Context,
    tool: AnyTool = None,
    interleavings: Annotated[
        int | None,
        typer.Option(min=1, help="How many to simulate. With fewer than 10,000 the gate fails."),
    ] = None,
    json: Json = False,
) -> None:
    """Judge whether a tool, or the whole ledger, may go further, and record the verdict.

    Example: specledger gate airline.seat@1
    """
    end_tidily()
    with open_existing(context) as ledger, output.progress_bar("Simulating") as progress:
        verdict = run_gate(ledger, tool, interleavings, progress)
    if json:
        output.print_json(verdict)
    else:
        for check in verdict.checks:
            output.say(f"{'ok  ' if check.ok else 'FAIL'}  {check.name:24}  {check.measured}")
        outcome = "passed" if verdict.ok else "failed"
        output.say(f"The gate {outcome} for {verdict.tool or 'the ledger'}: {verdict.gate}")
    raise typer.Exit(0 if verdict.ok else 1)
