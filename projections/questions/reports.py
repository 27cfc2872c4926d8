"""Named reports: the files in `sql/reports`, each a question about a period."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Any

from cronsim import CronSim, CronSimError

from ledger.errors import BadInput
from ledger.inputs.moments import Period, parse_zone
from projections.books import Books
from projections.database import question_of, sql_names, sql_text

SAMPLE_SIZE = 25
_MISSED_COUNTED_MAX = 200_000


def questions() -> dict[str, str]:
    return {name: question_of(f"reports/{name}") for name in sql_names("reports")}


def report_sql(name: str) -> str:
    names = sql_names("reports")
    if (wanted := name.lower().replace("_", "-")) not in names:
        raise BadInput(f"there is no report {name!r}. There are: {', '.join(names)}")
    return sql_text(f"reports/{wanted}")


def prepare(
    books: Books, period: Period, *, seed: str = "", sample_size: int | None = None
) -> None:
    """Set the variables that a report reads, or a user's query that was made from one."""
    now = books.time()
    books.show_period(period)
    books.set_variables(
        since=period.since.isoformat() if period.since else "-infinity",
        close=min(period.until or now, now).isoformat(),
        seed=seed,
        sample_size=SAMPLE_SIZE if sample_size is None else sample_size,
    )


def report_query(books: Books, name: str) -> str:
    add_tables_for(books, sql := report_sql(name))
    return sql


def scope_of(books: Books, period: Period) -> str:
    first, last = books.opening + 1, books.position
    events = f"events {first:,} to {last:,}" if first <= last else "no events"
    if last == books.horizon < books.end:
        return f"Period: {period}, cut short by --as-of: {events}."
    is_open = period.until is not None and not books.has_passed(period)
    return f"Period: {period}, {events}." + " The log has not gone past it." * is_open


def add_tables_for(books: Books, sql: str) -> None:
    """These look past the period's close, so they are made for the queries that name them."""
    if "later_leaks" in sql:
        with books.showing(books.horizon):
            query = f"CREATE OR REPLACE TABLE later_leaks AS {sql_text('later_leaks')}"
            books.execute(query, {"closing": books.position})
    if "later_statements" in sql:
        with books.showing(books.horizon):
            books.execute(
                f"CREATE OR REPLACE TABLE later_statements AS {sql_text('later_statements')}"
            )
    if "missed_times" in sql:
        _add_missed_times(books)


def _add_missed_times(books: Books) -> None:
    """SQL cannot read a cron expression."""
    books.execute(
        "CREATE OR REPLACE TABLE missed_times (job VARCHAR, times BIGINT, "
        "first_due_at TIMESTAMPTZ, last_due_at TIMESTAMPTZ, caught_up_at TIMESTAMPTZ)"
    )
    # A run that was due before the close can end after it.
    with books.showing(books.horizon):
        gaps = [gap for run in list(books.rows("job_gaps")) for gap in _gaps(run)]
    if gaps:
        books.database.executemany("INSERT INTO missed_times VALUES (?, ?, ?, ?, ?)", gaps)


def _gaps(run: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """The times that this run stood in for, and if it was the last, those due since."""
    scheduled, since, close = run["scheduled_at"], run["since"], run["close"]
    spans: list[tuple[Iterator[datetime], datetime | None]] = [
        (islice(_times_before(run, scheduled), run["missed"]), run["finished_at"])
    ]
    if run["is_last"]:
        spans.append((takewhile(lambda time: time > scheduled, _times_before(run, close)), None))
    for times, caught_up_at in spans:
        recent = islice(takewhile(lambda time: time >= since, times), _MISSED_COUNTED_MAX)
        if missed := [time for time in recent if time < close]:
            yield run["job"], len(missed), missed[-1], missed[0], caught_up_at


def _times_before(run: dict[str, Any], moment: datetime) -> Iterator[datetime]:
    try:
        times = CronSim(run["cron"], moment.astimezone(parse_zone(run["zone"])), reverse=True)
    except CronSimError, BadInput:
        return  # Anyone can record a job, and one bad schedule must not hide the rest.
    yield from (time.astimezone(UTC) for time in times)
