"""`specledger erase`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from ledger.errors import BadInput, Code, Refusal, Unavailable
lazy from ledger.inputs.moments import parse_moment
lazy from reconciliation import forgetting
lazy from speculation.patches import leftovers

from .. import output
from ..options import Json, Reason, home_of, open_existing, read_books


def erase(
    context: typer.Context,
    reason: Reason,
    run: Annotated[str | None, typer.Option(help="Erase this run's intents and results.")] = None,
    principal: Annotated[
        str | None, typer.Option(help="Erase the intents and results of all this principal's runs.")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Erase this source's remembered rows instead."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="With --source, keep rows from this time on.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Erase even if an effect still needs its intent.")
    ] = False,
    json: Json = False,
) -> None:
    """Erase a run's or a principal's stored bodies, or a source's old rows. The log stays whole.

    Example: specledger erase --principal user-7 --reason "request 2291"
    """
    if [run, principal, source].count(None) != 2 or (source is None) != (until is None):
        raise BadInput("give either --run or --principal, or else --source and --until")
    if source is not None and until is not None:
        _erase_rows(context, source, until, reason, json)
        return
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
        if stuck := leftovers.sweep(ledger):
            raise Unavailable(
                f"the store has no copy, but a large patch may remain in {stuck[0]}: "
                "run this again as the user who owns that file"
            )
    if json:
        output.print_json(erasure)
    else:
        tickets = output.count(erasure.erased, "ticket")
        done = f"Erased the bodies of {tickets}" if erasure.erased else "No body was left to erase"
        output.say(f"{done}. The receipt is {erasure.id}")
        output.say("The store has no copy. Earlier backups and replicas still have theirs.")
        output.say("A workspace's journal keeps the files that its patches replaced.")


def _erase_rows(context: typer.Context, source: str, until: str, reason: str, json: bool) -> None:
    moment = parse_moment(until, "UTC", datetime.now(UTC))
    done = forgetting.erase(home_of(context), source, moment, reason)
    if json:
        output.print_json(done)
        return
    rows, files = output.count(done.rows, "row"), output.count(done.files, "file")
    output.say(f"Erased {rows} of {files}. The receipt is {done.receipt}")
    if done.kept:
        output.say(f"These files also have later rows, so they are kept: {', '.join(done.kept)}")
    output.say("The files themselves, and earlier backups, still have those rows.")
