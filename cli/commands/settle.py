"""`specledger settle`."""

from typing import Annotated

import typer

from ..batches import apply_to_each
from ..options import Json, Reason


def settle(
    context: typer.Context,
    receipt: Annotated[str, typer.Argument(help="The id that the finding names.")],
    reason: Reason,
    json: Json = False,
) -> None:
    """Settle by hand what a restore, a reset of the clock, a late hold or a failed undo left.

    Example: specledger settle restore-7c1f --reason "the airline confirmed that nothing moved"
    """
    order = {"op": "settle_finding", "reason": reason}
    apply_to_each(context, order, "receipt", [receipt], json, lambda _: "settled")
