"""`specledger settle`."""

from typing import Annotated

import typer

from ..batches import apply_to_each
from ..options import Json, Reason


def settle(
    context: typer.Context,
    receipt: Annotated[str, typer.Argument(help="The restore's or the reset's, from the audit.")],
    reason: Reason,
    json: Json = False,
) -> None:
    """Settle by hand the finding that a restore or a reset of the clock has left.

    Example: specledger settle restore-7c1f --reason "the airline confirmed that nothing moved"
    """
    order = {"op": "settle_finding", "reason": reason}
    apply_to_each(context, order, "receipt", [receipt], json, lambda _: "settled")
