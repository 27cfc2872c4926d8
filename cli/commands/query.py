"""`specledger query`."""

from typing import Annotated

import typer

from ledger.errors import BadInput
lazy from projections.database import describe_views
lazy from projections.questions import reports
lazy from projections.questions.query import confined

from .. import output
from ..batches import read_text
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


def query(
    context: typer.Context,
    sql: Annotated[
        str | None, typer.Argument(help="One SELECT, in DuckDB's dialect. - is standard input.")
    ] = None,
    list_views: Annotated[
        bool, typer.Option("--list", help="List the views and their columns.")
    ] = False,
    period: PeriodName = None,
    since: Since = None,
    until: Until = None,
    zone: Zone = "UTC",
    format: FormatOption = None,
    json: Json = False,
    file: Output = None,
    as_of: AsOf = None,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """Run read-only SQL over the views. With a period, filter by `in_period(position)`.

    Example: specledger query "SELECT state, count(*) FROM holds GROUP BY state"
    """
    if list_views == (sql is not None):
        raise BadInput("give one SELECT, or --list")
    if sql is None:
        _list_views(json or format is Format.JSON)
        return
    sql = read_text(sql) if sql == "-" else sql
    destination, window = (
        Destination(context, format, json, file),
        period_of(period, since, until, zone),
    )
    if window.since is not None and "in_period" not in sql.lower():
        raise BadInput(
            "the views reach back before the period: add `WHERE in_period(position)`, "
            "or give only --until"
        )
    with read_books(context, kafka, topic, as_of) as books:
        reports.prepare(books, window)
        reports.add_tables_for(books, sql)
        destination.write(books, confined(books, sql))


def _list_views(json: bool) -> None:
    views = describe_views()
    if json:
        output.print_json_array(views)
        return
    for view in views:
        output.say(f"{view.view}: {view.question}")
        output.say(f"    {', '.join(view.columns)}")
