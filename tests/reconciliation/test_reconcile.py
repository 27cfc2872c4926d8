"""Breaks: finding them, their life, the safe fixes, and compensation."""

import hashlib
import os
import pty
import random
from datetime import UTC, datetime, timedelta

import pytest

from ledger import BadInput, Refusal
from ledger.home import Home
from ledger.inputs.moments import parse_moment
from reconciliation import comparison
from reconciliation.compensation import Selection, carry_out, make_plan
from reconciliation.reconcile import Reconciler
from reconciliation.sql_files import sql
from scenario import (
    Scenario,
    audit_of,
    claim,
    cli,
    cli_json,
    command,
    compensate,
    confirm,
    decide,
    hold,
    plan,
    promote,
    ready,
    record,
    release,
    report_break,
    status_of,
    stored_bytes,
    ticket,
    violation,
    wait,
)
from world import write_settings

DAY = timedelta(days=1)
STATES = ["held", "applied", "released"]
# What a downstream that agrees with `books` would list.
CLEAN = {
    "gone": "gone,released,100,EUR",
    "lapsed": "lapsed,released,,",
    "paid": "p-paid/paid,applied,80,EUR",
    "undo": "p-paid/paid/undo/1,applied,-30,EUR",
    "declined": "declined,released,0,EUR",
    "mail": "p-mail/mail,applied,,",
    "live": "live,held,100,eur",
}


def won(issue, **prepared):
    """A run of its own, whose effect is p-<id>/<id>."""
    id = issue["id"]
    return [
        plan(run=id),
        ready({**issue, "run": id}, **prepared),
        decide(f"d-{id}", run=id),
        promote(id, id=f"p-{id}", run=id, decision=f"d-{id}"),
    ]


class Books(Scenario):
    def statement(self, **changes):
        file = self.home / "statement.csv"
        lines = filter(None, {**CLEAN, **changes}.values())
        file.write_text("\n".join(["id,state,amount,unit", *lines]))
        return file

    def reconcile(self, source=None, *, fix=False, terms=None, **changes):
        reconciler = Reconciler(Home(self.home), source, str(self.statement(**changes)))
        usual = {"grace": timedelta(0), "complete": True}
        return reconciler.run(reconciler.terms(**{**usual, **(terms or {})}), fix=fix)

    def breaks(self, *source, **options):
        return [(b["kind"], b["id"]) for b in self.reconcile(*source, **options).breaks]


@pytest.fixture
def books(home):
    """What happened two days ago, and one hold that is live now."""
    scene = Books(home, now=datetime.now(UTC) - 2 * DAY)
    scene.given(
        hold("gone"),
        confirm("gone"),
        hold("lapsed", ttl_ms=1),
        ticket("loser", branch="b"),
        wait(seconds=1),
        confirm("lapsed"),
        won(hold("paid")),
        record("p-paid/paid", "applied", amount=80),
        compensate("p-paid/paid", amount=30),
        record("p-paid/paid/undo/1", "applied"),
        won(hold("declined")),
        record("p-declined/declined", "failed"),
        confirm("declined"),
        won(ticket("mail"), intent={}),
        record("p-mail/mail", "applied"),
        2 * DAY - wait(minutes=1),
        hold("live"),
    )
    scene.code(promote("gone", id="late"))
    yield scene
    scene.ledger.close()


