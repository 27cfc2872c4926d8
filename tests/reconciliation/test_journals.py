"""A source's memory: what it takes in, where it is kept, and how a mistake is taken back."""

import csv
import json
import random
from datetime import date, timedelta

import pytest

from ledger import BadInput, Ledger, Refusal
from ledger.home import Home
from ledger.stores import shelf_of
from providers import Shop, kinds_and_ids, march
from reconciliation import forgetting
from reconciliation.compensation import Selection, make_plan
from reconciliation.reconcile import repeat
from scenario import cli, cli_json, command, home_on, rows, stored_bytes
from serving import Server, token_for
from world import write_settings

DOUBLE = [("duplicate", "a")]


@pytest.fixture
def shop(home):
    opened = Shop(home)
    yield opened
    opened.ledger.close()


def charged_twice(shop, later=None):
    """Once on each of two days. The first day's file has been read."""
    shop.pay("a", march(2), 5_000)
    shop.move("charge", "a", march(3), 5_000)
    for order, at in (later or {}).items():
        shop.pay(order, at, 100)
    shop.deliver(2)
    assert shop.reconcile().ok
    (shop.home / "inbox/march-2.csv").unlink()


def plain_journal(shop, **mapping):
    """Gives a function that reconciles rows of `order,amount,time,note`, which have no ids."""
    (shop.home / "specledger.toml").unlink()
    mapping = {"columns": {"time": "time"}, "state": "applied", "unit": "EUR", **mapping}
    write_settings(
        shop.home, "downstreams.psp", tools=["pay"], statement={"zone": "UTC", **mapping}
    )

    def reconcile(*lines, **options):
        (file := shop.home / "rows.csv").write_text("\n".join(["id,amount,time,note", *lines]))
        return shop.reconcile(file, **options)

    return reconcile


def plan_for(shop, key, **terms):
    return make_plan(Home(shop.home), Selection(breaks=[key], **terms))


def test_a_double_charge_across_nights_is_refunded_once_and_closes(either_store, shop):
    charged_twice(shop)
    shop.deliver(3)
    [found] = shop.reconcile().breaks
    assert plan_for(shop, found["key"]).totals == {"EUR": 5_000}

    undo = shop.ledger.compensate_break(found["key"], "charged twice").effect
    shop.ledger.record_effect(undo, "applied")
    shop.move("refund", "a", march(4), 5_000)
    shop.deliver(4)

    report = shop.reconcile()
    assert (report.ok, report.closed) == (True, [found["key"]])


def test_a_refund_by_hand_makes_up_for_a_double_charge(shop):
    charged_twice(shop)
    shop.move("refund", "a", march(3, "11:00"), 2_000)
    shop.move("refund", "a", march(4), 3_000)
    shop.deliver(3)
    assert [found["excess"] for found in shop.reconcile().breaks] == [3_000]
    shop.deliver(4)
    assert shop.reconcile().ok


def test_a_double_charge_that_is_refunded_twice_is_a_break(shop):
    charged_twice(shop)
    shop.deliver(3)
    [found] = shop.reconcile().breaks
    undo = shop.ledger.compensate_break(found["key"], "charged twice").effect
    shop.ledger.record_effect(undo, "applied", ref="re_ours")
    for ref in ("re_ours", "re_theirs"):
        shop.move("refund", "a", march(4), 5_000, ref=ref)
    shop.deliver(4)

    assert kinds_and_ids(shop.reconcile()) == [("unknown_refund", "a")]
    assert make_plan(Home(shop.home), Selection(["p-a/a"])).undos == []


@pytest.mark.parametrize("kind", ["refund", "chargeback"])
def test_an_excess_is_in_doubt_once_money_went_back_in_another_unit(shop, kind):
    charged_twice(shop)
    shop.move(kind, "a", march(3, "11:00"), 15, "KWD")
    shop.deliver(3)
    shop.reconcile()

    with pytest.raises(Refusal, match="in_doubt"):
        plan_for(shop, "psp/duplicate/a")


def test_a_failure_under_a_name_of_its_own_is_the_undos_of_its_size(shop):
    shop.pay("a", march(2), 5_000)
    for amount in (100, 300, 300):
        shop.refund("a", march(2, "11:00"), amount)
    shop.move("refund", "a", march(2, "12:00"), 100)
    for amount in (100, 300):
        shop.move("refund_failed", "a", march(3), amount)
    shop.deliver(2, 3)

    assert kinds_and_ids(shop.reconcile()) == [("undo_missing", "p-a/a/undo/2")]


