"""Each report against an answer worked out from the quarter's story, and the output formats."""

import csv
import io
from datetime import UTC, datetime
from hashlib import sha256

import polars as pl
import pytest

from ledger import BadInput
from ledger.inputs.moments import parse_period
from ledger.model.events import EffectQueued
from projections.books import open_books
from projections.questions import reports
from quarter import BREAK, job
from scenario import (
    Scenario,
    cli,
    cli_json,
    decide,
    forge,
    hold,
    plan,
    policy,
    promote,
    ready,
    record,
    report_break,
    source,
    stored_events,
    ticket,
    tool,
    violation,
    wait,
)

NOW = datetime(2026, 5, 15, 23, 30, tzinfo=UTC)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def report(home, name, columns, period="2026-Q1", zone="UTC", **options):
    window = parse_period(period, None, None, zone, NOW)
    with open_books(*source(home)) as books:
        reports.prepare(books, window, **options)
        rows = books.select(reports.report_query(books, name))
        return [tuple(row[column] for column in columns.split()) for row in rows]


ANSWERS = {
    "roll-forward": (
        "unit tool measure opening issued promoted released expired closing balances",
        [("EUR", "seat", "holds", 2, 4, 3, 1, 1, 1, True),
         ("EUR", "seat", "amount", 30, 650, 600, 50, 10, 20, True)],
    ),
    "losing-effects": ("seen_by ticket run", [("bank", "rival", "trip")]),
    "approvals": (
        "effect needs_approval approval decided_by first_ran_at approved_first",
        [("won/seat", False, "case-7", "sam", at("2026-01-01T00:11:30"), True),
         ("won/fee", True, "case-7", "sam", at("2026-01-01T00:11:30"), True)],
    ),
    "policy-changes": (
        "actor tool change fields class violation evidence",
        [("olga", "seat", "changed", ["class"], "FORBIDDEN", "leak",
          [{"kind": "contract", "ref": "a run"}]),
         ("adam", "pay", "removed", None, None, None, None),
         ("adam", "seat", "reinstated", ["class", "hold", "reinstate"], "BOUNDED_HOLD", None,
          [{"kind": "contract", "ref": "a run"}])],
    ),
    "manual-actions": (
        "actor action subject amount reason",
        [("olga", "resumption", "second-won/second-hold", None, "checked"),
         ("olga", "cancellation", "third-won/third-hold", None, "not wanted"),
         ("olga", "compensation", "won/seat", 30, "a mistake"),
         ("olga", "release", "kept", 20, "asked to")],
    ),
    "uncleared-holds": ("hold expired_at", [("carried", at("2026-03-26T17:46:40"))]),
    "release-times": ("tool confirmed median_seconds waiting", [("seat", 1, 90, 3)]),
    "violations": (
        "violation actor exposed_tickets ran_before ran_after still_withheld undone reinstated_at",
        [("leak", "olga", 6, 1, 1, 0, 1, at("2026-03-01"))],
    ),
    "violation-effects": (
        "effect state ran taken undone net",
        [("second-won/second-hold", "applied", "after", 200, 0, 200),
         ("third-won/third-hold", "failed", None, None, None, None),
         ("won/seat", "applied", "before", 80, 30, 50)],
    ),
    "effects-at-close": (
        "effect standing net changed_at",
        [("won/seat", "compensated", 50, at("2026-02-02")),
         ("won/fee", "unknown", None, at("2026-01-01T00:11:30")),
         ("third-won/third-hold", "failed", None, at("2026-02-02"))],
    ),
    "net-amounts": (
        "unit tool taken undone net unknown",
        [("EUR", "book", 280, 30, 250, 0), (None, "pay", 0, 0, 0, 1)],
    ),
    "refusals": (
        "code op refusals", [("already_promoted", "promote", 1), ("over_limit", "issue_hold", 1)]
    ),
    "imports": ("actor commands", []),
    "missed-jobs": (
        "problem times first_due_at last_due_at exit_status",
        [("missed", 2, at("2026-01-12T03:00"), at("2026-01-19T03:00"), None),
         ("failed", 1, at("2026-01-26T03:00"), at("2026-01-26T03:00"), 3),
         ("missed", 9, at("2026-02-02T03:00"), at("2026-03-30T03:00"), None)],
    ),
    "open-breaks": ("key state excess accepted_by", [(BREAK, "accepted", 50, "olga")]),
    "accepted-breaks": (
        "key actor reason state_at_close", [(BREAK, "olga", "disputed", "accepted")]
    ),
}  # fmt: skip


# The tests of journals and of refunds have the answers for `coverage` and `undo-approvals`.
@pytest.mark.parametrize(
    "name", sorted(reports.questions().keys() - {"sample", "coverage", "undo-approvals"})
)
def test_a_reports_known_answer(quarter, name):
    columns, answer = ANSWERS[name]
    assert report(quarter, name, columns) == answer