# fmt: off
CHANGES = [
    ({}, None),
    ({"paid": "paid,applied,80,EUR", "mail": "mail,applied,5,USD"}, None),
    ({"more": "paid,released,100,EUR"}, None),
    ({"more": "gone,released,100,EUR"}, None),
    ({"gone": None, "live": None, "declined": None}, None),
    ({"gone": "gone,held,100,EUR"}, ("still_held", "gone")),
    ({"lapsed": "lapsed,held,7,USD"}, ("still_held", "lapsed")),
    ({"declined": "declined,held,100,EUR"}, ("still_held", "declined")),
    ({"gone": "gone,applied,100,EUR"}, ("unpromoted_effect", "gone")),
    ({"live": "live,applied,100,EUR"}, ("unpromoted_effect", "live")),
    ({"more": "late/gone,applied,100,EUR"}, ("unpromoted_effect", "late/gone")),
    ({"more": "loser,applied,,"}, ("unpromoted_effect", "loser")),
    ({"more": "p-declined/declined,applied,100,EUR"},
     ("failed_but_applied", "p-declined/declined")),
    ({"more": "p-paid/paid,applied,80,EUR"}, ("duplicate", "p-paid/paid")),
    ({"more": "paid,applied,80,EUR"}, ("duplicate", "p-paid/paid")),
    ({"more": "live,held,100,EUR"}, ("duplicate", "live")),
    ({"more": "gone,held,100,EUR"}, ("duplicate", "gone")),
    ({"more": CLEAN["undo"]}, ("duplicate", "p-paid/paid/undo/1")),
    ({"paid": "p-paid/paid,applied,100,EUR"}, ("amount_mismatch", "p-paid/paid")),
    ({"paid": "p-paid/paid,applied,80,USD"}, ("amount_mismatch", "p-paid/paid")),
    ({"paid": "p-paid/paid,applied,,EUR"}, ("amount_mismatch", "p-paid/paid")),
    ({"live": "live,held,101,EUR"}, ("amount_mismatch", "live")),
    ({"undo": "p-paid/paid/undo/1,applied,31,EUR"}, ("amount_mismatch", "p-paid/paid/undo/1")),
    ({"more": "stranger,held,1,EUR"}, ("unknown_to_ledger", "stranger")),
    ({"more": "INV/gone,applied,1,EUR"}, ("unknown_to_ledger", "INV/gone")),
    ({"paid": "paid,applied,50,EUR", "more": "paid,applied,30,EUR"}, None),
    ({"undo": "paid,applied,-30,EUR"}, None),
    ({"paid": "paid,applied,50,EUR", "more": "paid,applied,40,EUR"}, ("amount_mismatch", "paid")),
    ({"more": "paid,held,20,EUR"}, ("still_held", "p-paid/paid")),
    ({"more": "paid,applied,-5,EUR"}, ("unknown_refund", "paid")),
    ({"paid": None}, ("missing_downstream", "p-paid/paid")),
    ({"paid": "paid,held,100,EUR"}, ("missing_downstream", "p-paid/paid")),
    ({"mail": None}, ("missing_downstream", "p-mail/mail")),
    ({"undo": None}, ("undo_missing", "p-paid/paid/undo/1")),
]
# fmt: on


@pytest.mark.parametrize(("changes", "expected"), CHANGES, ids=str)
def test_one_change_is_one_break_until_it_is_gone(books, changes, expected):
    report = books.reconcile(**changes)
    assert [(b["kind"], b["id"]) for b in report.breaks] == ([expected] if expected else [])
    is_leak = expected is not None and expected[0] == "unpromoted_effect"
    assert len(report.violations) == is_leak
    # The kill switch has asked for the live hold's release.
    assert books.breaks() == ([("stuck", "live")] if is_leak else [])


def test_only_a_complete_statement_with_rows_shows_what_is_missing(books):
    assert books.breaks(terms={"complete": False}, paid=None, undo=None) == []
    empty = books.reconcile(**dict.fromkeys(CLEAN))
    assert (empty.breaks, empty.complete) == ([], False)


def test_a_source_answers_only_for_its_tools(books):
    write_settings(books.home, "downstreams.mailer", tools=["edit"])
    books.given(release("live"))
    rows = {**dict.fromkeys(CLEAN), "live": "live,released,,"}

    assert books.breaks("mailer", fix=True, **rows) == [("missing_downstream", "p-mail/mail")]
    assert status_of(books.home).unverified == 1


