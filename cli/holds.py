"""The operator's commands for holds."""

from enum import StrEnum, auto
from typing import Annotated, Any

import typer

from ledger.errors import Code, Refusal, Unavailable

from . import output
from .options import Json, open_existing, open_source

_TABLE_COLUMNS = (
    "hold", "state", "downstream", "amount", "unit", "resource", "run", "expires_at", "receipt",
)  # fmt: skip


class HoldState(StrEnum):
    OUTSTANDING = auto()
    PROMOTED = auto()
    RELEASED = auto()
    EXPIRED = auto()


class Downstream(StrEnum):
    HELD = auto()
    ASKED = auto()
    CLEAR = auto()


def list_holds(
    context: typer.Context,
    state: Annotated[HoldState | None, typer.Option(help="Only holds in this state.")] = None,
    downstream: Annotated[
        Downstream | None, typer.Option(help="Only holds with this downstream status.")
    ] = None,
    run: Annotated[str | None, typer.Option(help="Only this run's holds.")] = None,
    tool: Annotated[str | None, typer.Option(help="Only this tool's holds.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, max=2**62, help="At most this many.")] = None,
    json: Json = False,
) -> None:
    """List holds, oldest first.

    Example: specledger holds list --downstream asked
    """
    from projections.books import open_books

    with (
        open_source(context) as source,
        output.progress_bar("Reading") as progress,
        open_books(*source, progress=progress) as books,
    ):
        holds = books.rows(
            "holds_list",
            state=state and state.value,
            downstream=downstream and downstream.value,
            run=run,
            tool=tool,
            hold=None,
            limit=limit,
        )
        if json:
            output.print_json_array(holds)
        else:
            output.print_table(_TABLE_COLUMNS, ([h[c] for c in _TABLE_COLUMNS] for h in holds))


def show(
    context: typer.Context,
    receipt: Annotated[str, typer.Argument(help="The hold's id.")],
    json: Json = False,
) -> None:
    """Show one hold, and what happened to it.

    Example: specledger holds show seat-12a
    """
    from projections.books import open_books

    with (
        open_source(context) as source,
        output.progress_bar("Reading") as progress,
        open_books(*source, progress=progress) as books,
    ):
        no_filters = dict.fromkeys(("state", "downstream", "run", "tool"))
        hold = next(books.rows("holds_list", hold=receipt, limit=1, **no_filters), None)
        if hold is None:
            raise Refusal(Code.NOT_FOUND, f"no hold was issued with the receipt {receipt}")
        history = list(books.rows("hold_history", hold=receipt))
    if json:
        output.print_json({**hold, "history": history})
        return
    output.print_fields(hold)
    output.say()
    output.print_table(list(history[0]), (list(row.values()) for row in history))


def release(
    context: typer.Context,
    receipts: Annotated[list[str], typer.Argument(help="The holds' ids.")],
    reason: Annotated[str, typer.Option(help="Why. It stays in the log for ever.")],
    again: Annotated[
        bool, typer.Option("--again", help="Ask even if the downstream has confirmed.")
    ] = False,
    json: Json = False,
) -> None:
    """Ask for holds to be released. Only the downstream's confirmation completes a release.

    Example: specledger holds release seat-12a --reason "the customer hung up"
    """
    from ledger.typed import new_id

    if not reason.strip():
        raise typer.BadParameter("say why the holds are released", param_hint="--reason")
    order = {"op": "release_hold", "reason": reason, "again": again}
    with open_existing(context) as ledger:
        results = ledger.apply_many(
            {**order, "id": new_id("release_hold"), "receipt": receipt} for receipt in receipts
        )
    for receipt, result in zip(receipts, results, strict=True):
        if json:
            output.print_json({**result, "hold": receipt})
        else:
            output.say(f"{receipt}: {describe_release(result)}")
    for result in results:
        if result.get("code") == "unavailable":
            raise Unavailable(f"{result['message']}. It is safe to run this again.")
    if not all(result["ok"] for result in results):
        raise typer.Exit(1)


def describe_release(result: dict[str, Any]) -> str:
    if not result["ok"]:
        return f"{result['code']}: {result['message']}"
    if result["downstream"] == "clear":
        return (
            f"release confirmed. The downstream holds nothing, and the hold is {result['state']}."
        )
    still = "still " if result["state"] == "outstanding" else ""
    return (
        f"release asked for, NOT confirmed by the downstream. The hold is {still}{result['state']}."
    )
