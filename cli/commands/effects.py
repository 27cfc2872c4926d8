"""`specledger effects`."""

from enum import StrEnum, auto
from typing import Annotated, Any

import typer

lazy from ledger.delivery import cancelling

from .. import output
from ..batches import apply_to_each, exit_for, gather_ids, print_each
from ..options import IdFile, Json, Limit, Reason, Ref, open_existing, read_books, warn_if_unknown

_TABLE_COLUMNS = ("effect", "state", "tool", "amount", "net", "unit", "attempts", "changed_at")

Effects = Annotated[list[str] | None, typer.Argument(help="The effects' ids. - is standard input.")]


class EffectState(StrEnum):
    PENDING = auto()
    WITHHELD = auto()
    UNKNOWN = auto()
    APPLIED = auto()
    FAILED = auto()


def list_effects(
    context: typer.Context,
    state: Annotated[EffectState | None, typer.Option(help="Only effects in this state.")] = None,
    run: Annotated[str | None, typer.Option(help="Only this run's effects.")] = None,
    tool: Annotated[
        str | None, typer.Option(help="Only this tool's effects, and effects that call it.")
    ] = None,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """List effects and undos, oldest first, with what is left after compensation.

    Example: specledger effects list --state withheld
    """
    with read_books(context) as books:
        warn_if_unknown(books, run, tool)
        filters = {"state": state and state.value, "run": run, "tool": tool, "limit": limit}
        output.print_rows(books.rows("effects_list", **filters), _TABLE_COLUMNS, json)


def cancel(
    context: typer.Context,
    reason: Reason,
    effects: Effects = None,
    file: IdFile = None,
    asked: Annotated[
        bool,
        typer.Option("--asked", help="After a restore: you asked, and the downstream has none."),
    ] = False,
    json: Json = False,
) -> None:
    """Fail effects that were never sent. The later effects of their promotions fail too.

    Example: specledger effects cancel booking/seat-12a --reason "the customer withdrew"
    """

    def describe(result: dict[str, Any]) -> str:
        is_undo = "/undo/" in result["effect"]
        return "cancelled" if is_undo else "cancelled, with any later effects of its promotion"

    ids = gather_ids(effects, file)
    with open_existing(context) as ledger:
        results = cancelling.cancel(ledger, ids, reason, asked=asked)
    print_each(results, "effect", json, describe)
    exit_for(results)


def confirm(
    context: typer.Context,
    ref: Ref,
    effects: Effects = None,
    file: IdFile = None,
    json: Json = False,
) -> None:
    """Record that effects or undos were applied, in full, by hand.

    Example: specledger effects confirm booking/seat-12a/undo/1 --ref "refund 4471"
    """
    order = {"op": "record_effect", "outcome": "applied", "ref": ref}
    apply_to_each(context, order, "effect", gather_ids(effects, file), json, lambda _: "applied")


def reverse(
    context: typer.Context,
    reason: Reason,
    effects: Effects = None,
    file: IdFile = None,
    json: Json = False,
) -> None:
    """Record that applied effects or undos failed later. A refund can then be made again.

    Example: specledger effects reverse booking/seat-12a/undo/1 --reason "the card was closed"
    """
    order = {"op": "reverse_effect", "reason": reason}
    apply_to_each(context, order, "effect", gather_ids(effects, file), json, lambda _: "failed")


def resume(
    context: typer.Context,
    reason: Reason,
    effects: Effects = None,
    file: IdFile = None,
    json: Json = False,
) -> None:
    """Let withheld effects run again.

    Example: specledger effects resume booking/seat-12a --reason "the tool is fixed"
    """
    order = {"op": "resume_effect", "reason": reason}
    apply_to_each(context, order, "effect", gather_ids(effects, file), json, lambda _: "resumed")
