"""`specledger holds`."""

from enum import StrEnum, auto
from typing import Annotated, Any

import typer

from ledger.errors import BadInput, Code, Refusal, Unavailable
from ledger.stores import require_ledger
lazy from ledger.delivery import releasing

from .. import output
from ..batches import apply_to_each, exit_for, gather_ids, print_each
from ..options import IdFile, Json, Limit, Reason, Ref, home_of, read_books, warn_if_unknown
from .show import print_history, read_story

_TABLE_COLUMNS = (
    "hold", "state", "downstream", "amount", "unit", "resource", "run", "expires_at", "receipt",
)  # fmt: skip

Receipts = Annotated[list[str] | None, typer.Argument(help="The holds' ids. - is standard input.")]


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
    limit: Limit = None,
    json: Json = False,
) -> None:
    """List holds, oldest first.

    Example: specledger holds list --downstream asked
    """
    with read_books(context) as books:
        warn_if_unknown(books, run, tool)
        states = {"state": state and state.value, "downstream": downstream and downstream.value}
        holds = books.rows("holds_list", **states, run=run, tool=tool, limit=limit)
        output.print_rows(holds, _TABLE_COLUMNS, json)


def show(
    context: typer.Context,
    receipt: Annotated[str, typer.Argument(help="The hold's id.")],
    json: Json = False,
) -> None:
    """Show one hold, and what happened to it.

    Example: specledger holds show seat-12a
    """
    story = read_story(context, receipt)
    hold = next((hold for hold in story.holds if hold["hold"] == receipt), None)
    if hold is None:
        raise Refusal(Code.NOT_FOUND, f"no hold was issued with the receipt {receipt}")
    if json:
        output.print_json({**hold, "history": story.history})
        return
    output.print_fields(hold)
    print_history(story)


def release(
    context: typer.Context,
    reason: Reason,
    receipts: Receipts = None,
    file: IdFile = None,
    run: Annotated[str | None, typer.Option(help="Release this run's holds.")] = None,
    tool: Annotated[str | None, typer.Option(help="Release this tool's holds.")] = None,
    violation: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Release the holds that this violation affects."),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Ask even if the downstream has confirmed.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would happen, and do nothing.")
    ] = False,
    json: Json = False,
) -> None:
    """Release holds, at once where a downstream is bound. It is safe to run again.

    Example: specledger holds release seat-12a --reason "the customer hung up"
    """
    home = home_of(context)
    require_ledger(home)
    filters = {"run": run, "tool": tool, "violation": violation}
    has_filter = any(value is not None for value in filters.values())
    if has_filter == bool(receipts or file):
        raise BadInput("give either receipts or --file, or else --run, --tool or --violation")
    if has_filter:
        with read_books(context) as books:
            books.require_known(**filters)
            ids = [row["hold"] for row in books.rows("holds_to_release", **filters, again=again)]
    else:
        ids = gather_ids(receipts, file)

    if dry_run:
        results = releasing.preview_release(home, ids, again=again)
    else:
        with output.progress_bar("Releasing") as progress:
            results = releasing.release(home, ids, reason, again=again, progress=progress)
    print_each(results, "hold", json, _describe_preview if dry_run else _describe_release)
    if len(results) != 1 and not json:
        _print_summary(results, dry_run)
    if undelivered := sum("error" in result for result in results):
        raise Unavailable(
            f"{undelivered:,} not confirmed. Run this again, or leave it to a worker."
        )
    exit_for(results)


def confirm(
    context: typer.Context,
    ref: Ref,
    receipts: Receipts = None,
    file: IdFile = None,
    json: Json = False,
) -> None:
    """Record that holds were released by hand.

    Example: specledger holds confirm seat-12a --ref "airline case 4471"
    """

    def describe(result: dict[str, Any]) -> str:
        return _describe_release({**result, "downstream": "clear"})

    order = {"op": "confirm_release", "ref": ref}
    apply_to_each(context, order, "hold", gather_ids(receipts, file), json, describe)


def _describe_release(result: dict[str, Any]) -> str:
    state = result["state"]
    if result["downstream"] == "clear":
        return f"release confirmed. The downstream holds nothing, and the hold is {state}."
    still = "still " if state == "outstanding" else ""
    unbound = "No downstream is bound: release it there, then use `holds confirm`."
    why = result.get("error") or result.get("note") or unbound
    return f"release asked for, NOT confirmed by the downstream. The hold is {still}{state}. {why}"


def _describe_preview(result: dict[str, Any]) -> str:
    if result["downstream"] == "clear":
        return "already confirmed, so nothing would be sent."
    target = result["delivers_to"]
    action = f"be released at {target}" if target else "only be asked for: no downstream is bound"
    discard = " Its live ticket would be discarded." if result["discards_ticket"] else ""
    return f"{result['amount']} {result['unit']} would {action}.{discard}"


def _print_summary(results: list[dict[str, Any]], dry_run: bool) -> None:
    statuses = [result.get("downstream") for result in results]
    summary = {
        "already confirmed" if dry_run else "confirmed": statuses.count("clear"),
        "to release" if dry_run else "only asked for": statuses.count("asked"),
        "refused": statuses.count(None),
    }
    output.say(f"{output.count(len(results), 'hold')}: {output.counts(summary)}.")
