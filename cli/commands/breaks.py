"""`specledger breaks`."""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer

lazy from ledger.inputs.moments import parse_moment

from .. import output
from ..batches import apply_to_each, gather_ids
from ..options import IdFile, Json, Reason, SourceName, read_books

Keys = Annotated[
    list[str] | None, typer.Argument(help="Keys from `breaks list`. - is standard input.")
]


def list_breaks(
    context: typer.Context,
    source: SourceName = None,
    all: Annotated[bool, typer.Option("--all", help="Also list closed breaks.")] = False,
    json: Json = False,
) -> None:
    """List the breaks that are open or accepted, oldest first.

    Example: specledger breaks list --source inventory
    """
    with read_books(context) as books:
        breaks = books.rows("breaks_list", source=source, closed_too=all, now=datetime.now(UTC))
        if not json:
            breaks = ({**found, "age": age_of(found)} for found in breaks)
        output.print_rows(breaks, ("key", "state", "age", "detail", "accepted_until"), json)


def accept(
    context: typer.Context,
    reason: Reason,
    until: Annotated[
        str, typer.Option(metavar="DATE", help="When the break counts as open again.")
    ],
    keys: Keys = None,
    zone: Annotated[str, typer.Option(help="The time zone of --until.")] = "UTC",
    file: IdFile = None,
    json: Json = False,
) -> None:
    """Accept breaks until a date, so that they do not fail a reconciliation.

    Example: specledger breaks accept bank/duplicate/seat-12a --until 2030-01-31 --reason "disputed"
    """
    end = parse_moment(until, zone, datetime.now(UTC), ahead=True)
    order = {"op": "accept_break", "reason": reason, "until": end}
    accepted = f"accepted until {end.isoformat()}"
    apply_to_each(context, order, "key", gather_ids(keys, file), json, lambda _: accepted)


def close(
    context: typer.Context,
    reason: Reason,
    keys: Keys = None,
    file: IdFile = None,
    json: Json = False,
) -> None:
    """Close breaks by hand. Each stays closed until its figures change.

    Example: specledger breaks close psp/chargeback/order-7 --reason "written off"
    """
    order = {"op": "close_break", "reason": reason}
    apply_to_each(context, order, "key", gather_ids(keys, file), json, lambda _: "closed")


def age_of(found: dict[str, Any]) -> str:
    seconds = found.get("age_seconds")
    if seconds is None:
        return ""
    for unit, size in (("d", 86_400), ("h", 3_600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
