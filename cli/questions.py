"""An auditor's questions: one id's story, the history, a report, or any SQL."""

from typing import TYPE_CHECKING, Annotated

import typer

from ledger.errors import BadInput

from . import output
from .batches import read_text
from .options import (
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
    open_source,
    parse_as_of,
    period_of,
    read_books,
)
from .tables import Destination, Format, FormatOption, Output

if TYPE_CHECKING:
    from projections.questions.story import Story

_PAGE_EVENTS = 100
_HISTORY_COLUMNS = ("position", "at", "actor", "command", "what")
# What a story shows of each view. `--json` has every column.
_SECTIONS = {
    "tickets": ("ticket", "state", "tool", "run", "revision", "branch", "step", "principal"),
    "holds": ("hold", "state", "downstream", "amount", "unit", "resource", "receipt"),
    "decisions": ("decision", "branch", "actor", "principal", "approval", "promotion"),
    "effects": ("effect", "state", "tool", "amount", "taken", "unit", "ref"),
    "breaks": ("key", "state", "detail", "accepted_by", "accepted_until", "accepted_reason"),
    "policy_tools": ("generation", "tool", "class", "needs_approval", "actor", "evidence"),
}


def show(
    context: typer.Context,
    id: Annotated[str, typer.Argument(help="Any receipt, run, effect or break.")],
    json: Json = False,
    as_of: AsOf = None,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """Tell the story of a ticket, hold, run, decision, receipt, effect, violation or break.

    Example: specledger show seat-12a
    """
    story = read_story(context, id, as_of, kafka, topic)
    if json:
        output.print_json(story)
        return
    output.say(f"{id}: {', '.join(story.kinds) or 'named only in refusals'}")
    for view, columns in _SECTIONS.items():
        if rows := getattr(story, view):
            output.say()
            output.print_rows(rows, columns, json=False)
    print_history(story)


def read_story(
    context: typer.Context,
    id: str,
    as_of: str | None = None,
    kafka: str | None = None,
    topic: str | None = None,
) -> "Story":
    from projections.questions.story import story_of

    point = parse_as_of(as_of)
    with open_source(context, kafka, topic) as source, output.progress_bar("Reading") as progress:
        return story_of(*source, id, point, progress)


def print_history(story: "Story") -> None:
    output.say()
    output.print_rows(story.history, _HISTORY_COLUMNS, json=False)


def history(
    context: typer.Context,
    run: Annotated[str | None, typer.Option(help="Only this run's events.")] = None,
    principal: Annotated[str | None, typer.Option(help="Only those of this one's runs.")] = None,
    actor: Annotated[str | None, typer.Option(help="Only what this one sent.")] = None,
    tool: Annotated[str | None, typer.Option(help="Only those of this tool's tickets.")] = None,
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
    from projections.questions.history import Filter, page_of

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
        shown = ", ".join(f'"{column}"' for column in _HISTORY_COLUMNS) if is_table else "*"
        destination.write(books, f"SELECT {shown} FROM ({page.sql})")
    if page.next_after is not None:
        destination.remark(f"There is more: add --after {page.next_after}")


def report(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="Leave it out to list them.")] = None,
    period: PeriodName = None,
    since: Since = None,
    until: Until = None,
    zone: Zone = "UTC",
    seed: Seed = "",
    size: SampleSize = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print its SQL, and run nothing.")] = False,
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
    from projections.questions import reports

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
    from projections.questions import reports
    from projections.questions.query import confined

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
    from projections.database import describe_views

    views = describe_views()
    if json:
        output.print_json_array(views)
        return
    for view in views:
        output.say(f"{view.view}: {view.question}")
        output.say(f"    {', '.join(view.columns)}")
