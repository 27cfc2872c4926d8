"""The command tree, and how errors become exit statuses."""

import gc
import io
import logging
import os
import sys
from collections.abc import Callable
from itertools import pairwise, takewhile
from typing import Annotated
lazy import traceback

import typer

from ledger.errors import BadInput, SpecledgerError

from . import output
from .commands import (
    alerts,
    apply,
    audit,
    backup,
    breaks,
    checkpoint,
    compensate,
    demo,
    downstream,
    effects,
    erase,
    expire,
    export,
    faults,
    gate,
    history,
    holds,
    import_,
    init,
    key,
    learn,
    mcp,
    policy,
    project,
    proposals,
    prove,
    qualify,
    query,
    rebuild,
    reconcile,
    relay,
    report,
    restore,
    rollout,
    sandbox,
    serve,
    settle,
    show,
    simulate,
    statement,
    stats,
    status,
    token,
    verify,
    worker,
)
from .help import CommandGroup, CommandsByJob

_UNEXPECTED = 4
_CLOSED_PIPE = 141
_SUBCOMMAND = "COMMAND [ARGS]"

app = typer.Typer(
    cls=CommandsByJob,
    subcommand_metavar=_SUBCOMMAND,
    rich_markup_mode=None,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def options(
    context: typer.Context,
    home: Annotated[
        str | None,
        typer.Option(
            envvar="SPECLEDGER_HOME",
            metavar="DIR",
            help="The ledger's folder, or a server's URL; by default ./.specledger. It goes first.",
        ),
    ] = None,
) -> None:
    """A ledger and audit service for speculative tool calls. Start with `specledger demo`.

    Exit status: 0 fine; 1 a refusal or a finding; 2 bad usage or unreadable input;
    3 the store, the broker or a downstream could not be reached; 4 an unexpected error.
    """
    if home == "":
        raise BadInput("--home is empty")
    context.obj = home


def _add_group(name: str, help: str, **commands: Callable[..., None]) -> None:
    group = typer.Typer(
        cls=CommandGroup, subcommand_metavar=_SUBCOMMAND, help=help, no_args_is_help=True
    )
    for command_name, command in commands.items():
        group.command(command_name)(command)
    app.add_typer(group, name=name)


app.command()(demo.demo)
app.command()(init.init)
app.command()(status.status)
app.command()(apply.apply)
app.command("import")(import_.import_history)
app.command()(expire.expire)
app.command()(worker.worker)
app.command()(reconcile.reconcile)
app.command()(compensate.compensate)
app.command()(audit.audit)
app.command()(show.show)
app.command()(history.history)
app.command()(report.report)
app.command()(query.query)
app.command()(key.key)
app.command()(checkpoint.checkpoint)
app.command()(prove.prove)
app.command()(verify.verify)
app.command()(export.export)
app.command()(erase.erase)
app.command()(project.project)
app.command()(rebuild.rebuild)
app.command()(relay.relay)
app.command()(serve.serve)
app.command()(backup.backup)
app.command()(restore.restore)
app.command()(settle.settle)
app.command()(stats.stats)
app.command()(learn.learn)
app.command()(qualify.qualify)
app.command()(faults.faults)
app.command()(simulate.simulate)
app.command()(gate.gate)
_add_group(
    "holds",
    "List, show, release and confirm holds.",
    list=holds.list_holds,
    show=holds.show,
    release=holds.release,
    confirm=holds.confirm,
)
_add_group(
    "effects",
    "List, cancel, confirm, reverse and resume effects.",
    list=effects.list_effects,
    cancel=effects.cancel,
    confirm=effects.confirm,
    reverse=effects.reverse,
    resume=effects.resume,
)
_add_group(
    "proposals",
    "List, approve and reject the undos that need a second person.",
    list=proposals.list_proposals,
    approve=proposals.approve,
    reject=proposals.reject,
)
_add_group(
    "breaks",
    "List, accept and close breaks.",
    list=breaks.list_breaks,
    accept=breaks.accept,
    close=breaks.close,
)
_add_group(
    "statement",
    "Show how a provider's file is read.",
    show=statement.show,
    rows=statement.rows,
    preset=statement.preset,
)
_add_group(
    "policy",
    "Draft, publish and show the policy.",
    draft=policy.draft,
    publish=policy.publish,
    show=policy.show,
)
_add_group(
    "rollout",
    "Widen a tool's traffic by gated steps, or shut it off.",
    status=rollout.status,
    advance=rollout.advance,
    halt=rollout.halt,
    cleanup=rollout.cleanup,
)
_add_group("mcp", "Speed up any MCP client.", proxy=mcp.proxy)
_add_group("sandbox", "Run a command in isolation.", run=sandbox.run, sweep=sandbox.sweep)
_add_group(
    "token",
    "Create, list and revoke tokens.",
    create=token.create_token,
    list=token.list_tokens,
    revoke=token.revoke_token,
)
_add_group("alerts", "Send alerts, and test their receivers.", send=alerts.send, test=alerts.test)
_add_group("downstream", "Test a downstream.", check=downstream.check)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.warn(f"specledger: {record.getMessage()}")


def main() -> None:
    # Rows and waiting requests outlive the young generation, and would cost full collections.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("specledger").addHandler(_Warnings())
    try:
        try:
            _check_arguments()
            app(prog_name="specledger")
        finally:
            sys.stdout.flush()
            gc.freeze()  # Python would go through every object once more as it exits.
    except SystemExit as exit:
        # Typer's status for a closed pipe is 1, which would read as a finding.
        sys.exit(_CLOSED_PIPE if isinstance(exit.__context__, BrokenPipeError) else exit.code)
    except SpecledgerError as error:
        output.warn(f"specledger: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        # Most likely the output itself failed, and would again as Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(_CLOSED_PIPE)
        output.warn(f"specledger: {error}")
        sys.exit(3)
    except Exception:
        # Python's own status for this is 1, which would read as a finding.
        output.warn(f"specledger: an unexpected error.\n{traceback.format_exc().rstrip()}")
        sys.exit(_UNEXPECTED)


def _check_arguments() -> None:
    ours = list(takewhile(lambda word: word != "--", sys.argv[1:]))
    # After an option, it may be that option's value.
    misplaced = (b.partition("=")[0] for a, b in pairwise(ours) if not a.startswith("-"))
    if "--home" in misplaced and not ours[0].startswith("-"):
        raise BadInput(f"--home goes first, as in: specledger --home DIR {ours[0]} ...")
    for argument in sys.argv[1:]:
        if argument != argument.encode(errors="replace").decode():
            raise BadInput(f"the argument {argument} is not UTF-8")