def test_a_refund_that_was_read_before_its_charge_is_among_its_rows(shop):
    shop.pay("a", march(2), 5_000)
    charge = shop.movements[0]
    shop.movements.append(charge._replace(at=march(3), kind="refund", ref="re", payment=charge.ref))
    for day in (3, 2):
        shop.deliver(day), shop.reconcile()

    for name in ("a", "re"):
        found = cli_json(shop.home, "statement", "rows", name)
        assert [(row["kind"], row["ticket"]) for row in found] == [("charge", "a"), ("refund", "a")]


def test_few_rows_leave_no_day_lacking_between_files_with_dates_in_a_row(shop):
    """The provider's days start at 15:00 on our day before."""
    times = {3: march(2, "16:00"), 4: march(4), 5: march(4, "20:00"), 7: march(7)}
    for day, at in times.items():
        shop.pay(f"order-{day}", at, 100)
    for day, movement in zip(times, shop.movements, strict=True):
        shop.movements = [movement]
        shop.deliver(2, 7, name=f"2026-03-0{day}")

    assert shop.reconcile().missing_days == [date(2026, 3, 5), date(2026, 3, 6)]


def test_what_went_back_by_other_hands_is_not_refunded_again(shop):
    shop.pay("a", march(2), 5_000)
    shop.move("chargeback", "a", march(2, "11:00"), 5_000)
    shop.deliver(2)
    [found] = shop.reconcile().breaks

    plan = make_plan(Home(shop.home), Selection(["p-a/a"]))
    assert plan.undos == []
    assert found["key"] in plan.skipped["p-a/a"]


@pytest.mark.parametrize("fault", ["duplicate", "amount_mismatch", "failed_but_applied"])
def test_nothing_more_is_refunded_on_a_guess_once_a_refund_went_wrong(shop, fault):
    shop.pay("a", march(2), 5_000)
    shop.move("charge", "a", march(2, "10:30"), 5_000)
    shop.clock.now = march(2, "11:00")
    undo = shop.ledger.compensate("p-a/a", "a refund", amount=300).effect
    shop.ledger.record_effect(undo, "failed" if fault == "failed_but_applied" else "applied")
    given = {"duplicate": [300, 300], "amount_mismatch": [400]}.get(fault, [300])
    report = plain_journal(shop)(
        *(f"p-a/a,5000,2026-03-02 10:{minute}," for minute in (10, 30)),
        *(f"{undo},-{amount},2026-03-02 12:0{n}," for n, amount in enumerate(given)),
    )

    assert kinds_and_ids(report) == sorted([("duplicate", "p-a/a"), (fault, undo)])
    assert make_plan(Home(shop.home), Selection(["p-a/a"])).undos == []
    with pytest.raises(Refusal, match=r"in_doubt.*more may have gone back"):
        plan_for(shop, "psp/duplicate/p-a/a")


@pytest.mark.parametrize("nights", [[(2, 2), (3, 3), (4, 4)], [(2, 4)]])
def test_a_dispute_that_is_won_under_its_own_name_alone_closes(shop, nights):
    shop.pay("a", march(2), 5_000)
    charge = shop.movements[0]
    lost = charge._replace(at=march(3), kind="chargeback", ref="dp_1", payment=charge.ref)
    shop.movements += [lost, lost._replace(at=march(4), kind="chargeback_won", payment="")]

    found = [shop.deliver(*days) and kinds_and_ids(shop.reconcile()) for days in nights]

    assert found == ([[], [("chargeback", "a")], []] if len(nights) > 1 else [[]])


@pytest.mark.parametrize(
    ("kind", "skipped_as"),
    [("chargeback_won", "chargeback"), ("refund_failed", "refund"), ("capture_reversal", "charge")],
)
@pytest.mark.parametrize("is_skipped", [False, True])
def test_a_strangers_reversal_is_a_break_or_is_counted(home, kind, skipped_as, is_skipped):
    shop = Shop(home, skip_unmatched=[skipped_as] * is_skipped)
    shop.move(kind, "stranger", march(2), 700)
    shop.deliver(2)

    report = shop.reconcile()

    assert kinds_and_ids(report) == [("unknown_to_ledger", "pi_stranger")] * (not is_skipped)
    assert report.unmatched_skipped == is_skipped