def test_the_grace_period_and_the_window(books):
    books.given(release("live"), won(hold("fresh")), record("p-fresh/fresh", "applied"))
    books.given(won(hold("queued")), plan(run="x"), hold("x", run="x"), confirm("x"))
    held, now = {"x": "x,held,100,EUR", "paid": None}, books.clock.now
    old = ("missing_downstream", "p-paid/paid")
    new = [("missing_downstream", "p-fresh/fresh"), ("still_held", "x")]
    stuck = [("stuck", "live"), ("stuck", "p-queued/queued")]

    def found(**terms):
        reconciler = Reconciler(Home(books.home), None, str(books.statement(**held)))
        report = reconciler.preview(reconciler.terms(complete=True, **terms))
        return [(b["kind"], b["id"]) for b in report.breaks]

    assert found(grace=wait(minutes=5)) == [old]
    assert found(grace=wait(), since=now - DAY) == [*new, *stuck]
    assert found(grace=wait(), until=now - DAY) == [old, *stuck]


def test_a_break_keeps_its_first_sight_and_closes_only_on_evidence(books):
    held = {"gone": "gone,held,100,EUR"}
    [first] = books.reconcile(**held).breaks
    silent = [
        books.reconcile(**held),
        books.reconcile(terms={"complete": False}, gone=None),
        books.reconcile(terms={"since": books.clock.now - DAY}, gone=None),
        books.reconcile(terms={"grace": 9 * DAY}, **held),
        books.reconcile(**dict.fromkeys(CLEAN)),
    ]
    for report in silent:
        assert [(b["key"], b["first_seen_at"]) for b in report.breaks] == [
            ("statement/still_held/gone", first["first_seen_at"])
        ]
    assert books.rows("SELECT count(*) FROM log.break_found") == [(1,)]

    assert books.reconcile(terms={"complete": False}).closed == [first["key"]]
    assert books.reconcile(**held).breaks[0]["first_seen_at"] > first["first_seen_at"]


def test_a_slice_of_a_dated_listing_does_not_close_a_double_charge(books):
    mapping = {"columns": {"time": "day"}, "zone": "UTC", "journal": False}
    write_settings(books.home, "downstreams.bank", tools=["seat"], statement=mapping)
    file, today = books.home / "bank.csv", books.clock.now.date()

    def run(days, *options):
        rows = (f"paid,applied,80,EUR,{today - n * DAY}" for n in days)
        file.write_text("\n".join(["id,state,amount,unit,day", *rows]))
        reconciler = Reconciler(Home(books.home), "bank", str(file))
        report = reconciler.run(reconciler.terms(grace=wait(), **dict(options)))
        return "duplicate" in [found["kind"] for found in report.breaks]

    assert run([2, 1], ("since", books.clock.now))
    assert run([1])
    assert run([1], ("complete", True), ("since", books.clock.now - 2 * DAY + wait(minutes=2)))
    assert not run([1], ("complete", True))


def test_a_corrected_statement_for_the_same_window_closes_its_break(books):
    now = books.clock.now
    window = {"since": now - 3 * DAY, "until": now - DAY}
    [found] = books.reconcile(terms=window, paid="p-paid/paid,applied,800,EUR").breaks

    for weaker in ({"complete": False}, {"since": now - 2.5 * DAY}, {"until": now - 1.5 * DAY}):
        assert books.reconcile(terms=window | weaker).carried_over == [found["key"]]
    assert books.reconcile(terms=window).closed == [found["key"]]


@pytest.mark.parametrize("length", [DAY, None])
def test_a_corrected_statement_closes_a_break_that_was_posted_on_a_later_day(books, length):
    since = books.clock.now - wait(hours=30)
    window = {"since": since, "until": length and since + length}
    [found] = books.reconcile(terms=window, paid="p-paid/paid,applied,800,EUR").breaks

    assert books.reconcile(terms=window).closed == [found["key"]]