def test_other_periods(quarter):
    assert report(quarter, "imports", "actor commands", "2025") == [("importer", 4)]
    assert report(quarter, "accepted-breaks", "key", "2026-04") == [(BREAK,)]
    assert report(quarter, "accepted-breaks", "key", "2026-05") == []
    assert report(quarter, "open-breaks", "key state", "2026-06") == [(BREAK, "open")]
    assert report(quarter, "open-breaks", "key", "2025") == []
    assert report(quarter, "violations", "violation", "2026-03") == []
    terms = "opening issued closing"
    assert report(quarter, "roll-forward", terms, "2026-Q2")[0] == (1, 1, 1)
    # In New York the first holds are last year's, and April's is still March's.
    assert report(quarter, "roll-forward", terms, zone="America/New_York")[0] == (2, 3, 1)


def test_anyone_can_draw_the_sample_again(quarter):
    drawn = set()
    for seed in map(str, range(6)):
        rows = report(quarter, "sample", "receipt what", seed=seed, sample_size=2)
        ranked = sorted(
            ["won", "second-won", "third-won"],
            key=lambda receipt: sha256(f"{seed}\n{receipt}".encode()).hexdigest(),
        )
        assert {receipt for receipt, _ in rows} == set(ranked[:2])
        drawn.add(ranked[2])
    assert len(drawn) > 1
    trail = [
        what for receipt, what in report(quarter, "sample", "receipt what") if receipt == "won"
    ]
    assert trail == [row["what"] for row in cli_json(quarter, "history", "--run", "trip")]


@pytest.mark.parametrize(
    ("id", "why"),
    [("rival", "not promoted"), ("old", "replaced by new"), ("brief", "had expired")],
)
def test_a_losers_effect_in_a_forged_log_is_reported(scene, id, why):
    scene.given(hold("rival", branch="b"), ticket("brief", branch="c", ttl_ms=1), wait(seconds=1))
    scene.given(ticket("old"), ready(hold("new"), 2), decide(), promote(tickets={"new": 2}))
    events = stored_events(scene.home)
    next(event for event in events if isinstance(event, EffectQueued)).ticket = id
    forge(scene.home, events)

    [(seen_by, found, reason)] = report(scene.home, "losing-effects", "seen_by ticket why", None)
    assert (seen_by, found) == ("ledger", id) and why in reason


@pytest.mark.parametrize(
    ("name", "zone", "since", "until"),
    [
        ("2026", "UTC", "2026-01-01", "2027-01-01"),
        ("2026 q4", "UTC", "2026-10-01", "2027-01-01"),
        ("2026-3", "Europe/Berlin", "2026-02-28T23:00", "2026-03-31T22:00"),
        ("2026-02-28", "UTC", "2026-02-28", "2026-03-01"),
        ("last-quarter", "UTC", "2026-01-01", "2026-04-01"),
        ("Last year", "UTC", "2025-01-01", "2026-01-01"),
        ("yesterday", "Asia/Tokyo", "2026-05-14T15:00", "2026-05-15T15:00"),
    ],
)
def test_a_period(name, zone, since, until):
    assert parse_period(name, None, None, zone, NOW)[:2] == (at(since), at(until))


@pytest.mark.parametrize(
    "terms",
    [
        ("2026-13",),
        ("2026-Q5",),
        ("0001",),
        ("",),
        ("2026", "2026-01-01"),
        (None, "today", "today"),
    ],
)
def test_a_bad_period(terms):
    with pytest.raises(BadInput, match="period"):
        parse_period(*[*terms, None, None][:3], "UTC", NOW)


def test_a_reports_sql_is_a_query_to_start_from(quarter):
    period = ["--period", "2026-Q1"]
    for name in ("uncleared-holds", "missed-jobs", "sample"):
        sql = cli(quarter, "report", name, "--sql").stdout
        done = cli(quarter, "report", name, *period, "--json")
        assert (
            cli(quarter, "query", *period, "--json", "-", input=sql).stdout == done.stdout != "[]\n"
        )
    assert "2026-01-01T00:00:00+00:00 to before 2026-04-01T00:00:00+00:00 (UTC)" in done.stderr
    assert "in_period" in cli(quarter, "query", "FROM holds", *period, status=2).stderr
    assert "roll-forward" in cli(quarter, "report", "rollforward", status=2).stderr


def test_the_views_are_listed_with_their_columns(home):
    views = {view["view"]: view for view in cli_json(home, "query", "--list")}
    assert views["holds"]["columns"]["amount"] == "BIGINT"
    assert all(view["question"] for view in views.values()) and "log.hold_ticket" in views