def test_a_charge_from_before_the_first_file_that_is_reversed_is_missing(shop):
    shop.book("a", march(1), 5_000)
    shop.book("part", march(1), 5_000, taken=3_000)
    shop.move("capture_reversal", "a", march(3), 5_000)
    shop.move("capture_reversal", "part", march(3), 2_000)
    shop.deliver(3)

    assert kinds_and_ids(shop.reconcile()) == [("missing_downstream", "p-a/a")]


def test_a_file_that_was_read_is_no_clean_night(shop):
    shop.pay("a", march(2), 5_000)
    file = shop.deliver(2)
    assert cli_json(shop.home, "reconcile", "--source", "psp")["files"] == ["march-2.csv"]

    again = cli(shop.home, "reconcile", "--source", "psp", "--statement", file, status=1).stdout
    assert "Already read, and not again: march-2.csv" in again
    (shop.home / "inbox/resaved.csv").write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    report = shop.reconcile()
    assert (report.ok, report.repeated_rows, report.breaks) == (False, 1, [])
    assert (report.stale, report.missing_days) == (True, [date(2026, 3, 3)])


def test_a_quiet_day_is_covered_by_a_dated_empty_file_or_by_someones_word(shop):
    shop.pay("a", march(2), 100)
    shop.book("absent", march(3), 100)
    shop.pay("b", march(6), 100)
    for day in (2, 6):
        shop.deliver(day)
    report = shop.reconcile()
    assert (report.breaks, [day.day for day in report.missing_days]) == ([], [3, 4, 5])

    for day in (4, 5):
        shop.deliver(day, name=f"2026-03-0{day}")
    assert shop.reconcile().missing_days == [date(2026, 3, 3)]
    told = cli_json(
        shop.home, "reconcile", "--source", "psp", "--quiet-day", "2026-03-03", status=1
    )

    assert (told["missing_days"], [b["kind"] for b in told["breaks"]]) == (
        [],
        ["missing_downstream"],
    )
    assert [row["action"] for row in cli_json(shop.home, "report", "manual-actions")] == [
        "quiet day"
    ]
    days = cli_json(
        shop.home, "report", "coverage", "--since", "2026-03-01", "--until", "2026-03-05"
    )
    assert [(day["day"], day["coverage"], day["files"]) for day in days] == [
        ("2026-03-01", "none", None),
        ("2026-03-02", "complete", "march-2.csv"),
        ("2026-03-03", "stated quiet", None),
        ("2026-03-04", "complete", "2026-03-04.csv"),
    ]


def test_a_day_of_only_fees_has_its_file(shop):
    for day in (2, 4):
        shop.pay(f"order-{day}", march(day), 100)
    shop.move("fee", "", march(3), 35)
    for day in (2, 3, 4):
        shop.deliver(day)
    assert shop.reconcile().ok


def test_a_reference_that_the_ledger_learns_later_closes_its_break(shop):
    shop.hold("a", march(2), 100)
    shop.given(
        command("decide", "d", run="a", revision=1, principal="user", branch="a"),
        command(
            "promote", "p", run="a", revision=1, principal="user", decision="d", tickets={"a": 1}
        ),
    )
    shop.move("charge", "a", march(2), 100)
    shop.deliver(2)
    assert kinds_and_ids(shop.reconcile()) == [("stuck", "p/a"), ("unknown_to_ledger", "pi_a")]

    shop.ledger.record_effect("p/a", "applied", ref="pi_a")

    assert [shop.reconcile().breaks for _ in range(2)] == [[], []]


def test_a_refund_that_names_only_the_charge_finds_its_payment(home):
    shop = Shop(home, "adyen")
    shop.book("a", march(2), 5_000)
    shop.move("charge", "a", march(2), 5_000)
    shop.move("refund", "a", march(3), 1_000)
    charge, refund = (each._replace(payment="psp-1") for each in shop.movements)
    shop.movements = [charge, refund._replace(order=" ")]
    shop.deliver(2)
    shop.reconcile()
    shop.deliver(3)

    assert [kinds_and_ids(shop.reconcile()) for _ in range(2)] == [[("unknown_refund", "a")]] * 2


def test_a_reference_that_two_payments_share_matches_neither(shop):
    shop.lose("b", march(2), 100)
    shop.book("a", march(2), 100)
    shop.given(command("confirm_release", hold="b", ref="pi_a"))
    shop.move("charge", "a", march(2), 100)
    shop.deliver(2)

    assert kinds_and_ids(shop.reconcile()) == [("unknown_to_ledger", "pi_a")]