def test_correcting_a_later_window_does_not_close_what_an_earlier_one_found(books):
    mapping = {"columns": {"time": "at"}, "journal": False}
    write_settings(books.home, "downstreams.bank", tools=["seat"], statement=mapping)
    file, start = books.home / "bank.csv", books.clock.now - 9 * DAY

    def is_open(amount, day, since, until):
        at = start + (day + 0.5) * DAY
        file.write_text(f"id,state,amount,unit,at\npaid,applied,{amount},EUR,{at.isoformat()}")
        reconciler = Reconciler(Home(books.home), "bank", str(file))
        window = {"since": start + since * DAY, "until": until and start + until * DAY}
        report = reconciler.run(reconciler.terms(grace=wait(), complete=True, **window))
        return "amount_mismatch" in [found["kind"] for found in report.breaks]

    assert is_open(120, day=0, since=0, until=1)
    assert is_open(500, day=1, since=1, until=2)
    assert is_open(80, day=1, since=1, until=2)
    assert is_open(80, day=1, since=1, until=None)
    assert not is_open(80, day=1, since=0, until=2)


def test_undoing_a_later_and_smaller_excess_does_not_close_a_break(books):
    first, second = ({"since": books.clock.now - n * DAY} for n in (9, 8))
    smaller = {"paid": "p-paid/paid,applied,90,EUR"}
    books.reconcile(terms=first, paid="p-paid/paid,applied,500,EUR")
    [found] = books.reconcile(terms=second, **smaller).breaks
    undo = books.ledger.compensate_break(found["key"], "x").effect
    books.given(record(undo, "applied"))
    undone = {"undone": f"{undo},applied,10,EUR"}

    assert books.reconcile(terms=second, **undone).carried_over == [found["key"]]
    assert books.reconcile(terms=second, **undone, **smaller).carried_over == [found["key"]]
    assert books.reconcile(terms=first, **undone, **smaller).closed == [found["key"]]


def test_a_charge_with_no_time_may_lie_anywhere_in_the_window_that_found_it(books):
    wider, narrower = ({"since": books.clock.now - n * DAY} for n in (9, 8))
    [found] = books.reconcile(terms=wider, declined="declined,applied,100,EUR").breaks

    assert books.reconcile(terms=narrower).carried_over == [found["key"]]
    assert books.reconcile(terms=wider).closed == [found["key"]]


def test_silence_in_the_same_window_closes_no_leak(books):
    window = {"since": books.clock.now - 3 * DAY, "until": books.clock.now - DAY}
    [found] = books.reconcile(terms=window, gone="gone,applied,100,EUR").breaks

    assert books.reconcile(terms=window, gone=None).carried_over == [found["key"]]


def test_a_dry_run_names_the_tool_that_a_real_one_shuts(books):
    given = ("reconcile", "--statement", books.statement(gone="gone,applied,100,EUR"))

    assert "would shut seat" in cli(books.home, *given, "--dry-run", status=1).stdout
    assert books.rows("FROM violations") == []
    assert "This run shut seat" in cli(books.home, *given, status=1).stdout
    assert cli_json(books.home, *given, status=1)["shuts"] == []


def test_triage_drops_no_break(books, monkeypatch):
    books.given(won(hold("sent")), claim("p-sent/sent"), hold("asked", step="2"), release("asked"))
    ids = [*(row.split(",")[0] for row in CLEAN.values()), "paid", "sent", "asked", "late/gone"]
    ids += ["live"] * 2
    keep_all = (
        sql("triage")
        + """;
        INSERT INTO suspects SELECT ticket FROM ticket_issues;
        INSERT INTO suspects SELECT ticket_of(id) FROM statement"""
    )
    rng, seen = random.Random(1), set()
    for _ in range(12):
        changes = {
            rng.choice([*CLEAN, "more", "extra"]): rng.choice([None, row, row])
            for row in (
                f"{rng.choice(ids)},{rng.choice(STATES)},{rng.choice([80, 100])},EUR" for _ in "abc"
            )
        }
        reconciler = Reconciler(Home(books.home), None, str(books.statement(**changes)))
        terms = reconciler.terms(grace=wait(), complete=rng.random() < 0.5)
        with monkeypatch.context() as patch:
            patch.setattr(comparison, "sql", lambda name: sql(name).replace("> 5000", "> 0"))
            triaged = reconciler.preview(terms)
            patch.setattr(comparison, "sql", lambda n: keep_all if n == "triage" else sql(n))
            assert reconciler.preview(terms) == triaged
        seen |= {found["kind"] for found in triaged.breaks}
    assert len(seen) >= 5


