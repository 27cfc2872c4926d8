"""The command tree, and how errors become exit statuses."""

import logging
import os
import sys
from typing import Annotated

import typer

from ledger.errors import BadInput, SpecledgerError

from . import demo, holds, output, policy, reading, relay, writing

_CLOSED_PIPE = 141

app = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
holds_app = typer.Typer(help="List, show and release holds.", no_args_is_help=True)
policy_app = typer.Typer(help="Publish and show the policy.", no_args_is_help=True)


@app.callback()
def options(
    context: typer.Context,
    home: Annotated[
        str | None,
        typer.Option(
            envvar="SPECLEDGER_HOME",
            metavar="DIR",
            help="The ledger's folder; by default ./.specledger. It goes before the command.",
        ),
    ] = None,
) -> None:
    """A ledger and audit service for speculative tool calls. Start with `specledger demo`.

    Exit status: 0 fine; 1 a refusal or a finding; 2 bad usage or unreadable input;
    3 the store or the broker could not be reached.
    """
    if home == "":
        raise BadInput("--home is empty")
    context.obj = home


app.command()(demo.demo)
app.command()(writing.init)
app.command()(reading.status)
app.command()(writing.apply)
app.command("import")(writing.import_history)
app.command()(writing.expire)
app.command()(reading.audit)
app.command()(reading.query)
app.command()(reading.project)
app.command()(reading.rebuild)
app.command()(relay.relay)
holds_app.command("list")(holds.list_holds)
holds_app.command()(holds.show)
holds_app.command()(holds.release)
policy_app.command()(policy.publish)
policy_app.command()(policy.show)
app.add_typer(holds_app, name="holds")
app.add_typer(policy_app, name="policy")


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.warn(f"specledger: {record.getMessage()}")


def main() -> None:
    logging.getLogger("specledger").addHandler(_Warnings())
    try:
        try:
            _check_arguments()
            app(prog_name="specledger")
        finally:
            sys.stdout.flush()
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


def _check_arguments() -> None:
    for argument in sys.argv[1:]:
        if argument != argument.encode(errors="replace").decode():
            raise BadInput(f"the argument {argument} is not UTF-8")
