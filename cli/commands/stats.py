"""`specledger stats`."""

import typer

from .. import output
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

_STATS = {
    "overall": "Speculations",
    "by_tool": "By tool",
    "sessions": "Tool sessions",
    "shadow": "In shadow: what allowing each tool would save",
    "boundaries": "Boundaries",
    "reasons": "Why nothing ran early, or a right guess was of no use",
}


def stats(
    context: typer.Context,
    period: PeriodName = None,
    since: Since = None,
    until: Until = None,
    zone: Zone = "UTC",
    json: Json = False,
    as_of: AsOf = None,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """Show what speculation has gained and wasted: hit rate, time saved, calls, tokens, boundaries.

    Example: specledger stats --since 7d
    """
    window = period_of(period, since, until, zone)
    with read_books(context, kafka, topic, as_of) as books:
        books.show_period(window)
        tables = {name: list(books.rows(f"stats/{name}")) for name in _STATS}
    if json:
        output.print_json(tables)
        return
    if not tables["overall"]:
        output.say("Nothing has been observed.")
    for number, (name, rows) in enumerate(pair for pair in tables.items() if pair[1]):
        if number:
            output.say()
        output.say(f"{_STATS[name]}:")
        output.print_rows(rows, list(rows[0]), json=False)
