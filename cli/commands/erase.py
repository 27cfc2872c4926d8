"""`specledger erase`."""

from typing import Annotated

import typer

from ledger.errors import BadInput, Code, Refusal, Unavailable

from .. import output
from ..options import Json, Reason, open_existing, read_books


def erase(
    context: typer.Context,
    reason: Reason,
    run: Annotated[str | None, typer.Option(help="Erase this run's intents and results.")] = None,
    principal: Annotated[
        str | None, typer.Option(help="Erase the intents and results of all this principal's runs.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Erase even if an effect still needs its intent.")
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