def test_a_corrected_row_replaces_the_one_with_its_id(shop):
    for order in "ab":
        shop.book(order, march(2), 5_000)
    shop.move("charge", "a", march(2), 5_500)
    shop.deliver(2)
    assert kinds_and_ids(shop.reconcile()) == [("amount_mismatch", "a")]

    shop.movements = [shop.movements[0]._replace(amount=5_000, payment="pi_b")]
    shop.move("fee", "", march(3), 35)
    shop.deliver(2, 3, name="corrected")

    assert kinds_and_ids(shop.reconcile()) == [("missing_downstream", "p-a/a")]


@pytest.mark.parametrize(
    ("nights", "doubt"),
    [
        ([["a,5000,2026-03-02 10:00,one", "a,5000,2026-03-02 10:05,two"]], None),
        ([["a,5000,2026-03-02 10:00,line 1", "a,5000,2026-03-02 10:00,line 9"]], "sent again"),
        ([["a,5000,2026-03-02,pending"], ["a,5000,2026-03-03,booked"]], "sent again"),
        ([["a,5500,2026-03-02 10:00,"], ["a,5000,2026-03-02 10:00,"]], "sent again"),
        ([["a,5000,2026-03-02 10:00,", "a,2000,2026-03-02 12:00,unsigned"]], "refund of our own"),
    ],
)
def test_no_refund_on_a_guess(shop, nights, doubt):
    shop.book("a", march(2), 5_000)
    shop.undo("a", march(2, "12:00"), 2_000)
    reconcile = plain_journal(shop)
    *_, report = (reconcile(*lines) for lines in nights)
    [found] = report.breaks

    if doubt is None:
        assert plan_for(shop, found["key"]).totals == {"EUR": 5_000}
        return
    with pytest.raises(Refusal, match=f"in_doubt.*{doubt}"):
        plan_for(shop, found["key"])
    with pytest.raises(Refusal, match=f"in_doubt.*{doubt}"):
        shop.ledger.compensate_break(found["key"], "a guess")
    assert plan_for(shop, found["key"], amount=100).totals == {"EUR": 100}


def test_refunds_that_name_only_their_payment_are_shared_out(shop):
    shop.book("a", march(2), 5_000)
    for amount in (200, 300, 100, 100):
        shop.undo("a", march(2, "12:00"), amount)
    reconcile = plain_journal(shop, files="inbox/*")

    report = reconcile(
        "a,5000,2026-03-02 10:00,", "a,-300,2026-03-02 12:00,", "a,-100,2026-03-03 12:00,"
    )

    assert kinds_and_ids(report) == [("undo_missing", f"p-a/a/undo/{n}") for n in (1, 4)]
    report = reconcile("a,-150,2026-03-04 12:00,one", "a,-160,2026-03-04 12:00,two")
    assert [(found["kind"], found["detail"][:7]) for found in report.breaks] == [
        ("unknown_refund", "10 EUR ")
    ]


@pytest.mark.parametrize(
    ("row", "shuts"),
    [
        ("ours,700,2026-03-02 10:00,", ["pay"]),
        ("ours,699,2026-03-02 10:00,", []),
        ("ours,700,2026-02-01 10:00,", []),
        ("theirs,700,2026-03-02 10:00,", []),
    ],
)
def test_only_a_row_that_fits_shuts_a_tool_and_only_the_sources_own(shop, row, shuts):
    shop.lose("ours", march(2), 700)
    shop.lose("theirs", march(2), 700, tool="seat")

    report = plain_journal(shop)(row)

    assert ([found["kind"] for found in report.breaks], report.shuts) == (
        ["unpromoted_effect"],
        shuts,
    )


@pytest.mark.parametrize("journal", [True, False])
def test_a_foreign_file_is_refused_and_its_text_never_enters_the_log(shop, journal):
    shop.book("a", march(2), 100)
    reconcile = plain_journal(shop, journal=journal, columns={"time": "time", "unit": "note"})
    lines = ["a,100,2026-03-02,EUR", *(f"Erika-{n},900,2026-03-02,Erika" for n in range(5))]
    before = stored_bytes(shop.home)

    with pytest.raises(BadInput, match=r"5 of its 6 rows match nothing.*--force"):
        reconcile(*lines)
    assert (stored_bytes(shop.home), shelf_of(Home(shop.home)).names()) == (before, [])
    report = reconcile(*lines, force=True)

    assert kinds_and_ids(report) == [("unknown_to_ledger", f"Erika-{n}") for n in range(5)]
    assert b"Erika" not in b"".join(stored_bytes(shop.home))
    assert cli_json(shop.home, "show", "Erika-3")["breaks"][0]["key"] == report.breaks[3]["key"]
    voided = cli_json(shop.home, "reconcile", "--void", report.reconciliation)
    assert len(voided["closed"]) == 5
    assert (cli_json(shop.home, "breaks", "list"), shelf_of(Home(shop.home)).names()) == ([], [])


