"""`specledger report`."""

from typing import Annotated

import typer

lazy from projections.questions import reports

from .. import output
from ..options import (
    AsOf,
    Json,
    Kafka,
    PeriodName,
    SampleSize,
    Seed,
    Since,
    Topic,
    Until,
    Zone,
    period_of,
    read_books,
)
from ..tables import Destination, Format, FormatOption, Output


def report(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(help="The report's name. Leave it out to list the reports.")
    ] = None,
    period: PeriodName = None,
    since: Since = None,
    until: Until = None,
    zone: Zone = "UTC",
    seed: Seed = "",
    size: SampleSize = None,
    sql: Annotated[
        bool, typer.Option("--sql", help="Print the report's SQL, and run nothing.")
    ] = False,
    format: FormatOption = None,
    json: Json = False,
    file: Output = None,
    as_of: AsOf = None,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """Answer a named question about a period.

    Example: specledger report roll-forward --period last-quarter --zone Europe/Berlin
    """
    if name is None:
        listed = ({"report": n, "question": q} for n, q in reports.questions().items())
        output.print_rows(listed, ("report", "question"), json or format is Format.JSON)
        return
    text = reports.report_sql(name)
    if sql:
        print(text, end="")
        return
    destination, window = (
        Destination(context, format, json, file),
        period_of(period, since, until, zone),
    )
    with read_books(context, kafka, topic, as_of) as books:
        reports.prepare(books, window, seed=seed, sample_size=size)
        destination.remark(reports.scope_of(books, window))
        destination.write(books, reports.report_query(books, name))
