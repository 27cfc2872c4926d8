"""What each page shows. A view takes the query string, and gives its template's values."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import Any, NamedTuple

from ledger.errors import BadInput, Code, Refusal
from ledger.inputs.moments import Period, parse_period
from ledger.model.ids import new_id
from ledger.model.text import cell_text
from ledger.reads import lookups
from ledgerd import limited_sql
from ledgerd.http import reads
from ledgerd.service import Service
from projections.books import open_books
from projections.database import VIEWS, question_of
from projections.html.chart import holds_over_time
from projections.questions import reports
from projections.questions.conversation import CONVERSATION_COLUMNS, condensed
from projections.questions.story import Story, story_of
from projections.questions.tables import write_table

Query = dict[str, str]
View = Callable[[Service, Query], dict[str, Any]]
Download = Callable[[Service, Query], tuple[str, bytes]]

_ROWS_SHOWN = 100
_EVENTS_SHOWN = 2_000


class Revision(NamedTuple):
    title: str
    # Each branch's name, and whether it won.
    branches: dict[str, bool]
    # Each event, with its branch if it has one.
    events: list[tuple[str | None, dict[str, Any]]]


def overview(service: Service, query: Query) -> dict[str, Any]:
    audit, status = service.recent_audit(), service.status()
    with open_books(service.log, service.home) as books:
        chart = holds_over_time(books, Period(), 0)
        runs = list(books.rows("recent_runs"))
    return {"audit": audit, "status": status, "chart": chart, "runs": runs}


def story(service: Service, query: Query) -> dict[str, Any]:
    id = _needed(query, "id")
    try:
        told = story_of(service.log, service.home, id)
    except Refusal:
        if id == id.strip():
            raise
        told = story_of(service.log, service.home, id.strip())
    told = condensed(told)
    return {
        "story": told,
        "revisions": _side_by_side(told),
        "conversation_columns": CONVERSATION_COLUMNS,
        "events_shown": _EVENTS_SHOWN,
    }


def holds(service: Service, query: Query) -> dict[str, Any]:
    filters = {name: query.get(name) for name in ("state", "downstream", "run", "tool")}
    if not re.fullmatch(r"[0-9]{1,18}", before := query.get("before", str(2**59))):
        raise BadInput("`before` is a position")
    with open_books(service.log, service.home) as books:
        rows = list(books.rows("holds_page", **filters, before=int(before), limit=_ROWS_SHOWN + 1))
    older = {**query, "before": rows[-2]["position"]} if len(rows) > _ROWS_SHOWN else None
    return {"holds": rows[:_ROWS_SHOWN], "older": older}


def breaks(service: Service, query: Query) -> dict[str, Any]:
    with open_books(service.log, service.home) as books:
        found = books.rows(
            "breaks_list", source=None, closed_too="closed" in query, now=datetime.now(UTC)
        )
        rows = list(islice(found, 10 * _ROWS_SHOWN + 1))
    return {"breaks": rows[: 10 * _ROWS_SHOWN], "is_cut": len(rows) > 10 * _ROWS_SHOWN}


def report(service: Service, query: Query) -> dict[str, Any]:
    values: dict[str, Any] = {"questions": reports.questions(), "table": None, "fault": None}
    if "name" in query:
        terms = {name: query[name] for name in ("name", "period", "zone", "seed") if name in query}
        try:
            values |= {"table": _shown(reads.report(service, **terms)), "period": _period(query)}
        except BadInput as error:
            values["fault"] = str(error)
    return values


def sql(service: Service, query: Query) -> dict[str, Any]:
    table = fault = None
    try:
        table = _shown(reads.query(service, query["sql"])) if "sql" in query else None
    except BadInput as error:
        fault = str(error)
    views = {view: question_of(f"views/{view}") for view in VIEWS}
    return {"table": table, "fault": fault, "views": views, "limits": limited_sql}


def release(service: Service, query: Query) -> dict[str, Any]:
    """The release form. It carries the command's id, so submitting it twice releases once."""
    hold = None
    if "receipt" in query:
        hold = service.ledger.look_up(lookups.hold, hold=query["receipt"].strip())
    return {"hold": hold, "command_id": new_id("release_hold")}


def proof_file(service: Service, query: Query) -> tuple[str, bytes]:
    receipt = _needed(query, "receipt")
    name = re.sub(r"[^\w.-]", "_", receipt, flags=re.ASCII)
    return f"{name}.tlog-proof", reads.proof(service, receipt)["proof"].encode()


def report_file(service: Service, query: Query) -> tuple[str, bytes]:
    with open_books(service.log, service.home) as books:
        reports.prepare(books, _period(query), seed=query.get("seed", ""))
        table = write_table(books, reports.report_query(books, _needed(query, "name")), as_csv=True)
        return f"{query['name'].lower()}.csv", table.read_bytes()


PAGES: dict[str, View] = {
    "/": overview,
    "/show": story,
    "/holds": holds,
    "/breaks": breaks,
    "/reports": report,
    "/sql": sql,
    "/release": release,
}
DOWNLOADS: dict[str, Download] = {"/proof": proof_file, "/report.csv": report_file}


def _side_by_side(told: Story) -> list[Revision]:
    branch_of = {ticket["ticket"]: ticket["branch"] for ticket in told.tickets}
    winners = {(each["run"], each["revision"], each["branch"]) for each in told.promotions}
    revisions = []
    events = told.history[:_EVENTS_SHOWN]
    # What belongs to no revision, such as a violation, stays where it happened.
    plans, plan = [], (None, None)
    for event in events:
        plan = plan if event["revision"] is None else (event["run"], event["revision"])
        plans.append(plan)
    for (run, revision), group in groupby(zip(plans, events, strict=True), lambda pair: pair[0]):
        placed = [(branch_of.get(event["ticket"]), event) for _, event in group]
        branches = {name: (run, revision, name) in winners for name, _ in placed if name}
        revisions.append(Revision(f"{run}, revision {revision}" if run else "", branches, placed))
    return revisions


def _shown(table: limited_sql.Rows) -> limited_sql.Rows:
    rows = [list(map(cell_text, row)) for row in table.rows[: 10 * _ROWS_SHOWN]]
    return limited_sql.Rows(table.columns, rows, table.is_cut or len(rows) < len(table.rows))


def _period(query: Query) -> Period:
    return parse_period(
        query.get("period"), None, None, query.get("zone", "UTC"), datetime.now(UTC)
    )


def _needed(query: Query, name: str) -> str:
    if name not in query:
        raise Refusal(Code.INVALID, f"give the {name} to look for")
    return query[name]