def test_a_void_takes_back_what_later_runs_found_in_its_rows(either_store, shop):
    shop.book("a", march(2), 5_000)
    shop.pay("b", march(2), 100)
    shop.move("charge", "a", march(2), 5_000)
    wrong = shop.deliver(2, name="wrong")
    run = shop.reconcile().reconciliation
    wrong.unlink()
    shop.movements.pop()
    shop.move("charge", "a", march(2, "11:00"), 5_000)
    shop.deliver(2)
    assert kinds_and_ids(shop.reconcile()) == DOUBLE

    voided = forgetting.void(Home(shop.home), run, "a test account's")

    assert (voided.files, voided.closed) == (["wrong.csv"], ["psp/duplicate/a"])
    shop.move("fee", "", march(3), 35)
    shop.deliver(3)
    assert shop.reconcile().ok  # The row that both files had is still remembered.
    assert "void" in [row["action"] for row in cli_json(shop.home, "report", "manual-actions")]
    with pytest.raises(BadInput, match="voided, erased or lost"):
        repeat(Home(shop.home), run, None)


def test_a_void_gives_back_the_breaks_that_its_run_closed_or_changed(shop):
    for order in "ab":
        shop.book(order, march(2), 100)
    reconcile = plain_journal(shop, journal=False, columns={})
    before = reconcile("a,150,,", "b,150,,").breaks
    run = reconcile("a,100,,", "b,170,,").reconciliation

    forgetting.void(Home(shop.home), run, "another day's")

    assert shop.rows("SELECT key, excess FROM breaks WHERE state = 'open' ORDER BY key") == [
        (found["key"], 50) for found in before
    ]


def test_erased_rows_are_gone_and_close_nothing(either_store, shop):
    charged_twice(shop, later={"b": march(3), "c": march(6)})
    shop.deliver(3)
    shop.reconcile()

    erased = cli_json(
        shop.home, "erase", "--source", "psp", "--until", "2026-03-04", "--reason", "old"
    )

    assert (erased["files"], erased["rows"], shelf_of(Home(shop.home)).names()) == (2, 3, [])
    shop.deliver(3, 6, name="overlapping")
    report = shop.reconcile()
    assert (kinds_and_ids(report), report.missing_days, report.rows) == (DOUBLE, [], 1)


@pytest.mark.parametrize("harm", ["deleted", "flipped"])
def test_lost_rows_judge_nothing_until_their_file_is_read_again(shop, caplog, harm):
    charged_twice(shop)
    [shelved] = (shop.home / "statements").iterdir()
    shop.deliver(3)
    shop.reconcile()
    content = shelved.read_bytes()
    shelved.unlink()
    if harm == "flipped":
        shelved.write_bytes(content[:40] + bytes([content[40] ^ 1]) + content[41:])

    assert kinds_and_ids(shop.reconcile()) == DOUBLE
    assert "such as march-2.csv" in caplog.text
    shop.deliver(2)
    report = shop.reconcile()
    assert (report.files, report.carried_over, kinds_and_ids(report)) == (
        ["march-2.csv"],
        [],
        DOUBLE,
    )
    caplog.clear()
    shop.reconcile()
    assert caplog.text == ""


def test_a_backup_has_the_rows(either_store, shop, tmp_path, monkeypatch):
    charged_twice(shop)
    cli(shop.home, "backup", tmp_path / "backup")
    monkeypatch.delenv("SPECLEDGER_STORE", raising=False)
    cli(again := tmp_path / "again", "restore", tmp_path / "backup")
    write_settings(again, "downstreams.psp", tools=["pay"], statement={"preset": "stripe"})

    given = ("reconcile", "--source", "psp", "--statement", shop.deliver(3))
    assert [found["kind"] for found in cli_json(again, *given, status=1)["breaks"]] == ["duplicate"]


def from_another_host(shop, store, tmp_path, night):
    host = home_on(store, tmp_path / f"host-{night}")
    write_settings(host, "downstreams.psp", tools=["pay"], statement={"preset": "stripe"})
    given = ("reconcile", "--source", "psp", "--statement", shop.deliver(night))
    return [found["kind"] for found in cli_json(host, *given, status=None)["breaks"]]