def test_a_file_keeps_exact_numbers_and_is_not_spoilt_by_a_failure(quarter, tmp_path):
    sql = "SELECT sum(n) AS total, [total] AS list FROM (VALUES (9007199254740993), (2)) t(n)"
    for suffix, read in (
        ("parquet", pl.read_parquet),
        ("json", pl.read_json),
        ("CSV", pl.read_csv),
    ):
        file = tmp_path / f"out.{suffix}"
        cli(quarter, "query", sql, "--output", file)
        cli(quarter, "query", "SELECT error('no')", "--output", file, status=2)
        assert read(file)["total"][0] == 9007199254740995
    assert "--format" in cli(quarter, "query", sql, "-o", tmp_path / "out.xlsx", status=2).stderr


def test_users_text_is_no_formula_in_a_spreadsheet(scene):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " \n=1", "\uff1d1"]
    others = {
        "a=b": "a=b",
        'a",\r\nb': 'a",\nb',
        "\x1b[2J\x9b": "\ufffd[2J\ufffd",
        "\r=1": "\ufffd=1",
    }
    scene.given(*(plan(run=text) for text in [*formulas, *others]))
    sql = """SELECT run AS "=x", -1 AS n, [run] AS list FROM log.plan_set WHERE run != 'trip'"""

    header, *rows = csv.reader(io.StringIO(cli(scene.home, "query", sql, "--format", "csv").stdout))

    assert header == ["'=x", "n", "list"]
    assert [row[0] for row in rows] == [*(f"'{text}" for text in formulas), *others.values()]
    assert rows[0][1:] == ["-1", '["=1+1"]']


def test_an_acceptance_counts_for_as_long_as_it_ran(home):
    scene, key = Scenario(home, at("2026-01-01")), "bank/unpromoted_effect/ext"
    accept = {"op": "accept_break", "key": key, "reason": "disputed"}
    scene.given(report_break("ext"), {**accept, "id": "a", "until": "2026-03-01T00:00:00Z"})
    scene.given(wait(days=45), {**accept, "id": "b", "until": "2026-02-20T00:00:00Z"})
    scene.ledger.close()

    assert report(home, "accepted-breaks", "superseded_at state_at_close", "2026-02") == [
        (at("2026-02-15"), "open"),
        (None, "open"),
    ]
    assert report(home, "accepted-breaks", "state_at_close", "2026-01") == [("accepted",)]
    assert [row["state"] for row in cli_json(home, "show", "ext")["breaks"]] == ["open"]
    assert cli_json(home, "show", "ext")["breaks"][0]["accepted_reason"] == "disputed"


def test_violations_across_periods_and_reinstatements(home):
    scene = Scenario(home, at("2026-01-01"))
    scene.given(ready(hold("h")), decide(), promote("h", id="p"))
    scene.given(violation("seat", "v1"), violation("seat", "v2"), violation("pay", "v3"))
    fixed = tool("seat", "BOUNDED_HOLD", reinstate=["v2", "v3"])
    scene.given(wait(days=31), policy(fixed), record("p/h", "applied"))
    scene.ledger.close()

    assert report(home, "violations", "violation reinstated_at ran_after") == [
        ("v1", at("2026-02-01"), 1),
        ("v2", at("2026-02-01"), 1),
        ("v3", None, 0),
    ]
    assert report(home, "violation-effects", "violation ran", "2026-02") == [
        ("v1", "after"),
        ("v2", "after"),
    ]


def test_a_job_that_ends_after_the_close_was_not_missed(home):
    scene = Scenario(home, at("2026-01-19T04:00"))
    scene.given(job("2026-01-19T03:00:00Z"), wait(days=13), job("2026-01-26T03:00:00Z"))
    scene.ledger.close()
    first_run = len(stored_events(home)) - 1

    assert report(home, "missed-jobs", "job", "2026-01") == []
    done = cli(home, "report", "missed-jobs", "--as-of", first_run, "--json")
    assert done.stdout == "[]\n" and "cut short by --as-of" in done.stderr


def test_the_ledgers_own_files_are_not_for_output(quarter):
    for name in ("signing.key", "ledger.sqlite-wal"):
        arguments = ["report", "refusals", "--json", "--output", quarter / name]
        assert "own files" in cli(quarter, *arguments, status=2).stderr


def test_a_leak_counts_for_its_own_period_however_late_it_is_found(home):
    scene = Scenario(home, at("2026-03-30T12:00"))
    scene.given(hold("dated", branch="a"), hold("undated", branch="b"), wait(days=40))
    scene.given(
        report_break("dated", ticket="dated", occurred_at="2026-04-02T00:00:00Z"),
        report_break("undated", ticket="undated"),
    )
    scene.ledger.close()

    found = [report(home, "losing-effects", "ticket", f"2026-0{month}") for month in range(2, 6)]

    assert found == [[], [("undated",)], [("dated",)], [("dated",), ("undated",)]]
