"""`specledger proposals`."""

from typing import Annotated

import typer

from .. import output
from ..batches import apply_to_each
from ..options import Json, Reason, read_books

_COLUMNS = ("proposal", "state", "target", "amount", "unit", "proposed_by", "reason")

Proposals = Annotated[list[str], typer.Argument(help="The proposals' ids.")]


def list_proposals(
    context: typer.Context,
    everything: Annotated[bool, typer.Option("--all", help="Decided ones too.")] = False,
    json: Json = False,
) -> None:
    """List the undos that wait for a second person.

    Example: specledger proposals list
    """
    with read_books(context) as books:
        rows = books.select("FROM proposals WHERE state = 'open' OR $all", {"all": everything})
        output.print_rows(rows, _COLUMNS, json)


def approve(context: typer.Context, proposals: Proposals, json: Json = False) -> None:
    """Queue the undos that someone else proposed, just as they were proposed.

    Example: specledger proposals approve proposal-7c1f
    """
    order = {"op": "approve_undos"}
    apply_to_each(
        context, order, "proposal", proposals, json, lambda r: f"queued {', '.join(r['effects'])}"
    )


def reject(
    context: typer.Context, proposals: Proposals, reason: Reason, json: Json = False
) -> None:
    """Turn proposals down, or withdraw your own.

    Example: specledger proposals reject proposal-7c1f --reason "the goods were delivered"
    """
    order = {"op": "reject_undos", "reason": reason}
    apply_to_each(context, order, "proposal", proposals, json, lambda _: "rejected")