def test_hosts_of_one_database_share_the_rows(database, home, tmp_path):
    shop = Shop(home_on(database, home))
    charged_twice(shop)
    assert from_another_host(shop, database, tmp_path, 3) == ["duplicate"]


@pytest.mark.server
def test_a_servers_clients_share_the_rows(shop, tmp_path, monkeypatch):
    shop.pay("a", march(2), 5_000)
    shop.move("charge", "a", march(3), 5_000)
    token = token_for(shop.home, "admin")
    with Server(shop.home) as server:
        monkeypatch.setenv("SPECLEDGER_TOKEN", token)
        nights = [from_another_host(shop, server.url, tmp_path, night) for night in (2, 3)]
    assert nights == [[], ["duplicate"]]


def test_a_break_closed_by_hand_is_listed_and_stays_closed_only_with_a_reason(shop):
    charged_twice(shop)
    shop.deliver(3)
    run = shop.reconcile().reconciliation
    shop.given(command("close_break", key="psp/duplicate/a", reconciliation=run))
    assert kinds_and_ids(shop.reconcile()) == DOUBLE
    assert [row["key"] for row in cli_json(shop.home, "report", "open-breaks")] == [
        "psp/duplicate/a"
    ]

    cli(shop.home, "breaks", "close", "psp/duplicate/a", "--reason", "written off")

    assert shop.reconcile().breaks == cli_json(shop.home, "report", "open-breaks") == []
    listed = cli_json(shop.home, "report", "manual-actions")
    assert [(row["action"], row["reason"]) for row in listed] == [
        ("break closed", None),
        ("break closed", "written off"),
    ]
    shop.move("charge", "a", march(4), 5_000)
    shop.deliver(4)
    assert kinds_and_ids(shop.reconcile()) == DOUBLE


def test_a_run_that_was_cut_short_has_read_nothing(shop, monkeypatch):
    charged_twice(shop)
    shop.deliver(3)
    apply_many = Ledger.apply_many

    def stop_at_the_last(ledger, commands):
        if commands[0]["op"] == "record_reconciliation":
            raise KeyboardInterrupt
        return apply_many(ledger, commands)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Ledger, "apply_many", stop_at_the_last)
        shop.reconcile()

    report = shop.reconcile()

    assert (report.files, kinds_and_ids(report)) == (["march-3.csv"], DOUBLE)
    assert rows(shop.home, "SELECT count(*) FROM statement_files") == [(2,)]


def test_show_finds_a_reference(shop):
    shop.pay("a", march(2), 5_000)
    ref = shop.refund("a", march(3), 100)
    for name in ("pi_a", ref):
        story = cli_json(shop.home, "show", name)
        assert (story["kinds"], [hold["hold"] for hold in story["holds"]]) == (["reference"], ["a"])


def test_a_second_charge_is_found_by_its_reference_and_listed_with_its_file(either_store, shop):
    charged_twice(shop, later={"b": march(2, "11:00")})
    shop.move("charge", "b", march(2, "11:00"), 100)
    shop.move("charge", "stranger", march(3), 70)
    shop.deliver(3), shop.deliver(2, 3, name="overlapping")
    keys = {found["kind"]: found["key"] for found in shop.reconcile().breaks if found["id"] != "b"}

    def listed(name):
        found = cli_json(shop.home, "statement", "rows", name)
        return [(row["file"], row["amount"], row["refs"][0]) for row in found]

    both = [("march-2.csv", 5_000, "ch_1"), ("march-3.csv", 5_000, "ch_2")]
    assert [listed(name) for name in ("a", "p-a/a", "ch_2", keys["duplicate"])] == [both] * 4
    assert listed(keys["unknown_to_ledger"]) == [("march-3.csv", 70, "ch_5")]
    assert [hold["hold"] for hold in cli_json(shop.home, "show", "ch_2")["holds"]] == ["a"]
    assert "no remembered row" in cli(shop.home, "statement", "rows", "ch_9", status=1).stderr
    cli(shop.home, "show", "ch_9", status=1)