def test_no_plan_gives_back_more_than_was_taken(books):
    home = Home(books.home)
    books.given(report_break("live", ticket="live", excess=100, unit="EUR"))
    books.reconcile(paid="paid,applied,40,EUR")
    key = "bank/unpromoted_effect/live"
    books.given(wait(minutes=2), ready(hold("live"), 3)[1:], decide(), promote(tickets={"live": 3}))

    assert make_plan(home, Selection(["p-paid/paid"])).undos == []
    assert make_plan(home, Selection(["p-paid/paid"], amount=10)).totals == {"EUR": 10}
    assert make_plan(home, Selection(breaks=[key])).undos == []
    with pytest.raises(Refusal, match="already_promoted"):
        books.ledger.compensate_break(key, "x")


def test_an_effect_that_got_past_the_kill_switch_is_a_break(books):
    books.given(won(hold("x")), violation("seat"), confirm("live"))
    assert books.breaks(live=None) == []
    assert books.breaks(live=None, x="x,applied,100,EUR") == [("stuck", "p-x/x")]


def test_a_mistyped_tool_is_refused(books):
    write_settings(books.home, "downstreams.bank", tools=["saet"])
    with pytest.raises(BadInput, match="saet"):
        books.reconcile("bank")


def test_an_accepted_break_counts_again_when_its_time_is_up_or_it_changes(books):
    short, key = {"paid": "p-paid/paid,applied,79,EUR"}, "statement/amount_mismatch/p-paid/paid"
    books.reconcile(**short)
    cli(books.home, "breaks", "accept", key, "--until", "2999-01-01", "--reason", "a fee")

    report = books.reconcile(**short)
    assert (report.ok, [b["key"] for b in report.accepted]) == (True, [key])
    [listed] = cli_json(books.home, "breaks", "list")
    assert (listed["state"], listed["accepted_reason"]) == ("accepted", "a fee")
    assert not books.reconcile(paid="p-paid/paid,applied,7,EUR").ok

    soon = datetime.now(UTC) + wait(milliseconds=50)
    books.ledger.accept_break(key, "briefly", soon)
    assert cli_json(books.home, "breaks", "list")[0]["state"] == "open"
    assert status_of(books.home).breaks == {"open": 1, "accepted": 0}


def test_fix_does_only_what_is_safe(books):
    for id in ("exact", "less", "unsent", "twice"):
        books.given(won(hold(id)), [] if id == "unsent" else claim(f"p-{id}/{id}"))
    books.given([hold(id, step=id) for id in ("freed", "silent", "unsure")])
    books.given(release("freed"), release("silent"), release("unsure"))
    rows = {
        "exact": "exact,applied,100,EUR",
        "less": "less,applied,99,EUR",
        "unsent": "unsent,applied,100,EUR",
        "twice": "twice,applied,100,EUR\ntwice,applied,100,EUR",
        "freed": "freed,released,,",
        "unsure": "unsure,released,,\nunsure,held,100,EUR",
        "live": "live,released,,",
        "gone": "gone,held,100,EUR",
    }
    safe = {"settle": 1, "confirm": 1, "ask_again": 1}
    position = len(stored_bytes(books.home))

    assert books.reconcile(**rows).fixable == safe
    assert books.reconcile(fix=True, **rows).fixed == safe

    assert books.rows(
        f"SELECT effect FROM log.effect_applied WHERE position > {position} UNION ALL "
        f"SELECT hold FROM log.release_receipt WHERE position > {position} UNION ALL "
        f"SELECT hold FROM log.release_asked WHERE position > {position} UNION ALL "
        f"SELECT effect FROM effects WHERE position > {position} ORDER BY ALL"
    ) == [("freed",), ("gone",), ("p-exact/exact",)]
    assert books.reconcile(fix=True, **rows).fixed == {}


