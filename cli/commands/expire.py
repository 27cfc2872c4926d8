"""`specledger expire`."""

import typer

lazy from ledger.model.ids import new_id
lazy from ledger.model.results import require_ok

from .. import output
from ..options import Json, open_existing


def expire(context: typer.Context, json: Json = False) -> None:
    """Record the expiries that are due.

    Example: specledger expire
    """
    with open_existing(context) as ledger:
        result = ledger.apply({"op": "expire", "id": new_id("expire")})
    if json:
        output.print_json(result)
    require_ok(result)
    if not json:
        output.say(
            f"Expired {output.count(result['expired'], 'ticket')}, with any holds of theirs."
        )