@pytest.mark.parametrize("seed", [1, 2])
def test_judging_only_what_changed_finds_what_judging_everything_does(shop, seed):
    rng = random.Random(seed)
    for day in range(1, 7):
        for hour in range(7, 24, 2):
            order, at = f"o-{day}-{hour}", march(day, f"{hour:02}:30")
            shop.book(order, at, 100)
            if rng.random() < 0.3:
                shop.undo(order, at, 40)
            for kind in ("charge", *rng.sample(["charge", "refund", "chargeback", *[None] * 6], 2)):
                if kind and rng.random() < 0.85:
                    later = at + timedelta(hours=rng.choice([0, 0, 0, 5, 50]))
                    shop.move(kind, order, later, rng.choice([100, 100, 100, 40]))
    seen = set()
    for day in rng.sample(range(1, 8), 7):
        shop.deliver(day)
        report = shop.reconcile()
        whole = repeat(Home(shop.home), report.reconciliation, None)
        shown = [found for found in report.breaks if found["key"] not in report.carried_over]
        assert {b["key"]: b["detail"] for b in shown} == {
            b["key"]: b["detail"] for b in whole.breaks
        }
        seen |= {found["kind"] for found in shown}
    assert len(seen) >= 5


def rewritten(file, change, name):
    """A copy of a CSV file in the inbox, with each row changed."""
    with file.open() as lines:
        changed = [change(row) for row in csv.DictReader(lines)]
    with file.with_name(name).open("w") as lines:
        (writer := csv.DictWriter(lines, changed[0])).writeheader()
        writer.writerows(changed)


def test_a_report_with_fewer_columns_unties_no_row(shop):
    charged_twice(shop)
    shop.move("chargeback", "a", march(3), 100)
    shop.move("charge", "stranger", march(3), 100)
    file = shop.deliver(3)
    before = shop.reconcile().breaks
    rewritten(file, lambda row: {**row, "payment_intent_id": ""}, "poorer.csv")

    after = [[found["key"] for found in shop.reconcile().breaks] for _ in range(2)]

    assert len(before) == 3
    assert [sorted(keys) for keys in after] == [sorted(found["key"] for found in before)] * 2


def test_an_adyen_file_whose_dates_were_rewritten_adds_nothing(home):
    shop = Shop(home, "adyen")
    shop.pay("a", march(2), 5_000)
    file = shop.deliver(2)
    shop.reconcile()
    rewritten(file, lambda row: {**row, "Creation Date": row["Creation Date"][:-3]}, "resaved.csv")

    report = shop.reconcile()

    assert (report.breaks, report.repeated_rows) == ([], 1)


def test_a_dispute_that_was_closed_by_hand_is_still_not_refunded(shop):
    shop.pay("a", march(2), 5_000)
    shop.move("chargeback", "a", march(2, "11:00"), 5_000)
    shop.deliver(2)
    [found] = shop.reconcile().breaks
    cli(shop.home, "breaks", "close", found["key"], "--reason", "lost")

    assert make_plan(Home(shop.home), Selection(["p-a/a"])).undos == []


def test_an_excess_whose_rows_are_erased_is_in_doubt(shop):
    charged_twice(shop)
    shop.deliver(3)
    [found] = shop.reconcile().breaks
    with pytest.raises(BadInput, match="in the future"):
        forgetting.erase(Home(shop.home), "psp", march(4).replace(year=2999), "a typo")
    shop.ledger.accept_break(found["key"], "known", march(1).replace(year=2999))
    forgetting.erase(Home(shop.home), "psp", march(4), "old")
    assert shop.rows("SELECT state FROM breaks") == [("accepted",)]
    with pytest.raises(Refusal, match=r"in_doubt.*erased"):
        plan_for(shop, found["key"])
    shop.move("refund", "a", march(5), 5_000)
    shop.deliver(5)
    shop.reconcile()

    with pytest.raises(Refusal, match=r"in_doubt.*erased"):
        plan_for(shop, found["key"])


def test_an_id_that_only_ends_like_ours_stays_a_break(shop):
    shop.book("a", march(2), 100)
    reconcile = plain_journal(shop)
    reconcile("p-a/a,100,2026-03-02,", "x/a,100,2026-03-02,")

    assert kinds_and_ids(reconcile()) == [("unknown_to_ledger", "x/a")]


def test_a_payouts_report_covers_only_the_days_of_its_charges(shop):
    for day in (2, 3, 4):
        shop.pay(f"order-{day}", march(day), 100)
    shop.refund("order-2", march(4, "11:00"), 10)
    shop.movements = [each for each in shop.movements if each.order == "order-2"]
    as_payout(shop.deliver(2, 4))

    assert shop.reconcile().breaks == []


def as_payout(file):
    rewritten(file, lambda row: {**row, "automatic_payout_id": "po_1"}, file.name)


