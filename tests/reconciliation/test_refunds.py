"""A refund is made once, by two people where the policy says so, and again only if it failed."""

import pytest

from ledger import Ledger
from providers import Shop, kinds_and_ids, march
from scenario import TOOLS, audit_of, cli, cli_json, decide, hold, policy, promote, ready, record

REFUND = ("compensate", "p/h", "--reason", "late", "--yes")


@pytest.fixture
def paid(scene):
    scene.given(ready(hold("h")), decide(), promote("h", id="p"), record("p/h", "applied"))
    return scene


@pytest.mark.parametrize("amount", [30, 100])
def test_the_same_refund_twice_is_a_replay(paid, amount):
    [first], [second] = (
        cli_json(paid.home, *REFUND, "--amount", amount)["results"] for _ in range(2)
    )

    assert second == {**first, "replayed": True}
    assert "--again" in cli(paid.home, *REFUND, "--amount", amount).stdout
    assert paid.rows("SELECT undoing FROM net_effects") == [(amount,)]


def test_a_refund_is_new_if_it_says_so_or_differs_or_the_first_has_failed(paid):
    for more in (["30"], ["30", "--again"], ["10"], ["10", "--reason", "rude"]):
        cli(paid.home, *REFUND, "--amount", *more)
    paid.given(record("p/h/undo/3", "failed"))
    cli(paid.home, *REFUND, "--amount", 10)

    assert paid.rows("SELECT undoing FROM net_effects") == [(80,)]


def test_a_large_refund_waits_for_a_second_person(either_store, paid):
    paid.given(policy(*({**tool, "second_person_above": {"EUR": 50}} for tool in TOOLS)))
    cli(paid.home, *REFUND, "--amount", 50)
    [result] = cli_json(paid.home, *REFUND, "--amount", 20)["results"]
    assert cli_json(paid.home, *REFUND, "--amount", 20)["results"] == [{**result, "replayed": True}]
    [listed] = cli_json(paid.home, "proposals", "list")

    assert (listed["proposal"], listed["amount"]) == (result["proposal"], 20)
    assert (
        "someone else"
        in cli(paid.home, "proposals", "approve", result["proposal"], status=1).stdout
    )
    assert paid.rows("SELECT undoing FROM net_effects") == [(50,)]
    with Ledger.open(paid.home, actor="second") as other:
        assert other.approve_undos(result["proposal"]).effects == ["p/h/undo/2"]
    [row] = cli_json(paid.home, "report", "undo-approvals")
    assert (row["proposed_by"], row["approved_by"]) == (listed["proposed_by"], "second")
    assert cli_json(paid.home, "show", result["proposal"])["kinds"] == ["proposal"]
    assert audit_of(paid.home).ok


def test_a_proposal_can_be_rejected(paid):
    paid.ledger.propose_undos([{"effect": "p/h"}], "late", id="plan-to-undo")
    cli(paid.home, "proposals", "reject", "plan-to-undo", "--reason", "it was on time")

    assert cli_json(paid.home, "proposals", "list") == []
    assert cli_json(paid.home, "proposals", "list", "--all")[0]["state"] == "rejected"


@pytest.mark.parametrize("preset", ["stripe", "adyen"])
def test_a_file_that_shows_a_late_failure_lets_it_be_recorded(home, preset):
    shop = Shop(home, preset)
    for order in "ab":
        shop.pay(order, march(2), 1_000)
    ref = shop.refund("a", march(2, "11:00"), 1_000)
    shop.undo("b", march(2, "11:00"), 10)  # Only missing, which is no proof that it failed.
    shop.move("refund_failed", "a", march(4), 1_000, ref=ref)
    shop.deliver(2, 4)
    assert shop.reconcile().fixable == {"reverse": 1}

    report = shop.reconcile(fix=True)

    assert (kinds_and_ids(report), len(report.closed)) == ([("undo_missing", "p-b/b/undo/1")], 1)
    assert shop.ledger.compensate("p-a/a", "once more").effect == "p-a/a/undo/2"


@pytest.mark.parametrize(
    ("failed_on", "breaks"), [(2, []), (4, [("undo_missing", "p-a/a/undo/1")])]
)
def test_a_failure_that_may_be_another_refunds_reverses_nothing(home, failed_on, breaks):
    shop = Shop(home)
    shop.pay("a", march(1), 1_000)
    shop.refund("a", march(3), 400)
    shop.move("refund_failed", "a", march(failed_on), 400)
    shop.deliver(2, 4)

    report = shop.reconcile(fix=True)

    assert (report.fixed, kinds_and_ids(report)) == ({}, breaks)


def test_a_charge_that_a_file_takes_back_has_failed_late(home):
    shop = Shop(home)
    shop.pay("a", march(2), 1_000)
    shop.move("capture_reversal", "a", march(3), 1_000)
    shop.deliver(2, 3)

    report = shop.reconcile(fix=True)

    assert (report.fixed, report.breaks) == ({"reverse": 1}, [])
    assert shop.rows("SELECT net FROM net_effects") == [(0,)]


def test_direct_holds_from_before_they_were_recorded_are_counted_and_checked(scene):
    rows = [f"specledger-direct-{n}-taken,applied,900,EUR" for n in (1, 2, 2, 3, 4, 5)]
    (file := scene.home / "rows.csv").write_text("\n".join(["id,state,amount,unit", *rows]))

    report = cli_json(scene.home, "reconcile", "--statement", file, status=1)

    assert [(b["kind"], b["id"]) for b in report["breaks"]] == [
        ("duplicate", "specledger-direct-2-taken")
    ]
    assert report["unrecorded"] == [{"unit": "EUR", "rows": 6, "amount": 5_400}]