def test_a_run_is_recorded_and_can_be_repeated(books):
    file = books.statement(gone="gone,held,100,EUR", paid=None)
    arguments = ["reconcile", "--statement", file]
    first = cli_json(books.home, *arguments, "--complete", "--since", "7d", status=1)
    assert books.rows("SELECT statement_digest, ledger_position FROM reconciliations") == [
        (f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}", first["ledger_position"])
    ]
    books.given(release("live"), wait(hours=2), command("expire"))
    before = stored_bytes(books.home)

    again = cli_json(books.home, *arguments, "--repeat", first["reconciliation"], status=1)

    assert [b["key"] for b in again["breaks"]] == [b["key"] for b in first["breaks"]]
    assert stored_bytes(books.home) == before
    books.statement()
    done = cli(books.home, *arguments, "--repeat", first["reconciliation"], status=2)
    assert "not that run's statement" in done.stderr


def test_too_many_breaks_are_refused_and_not_recorded(books, monkeypatch):
    monkeypatch.setattr("reconciliation.comparison.BREAKS_MAX", 1)
    with pytest.raises(BadInput, match="unknown_to_ledger"):
        books.reconcile(a="a,held,1,EUR", b="b,held,1,EUR")
    assert books.rows("FROM breaks") == []


def test_a_losing_branch_that_changed_the_world_is_undone_there(scene, world, tmp_path):
    world.place("lost", "leak")
    scene.given(hold("lost"), hold("leak"), confirm("leak"))
    with world.server.inventory.db as database:
        database.execute("UPDATE entries SET state = 'applied' WHERE id = 'lost'")
    live = ["reconcile", "--source", "inventory", "--grace", "0s"]

    report = cli_json(scene.home, *live, "--fix", "--save", tmp_path / "a.live.jsonl", status=1)
    assert [b["kind"] for b in report["breaks"]] == ["still_held", "unpromoted_effect"]
    cli(scene.home, "compensate", "--break", report["breaks"][1]["key"], "--reason", "x", "--yes")
    cli(scene.home, "worker", "--once", status=3)  # It cannot release what was applied.

    assert world.rows("SELECT free FROM stock") == [(10**9,)]
    cli(scene.home, "holds", "confirm", "lost", "--ref", "refunded")
    assert len(cli_json(scene.home, *live, "--complete")["closed"]) == 2
    assert audit_of(scene.home).ok
    repeat = ["--repeat", report["reconciliation"], "--statement", tmp_path / "a.live.jsonl"]
    assert len(cli_json(scene.home, "reconcile", *repeat, status=1)["breaks"]) == 2


def test_a_list_that_breaks_off_is_not_a_statement(scene, world):
    world.place(*map(str, range(1001)), amount=1)
    world.intercept = lambda path, body, handle: (503, {}) if body["cursor"] else handle()
    cli(scene.home, "reconcile", "--source", "inventory", "--complete", status=3)
    assert scene.rows("FROM reconciliations") == []


@pytest.mark.parametrize(
    ("changes", "amount"),
    [
        ({"more": "paid,applied,80,EUR"}, 80),
        ({"paid": "p-paid/paid,applied,95,EUR"}, 15),
        ({"more": "p-declined/declined,applied,60,EUR"}, 60),
        ({"more": "mail,applied,,"}, None),
        ({"paid": "p-paid/paid,applied,79,EUR"}, "nothing"),
        ({"gone": "gone,applied,100,USD"}, "nothing"),
        ({"more": "stranger,applied,1,EUR"}, "nothing"),
    ],
)
def test_a_break_gives_back_only_its_excess(books, changes, amount):
    [found] = books.reconcile(**changes).breaks
    home, selection = Home(books.home), Selection(breaks=[found["key"]])
    planned = make_plan(home, selection)
    if amount == "nothing":
        assert (planned.undos, list(planned.skipped)) == ([], [found["key"]])
        return
    assert [undo.amount for undo in planned.undos] == [amount]

    [failing] = carry_out(home, selection, planned.plan, "x")
    assert make_plan(home, selection).undos == []
    books.given(record(failing["effect"], "failed"))
    [undo] = carry_out(home, selection, planned.plan, "x")
    assert not books.reconcile(**changes).ok
    books.given(record(undo["effect"], "applied"))
    assert books.reconcile(undone=f"{undo['effect']},applied,{amount or ''},EUR", **changes).ok


