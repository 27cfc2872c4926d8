"""`specledger apply`."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Annotated, Any

import typer

from ledger.errors import BadInput, Unavailable
lazy from ledger.api import Ledger
lazy from ledger.inputs.checking import Checker
lazy from ledger.inputs.jsonl import apply_lines

from .. import output
from ..options import Json, home_of

File = Annotated[str, typer.Argument(help="JSON Lines, one command a line. - is standard input.")]
Check = Annotated[
    bool, typer.Option("--check", help="Only look for bad lines, and record nothing.")
]


def apply(context: typer.Context, file: File, check: Check = False, json: Json = False) -> None:
    """Apply commands, in order. Running a file again doubles nothing.

    Example: echo '{"op": "expire", "id": "sweep-1"}' | specledger apply --json -
    """
    apply_file(context, file, check, json, imported=False)


def apply_file(
    context: typer.Context, file: str, check: bool, json: bool, *, imported: bool
) -> None:
    outcomes: Counter[str] = Counter()
    is_closed = False
    with (
        _open_input(file) as stream,
        _applier(context, check, imported) as apply_many,
        output.progress_bar("Importing" if imported else "Applying") as progress,
    ):
        size = os.fstat(stream.fileno()).st_size if stream.seekable() else 0
        for results in apply_lines(stream, apply_many):
            fault = None
            for line, result in results:
                if json:
                    output.print_json(result)
                if result["ok"]:
                    outcomes["replayed" if "replayed" in result else "applied"] += 1
                elif result["code"] == "unavailable":
                    fault = fault or f"stopped at line {line}: {result['message']}"
                else:
                    outcomes["refused"] += 1
                    # Every later line would say the same.
                    if not (json or (result["code"] == "import_closed" and is_closed)):
                        is_closed |= result["code"] == "import_closed"
                        message = result["message"].removeprefix(f"line {line}: ")
                        earlier = " (the first answer: use a new id)" * ("replayed" in result)
                        output.say(f"line {line}: {result['code']}: {message}{earlier}")
            sys.stdout.flush()
            if fault is not None:
                raise Unavailable(f"{fault}. Once that is fixed, run the same input again.")
            # Results that go to a terminal, or that someone is typing for, are progress enough.
            if not (stream.isatty() or (json and sys.stdout.isatty())):
                progress(stream.tell() if size else 0, size)
    if check and not json:
        output.say(f"{output.count(outcomes.total(), 'command')}: {outcomes['refused']:,} invalid.")
    elif not json:
        output.say(
            f"{output.count(outcomes.total(), 'command')}: {outcomes['applied']:,} applied, "
            f"{outcomes['replayed']:,} already applied, {outcomes['refused']:,} refused."
        )
    if outcomes["refused"]:
        raise typer.Exit(1)


@contextmanager
def _applier(
    context: typer.Context, check: bool, imported: bool
) -> Iterator[Callable[[list[object]], list[dict[str, Any]]]]:
    if check:
        yield Checker(imported=imported).check_many
        return
    with Ledger.open(home_of(context)) as ledger:
        yield ledger.import_many if imported else ledger.apply_many


def _open_input(file: str) -> BufferedReader:
    try:
        return os.fdopen(0, "rb") if file == "-" else Path(file).open("rb")
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from None
