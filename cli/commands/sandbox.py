"""`specledger sandbox`."""

import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from ledger.model.text import plain
lazy from ledger.inputs.moments import milliseconds
lazy from speculation import Exposure, Limits, Sandbox
lazy from speculation.left_out import not_kept
lazy from speculation.sandbox import scratch

from .. import output
from ..options import (
    Env,
    Json,
    home_of,
    variables_of,
)


def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(help="The command, after --.")],
    workspace: Annotated[
        str, typer.Option(metavar="DIR", help="The folder that the command gets a private view of.")
    ] = ".",
    timeout: Annotated[
        str, typer.Option(metavar="TIME", help="The time limit, like 30s or 5m.")
    ] = "60s",
    memory: Annotated[
        int, typer.Option(metavar="MB", help="The memory limit, for all processes together.")
    ] = 2_048,
    processes: Annotated[int, typer.Option(help="The most processes and threads at once.")] = 512,
    output_bytes: Annotated[int, typer.Option(help="The limit on stdout and stderr together.")] = 2
    ** 20,
    read_only: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Also show this folder, read-only. It can be repeated."),
    ] = None,
    hide: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Make this path look empty. It can be repeated."),
    ] = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Run a command with no network and no credentials, and report what it would have changed.

    Example: specledger sandbox run --workspace . --json -- make test
    """
    limits = Limits(
        seconds=milliseconds(timeout) / 1000,
        memory_mb=memory,
        processes=processes,
        output_bytes=output_bytes,
    )
    exposure = Exposure(
        read_only=read_only or (),
        hide=[*(hide or ()), home_of(context).path],
        env=variables_of(env),
    )
    with Sandbox(workspace, limits, exposure) as sandbox:
        outcome, left_out = sandbox.run(command), not_kept(sandbox)
    if json:
        output.print_json(msgspec.structs.asdict(outcome) | {"not_kept": left_out})
    else:
        for text, stream in ((outcome.stdout, sys.stdout), (outcome.stderr, sys.stderr)):
            for line in text.splitlines():
                print(plain(line.expandtabs()), file=stream)
        for change in outcome.changes:
            if not change.path.startswith(".git/"):
                output.say(f"{change.kind}: {change.path}")
        for sentence in left_out:
            output.say(f"left out of any patch: {sentence}")
        for path in outcome.hidden:
            output.say(f"hidden: {path}")
        for attempt in outcome.egress:
            output.say(
                f"{'GOT OUT' if attempt.got_out else 'blocked'}: {attempt.kind} {attempt.target}"
            )
        ending = f"exited with {outcome.exit_status}"
        ending = f"was killed at the limit on {outcome.limit}" if outcome.limit else ending
        output.say(f"It {ending}. The workspace is untouched.")
    if not outcome.ok:
        raise typer.Exit(1)


def sweep(json: Json = False) -> None:
    """Delete the sandboxes that a crash left. Each new sandbox does this too.

    Example: specledger sandbox sweep
    """
    swept = scratch.sweep()
    if json:
        output.print_json({"swept": swept})
    else:
        output.say(f"Swept {swept:,}.")