@pytest.mark.parametrize(
    ("selection", "targets"),
    [
        (["p-paid/paid", "p-mail/mail", "p-declined/declined"], ["p-mail/mail", "p-paid/paid"]),
        (["--promotion", "p-paid"], ["p-paid/paid"]),
        (["--violation", "v"], ["p-paid/paid"]),
        (["--sql", "FROM effects WHERE tool = 'edit'"], ["p-mail/mail"]),
    ],
)
def test_a_plan_needs_confirming(books, selection, targets):
    books.given(violation("seat", "v"))
    arguments = ["compensate", *selection, "--reason", "x"]
    before = stored_bytes(books.home)

    shown = cli_json(books.home, *arguments, status=1)

    assert [undo["target"] for undo in shown["undos"]] == targets
    assert shown["totals"] == ({"EUR": 50} if "p-paid/paid" in targets else {})
    assert stored_bytes(books.home) == before
    done = cli_json(books.home, *arguments, "--plan", shown["plan"])
    assert [result["ok"] for result in done["results"]] == [True] * len(targets)
    assert "stale_plan" in cli(books.home, *arguments, "--plan", shown["plan"], status=1).stderr
    assert "nothing to undo" in cli(books.home, *arguments, "--yes").stdout


@pytest.mark.parametrize(("row", "amount"), [("paid", 80), ("mail", 1)])
def test_a_row_that_is_listed_twice_is_undone_only_by_a_stated_amount(books, row, amount):
    [found] = books.reconcile(more=CLEAN[row]).breaks
    given = ("compensate", "--break", found["key"], "--reason", "x", "--yes")

    assert "sent again" in cli(books.home, *given, status=1).stderr
    assert "queued as" in cli(books.home, *given, "--amount", amount).stdout


def test_a_listing_matches_by_the_downstreams_reference(books):
    books.given(won(hold("x")), record("p-x/x", "applied", ref="ch_1"))

    assert books.breaks(x="ch_1,applied,100,EUR") == []
    assert books.breaks(x="ch_1,applied,101,EUR") == [("amount_mismatch", "x")]


def test_a_partial_plan_cannot_be_used_twice(books):
    home, selection = Home(books.home), Selection(["p-paid/paid"], amount=10)
    planned = make_plan(home, selection)
    carry_out(home, selection, planned.plan, "x")
    with pytest.raises(Refusal, match="stale_plan"):
        carry_out(home, selection, planned.plan, "x")
    assert books.rows("SELECT undone, undoing, net FROM net_effects WHERE taken = 80") == [
        (30, 10, 50)
    ]


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 1)])
def test_a_person_confirms_at_the_terminal(books, answer, status):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    done = cli(
        books.home, "compensate", "p-paid/paid", "--reason", "x", stdin=terminal, status=status
    )
    os.close(keyboard)
    os.close(terminal)
    assert ("queued as p-paid/paid/undo/2" in done.stdout) == (status == 0)


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2026-03-29", "2026-03-28T23:00Z"),
        ("2026-07-01 18:00", "2026-07-01T16:00Z"),
        ("2026-07-01T18:00:00Z", "2026-07-01T18:00Z"),
        ("Yesterday", "2026-07-01T22:00Z"),
        ("2h", "2026-07-02T21:30Z"),
        ("2026-10-25T02:30", None),
        ("01/02/2026", None),
    ],
)
def test_a_windows_times(text, moment):
    now = datetime(2026, 7, 2, 23, 30, tzinfo=UTC)
    if moment is None:
        with pytest.raises(BadInput):
            parse_moment(text, "Europe/Berlin", now)
    else:
        assert parse_moment(text, "Europe/Berlin", now) == datetime.fromisoformat(moment)