@pytest.mark.parametrize("lead", [0, 2])
def test_a_payout_of_refunds_alone_covers_its_day_only_if_refunds_never_run_ahead(shop, lead):
    for day in (2, 3, 4, 5):
        if day != 3:
            shop.pay(f"order-{day}", march(day), 100)
        shop.move("refund", "order-2", march(day + lead, "11:00"), 10)
    everything = shop.movements
    for day in (2, 3, 5):
        shop.movements = [m for m in everything if m.at.day == day + lead * m.is_out]
        as_payout(shop.deliver(day, day + lead))

    assert shop.reconcile().missing_days == [date(2026, 3, 3)] * bool(lead) + [date(2026, 3, 4)]


def test_refunds_that_earlier_payouts_had_are_not_missing(shop):
    """Each payout has one day's charges, and the refunds of two days later."""
    for day in range(1, 10):
        shop.pay(f"order-{day}", march(day), 100)
        shop.refund(f"order-{day}", march(day, "11:00"), 10)
    everything = [m for m in shop.movements if (m.kind, m.order) != ("refund", "order-5")]
    for day in range(2, 8):
        shop.movements = [m for m in everything if m.at.day == day + 2 * m.is_out]
        as_payout(shop.deliver(day, day + 2))

    assert kinds_and_ids(shop.reconcile()) == [("undo_missing", "p-order-5/order-5/undo/1")]


def test_a_missing_file_is_named_when_days_end_at_another_hour(shop):
    for hour in range(8, 8 + 4 * 24, 3):
        shop.pay(f"order-{hour}", march(2, "00:30") + timedelta(hours=hour), 100)
    everything = shop.movements
    for day in (2, 4, 5):
        since = march(day, "08:00")
        shop.movements = [m for m in everything if since <= m.at < since + timedelta(days=1)]
        shop.deliver(day, day + 1)

    report = shop.reconcile()

    assert (report.breaks, report.missing_days) == ([], [date(2026, 3, 3)])


def test_a_converted_payment_is_compared_as_the_customer_paid_it(shop):
    shop.pay("a", march(2), 5_000, "JPY")
    shop.refund("a", march(2, "11:00"), 1_000, "JPY")

    def converted(row):
        paid = {"customer_facing_amount": row["gross"], "customer_facing_currency": "jpy"}
        return {**row, **paid, "currency": "usd", "gross": f"{int(row['gross']) / 150:.2f}"}

    def without_original(row):
        return {name: cell for name, cell in row.items() if "customer" not in name}

    rewritten(file := shop.deliver(2), converted, file.name)
    assert shop.reconcile().ok

    rewritten(file, without_original, "poorer.csv")
    report = shop.reconcile()
    assert (report.breaks, report.repeated_rows) == ([], 2)


def test_a_void_gives_back_an_acceptance(shop):
    shop.book("a", march(2), 100)
    reconcile = plain_journal(shop, journal=False, columns={})
    [found] = reconcile("a,150,,").breaks
    cli(shop.home, "breaks", "accept", found["key"], "--until", "2999-01-01", "--reason", "known")

    forgetting.void(Home(shop.home), reconcile("a,100,,").reconciliation, "another day's")

    assert shop.rows("SELECT state, accepted_reason FROM breaks") == [("accepted", "known")]


def test_a_run_that_cannot_read_its_inbox_tells_someone(shop):
    write_settings(shop.home, "alerts", command=["sh", "-c", "cat >> told"])
    shop.pay("a", march(2), 100)
    shop.deliver(2)
    (empty := shop.home / "inbox/empty.csv").touch()
    for _ in range(2):
        cli(shop.home, "reconcile", "--source", "psp", status=2)

    [told] = (shop.home / "told").read_text().splitlines()
    assert json.loads(told)["counts"] == {"failed_reconciliation": 1}
    cli(shop.home, "status", "--check", status=1)
    empty.unlink()
    cli(shop.home, "reconcile", "--source", "psp")
    cli(shop.home, "status", "--check")


@pytest.mark.parametrize("typo", [{"lagg": "2d"}, {"lag": "soon"}])
def test_a_typo_in_a_sources_settings_tells_someone(home, typo):
    Shop(home, **typo).ledger.close()
    write_settings(home, "alerts", command=["sh", "-c", "cat >> told"])

    cli(home, "reconcile", "--source", "psp", status=2)

    assert json.loads((home / "told").read_text())["counts"] == {"failed_reconciliation": 1}
