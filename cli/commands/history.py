"""`specledger history`."""

from typing import Annotated

import typer

lazy from projections.questions.history import Filter, page_of

from ..options import (
    AsOf,
    Json,
    Kafka,
    PeriodName,
    Since,
    Topic,
    Until,
    Zone,
    period_of,
    read_books,
)
from ..tables import Destination, Format, FormatOption, Output

_PAGE_EVENTS = 100
HISTORY_COLUMNS = ("position", "at", "actor", "command", "what")


def history(
    context: typer.Context,
    run: Annotated[str | None, typer.Option(help="Only this run's events.")] = None,
    principal: Annotated[
        str | None, typer.Option(help="Only the events of this principal's runs.")
    ] = None,
    actor: Annotated[
        str | None, typer.Option(help="Only the events of this actor's commands.")
    ] = None,
    tool: Annotated[
        str | None, typer.Option(help="Only the events of this tool's tickets.")
    ] = None,
    type: Annotated[
        list[str] | None, typer.Option(help="Only this event type. It can be repeated.")
    ] = None,
    period: PeriodName = None,
    since: Since = None,
    until: Until = None,
    zone: Zone = "UTC",
    after: Annotated[
        int, typer.Option(min=0, max=2**62, metavar="POSITION", help="Start after this event.")
    ] = 0,
    limit: Annotated[
        int | None,
        typer.Option(min=1, max=2**62, help="The page's size: 100 on screen, else everything."),
    ] = None,
    format: FormatOption = None,
    json: Json = False,
    file: Output = None,
    as_of: AsOf = None,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """List events, oldest first, a page at a time.

    Example: specledger history --actor alice --period 2026-Q1 --type releaseOrdered
    """
    destination, window = (
        Destination(context, format, json, file),
        period_of(period, since, until, zone),
    )
    is_table = destination.format is Format.TABLE
    if limit is None and is_table and file is None:
        limit = _PAGE_EVENTS
    wanted = Filter(run=run, principal=principal, actor=actor, tool=tool, types=type or ())
    with read_books(context, kafka, topic, as_of) as books:
        books.show_period(window)
        page = page_of(books, wanted, after, limit)
        shown = ", ".join(f'"{column}"' for column in HISTORY_COLUMNS) if is_table else "*"
        destination.write(books, f"SELECT {shown} FROM ({page.sql})")
    if page.next_after is not None:
        destination.remark(f"There is more: add --after {page.next_after}")
