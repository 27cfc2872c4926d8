"""Commands that write to the ledger."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Annotated, Any

import typer

from ledger.errors import BadInput, Code, Refusal, Unavailable
from ledger.home import create_private
from ledger.stores import reader_of

from . import output
from .options import Json, Reason, home_of, open_existing, read_books

File = Annotated[str, typer.Argument(help="JSON Lines, one command a line. - is standard input.")]
Check = Annotated[
    bool, typer.Option("--check", help="Only look for bad lines, and record nothing.")
]


def init(context: typer.Context, json: Json = False) -> None:
    """Create a ledger, with a settings file. One that exists is left as it is.

    Example: specledger --home books init
    """
    from ledger import Ledger, settings

    home = home_of(context)
    reader = reader_of(home)
    created = not reader.exists()
    with Ledger.open(home):
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        create_private(home.settings, settings.TEMPLATE)
    if json:
        output.print_json({"home": str(home.path), "created": created})
    else:
        place = reader.name if settings.load_settings(home).store else home.path
        output.say(f"{'Created a ledger' if created else 'There is already a ledger'} in {place}")


def apply(context: typer.Context, file: File, check: Check = False, json: Json = False) -> None:
    """Apply commands, in order. Running a file again doubles nothing.

    Example: echo '{"op": "expire", "id": "sweep-1"}' | specledger apply --json -
    """
    _apply_file(context, file, check, json, imported=False)


def import_history(
    context: typer.Context, file: File, check: Check = False, json: Json = False
) -> None:
    """Apply history: each line also has `at`, which serves as the clock.

    Example: specledger --home books import history.jsonl
    """
    _apply_file(context, file, check, json, imported=True)


def expire(context: typer.Context, json: Json = False) -> None:
    """Record the expiries that are due.

    Example: specledger expire
    """
    from ledger.model.ids import new_id
    from ledger.model.results import require_ok

    with open_existing(context) as ledger:
        result = ledger.apply({"op": "expire", "id": new_id("expire")})
    if json:
        output.print_json(result)
    require_ok(result)
    if not json:
        output.say(
            f"Expired {output.count(result['expired'], 'ticket')}, with any holds of theirs."
        )


def erase(
    context: typer.Context,
    reason: Reason,
    run: Annotated[str | None, typer.Option(help="This run's bodies.")] = None,
    principal: Annotated[str | None, typer.Option(help="Those of all this one's runs.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even if an effect still needs its intent.")
    ] = False,
    json: Json = False,
) -> None:
    """Erase the stored bodies of a run or a principal, for good. The log stays whole.

    Example: specledger erase --principal user-7 --reason "request 2291"
    """
    if (run is None) == (principal is None):
        raise BadInput("give either --run or --principal")
    if principal is not None:
        with read_books(context) as books:
            books.require_known(principal=principal)
    with open_existing(context) as ledger:
        try:
            erasure = ledger.erase(run=run, principal=principal, reason=reason, force=force)
        except Refusal as refusal:
            if refusal.code is Code.UNAVAILABLE:
                raise Unavailable(
                    f"{refusal.message}. Copies may remain: run this again."
                ) from None
            raise
    if json:
        output.print_json(erasure)
    else:
        tickets = output.count(erasure.erased, "ticket")
        done = f"Erased the bodies of {tickets}" if erasure.erased else "No body was left to erase"
        output.say(f"{done}. No copy remains. The receipt is {erasure.id}")


def _apply_file(
    context: typer.Context, file: str, check: bool, json: bool, *, imported: bool
) -> None:
    from ledger.inputs.jsonl import apply_lines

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
    from ledger.api import Ledger
    from ledger.inputs.checking import Checker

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
