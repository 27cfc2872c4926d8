"""Holds as providers make them: their own schedule and names, and answers that come late."""

from contextlib import nullcontext

import pytest

from ledger import Ledger, Refusal
from ledger.delivery.courier import PENDING, Courier
from ledger.downstream import Entry, Refused
from ledger.state.outbox import Task
from scenario import (
    HOUR_MS,
    TERMS,
    advance,
    audit_of,
    claim,
    cli,
    cli_json,
    command,
    compensate,
    confirm,
    decide,
    discard,
    erase,
    hold,
    policy,
    promote,
    ready,
    record,
    reverse,
    secrets_in,
    status_of,
    taken,
    tool,
    wait,
)
from speculation.commits import link_to

OWN_SCHEDULE = {**TERMS, "auto_expiry": False, "provider_ttl_ms": 24 * HOUR_MS}
WON = [
    ready(hold("h")),
    command("record_placement", hold="h", ref="pi_1"),
    decide(),
    promote("h", id="p"),
]


@pytest.mark.parametrize("is_reopened", [False, True])
@pytest.mark.parametrize("ending", [[], [discard("a")]])
def test_a_hold_counts_until_its_release_is_confirmed_or_its_provider_lets_go(
    scene, ending, is_reopened
):
    scene.given(policy(tool("seat", "BOUNDED_HOLD", hold=OWN_SCHEDULE)))
    scene.given(*(hold(id, step=id, amount=500) for id in "ab"), ending)
    if is_reopened:
        scene.ledger.close()
        scene.ledger = Ledger.open(scene.home, scene.clock)
    scene.given(wait(hours=2), command("expire"))

    assert scene.code(hold("c", step="c")) == "over_limit"
    assert scene.rows("SELECT DISTINCT state, downstream FROM holds") == [("outstanding", "asked")]
    scene.given(confirm("b"), hold("d", step="d", amount=500), wait(hours=23, microseconds=-1))
    assert scene.code(hold("e", step="e")) == "over_limit"
    scene.given(wait(microseconds=1), hold("f", step="f"))
    assert scene.rows("SELECT state, receipt FROM holds WHERE hold = 'a'") == [
        ("expired", "a/expired")
    ]
    assert audit_of(scene.home).findings == []


def test_the_past_shows_a_hold_outstanding_between_its_two_expiries(scene):
    start = scene.clock.now
    scene.given(hold("h", provider_ttl_ms=HOUR_MS), wait(hours=3), command("expire"))

    def states(minutes):
        query = "SELECT tickets.state, holds.state FROM tickets, holds"
        return scene.rows(query, start + wait(minutes=minutes))[0]

    assert list(map(states, (59, 60, 119, 120))) == [
        ("ISSUED", "outstanding"),
        *[("EXPIRED", "outstanding")] * 2,
        ("EXPIRED", "expired"),
    ]


def test_a_holds_arguments_are_a_body(either_store, scene):
    issues = [hold(id, branch=id, arguments={"card": f"secret-{id}-"}) for id in "ab"]
    scene.given(issues)
    assert scene.ledger.hold_arguments("b") == {"card": "secret-b-"}
    assert scene.code({**issues[0], "arguments": {"card": "other"}}) == "id_conflict"
    assert "secret" not in str(scene.rows("FROM log.hold_ticket"))

    scene.given(ready(issues[0])[1:], decide(), promote("a", id="p"), record("p/a", "applied"))
    with pytest.raises(Refusal, match="ticket_closed"):
        scene.ledger.hold_arguments("b")
    assert scene.given(erase(principal="user"))["erased"] == 1
    assert secrets_in(scene.home) == set()


def test_a_losers_arguments_go_even_when_its_intent_came_in_the_same_commit(scene):
    scene.given(hold("h", arguments={"card": "secret-card-"}))
    scene.ledger.apply_many(
        [advance("h", "RUNNING"), advance("h", "PREPARED", intent={}), discard("h")]
    )
    scene.ledger.close()
    assert secrets_in(scene.home) == set()


class Provider:
    """It answers from a list, and notes the reference that each call had."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def _answer(self, method, id, ref):
        self.asked.append((method, ref))
        return (state := self.answers.pop(0)) and Entry(id, state, ref=f"{method}-ref")

    def look_up(self, id, ref=None):
        return self._answer("look_up", id, ref)

    def release(self, id, ref=None):
        return self._answer("release", id, ref)

    def apply(self, call):
        return self._answer("apply", call.id, call.ref)

    def undo(self, call):
        return self._answer("undo", call.id, call.ref)


def deliverer(scene, provider, id):
    courier = Courier(scene.ledger, link_to("psp", provider, "1s"))
    return lambda: courier.deliver(Task("effect" if "/" in id else "release", id, (), 0))


def test_a_pending_refund_is_asked_about_and_never_sent_again(scene):
    scene.given(WON, record("p/h", "applied"), compensate("p/h"))
    provider = Provider("pending", "pending", "failed")
    deliver = deliverer(scene, provider, "p/h/undo/1")

    assert [deliver(), deliver()] == [PENDING] * 2
    pending = "SELECT state, attempts FROM effects WHERE pending_since IS NOT NULL"
    assert scene.rows(pending) == [("unknown", 1)]
    with pytest.raises(Refused):
        deliver()
    assert provider.asked == [("undo", "pi_1"), ("look_up", "pi_1"), ("look_up", "pi_1")]
    assert scene.given(compensate("p/h"))["effect"] == "p/h/undo/2"


def test_a_release_has_the_ref_even_if_that_came_after_the_discard(scene):
    scene.given(hold("h"), discard("h"), command("record_placement", hold="h", ref="pi_1"))
    deliver = deliverer(scene, provider := Provider("pending", "released"), "h")

    assert [deliver(), deliver()] == [PENDING, True]
    assert provider.asked == [("release", "pi_1")] * 2


@pytest.mark.parametrize(
    ("answers", "state"),
    [([None, "released", None], "failed"), ([None, "applied", "applied"], "applied")],
)
def test_a_worker_never_sends_a_direct_effect(scene, answers, state):
    scene.given(taken("h"))
    provider = Provider(None, *answers)
    deliver = deliverer(scene, provider, "take-h/h")
    assert deliver().seconds > 0
    scene.given(wait(seconds=1))

    with pytest.raises(Refused) if state == "failed" else nullcontext():
        deliver()

    assert [method for method, _ in provider.asked] == ["look_up", "look_up", "release", "look_up"]
    assert scene.rows("SELECT state FROM effects") == [(state,)]


def test_a_refund_that_failed_late_can_be_made_again(scene):
    scene.given(WON, record("p/h", "applied"), compensate("p/h"), record("p/h/undo/1", "applied"))
    assert scene.code(compensate("p/h")) == "already_compensated"

    cli(scene.home, "effects", "reverse", "p/h/undo/1", "--reason", "the card was closed")

    assert scene.rows("SELECT net FROM net_effects") == [(100,)]
    assert [(r["undone"], r["net"]) for r in cli_json(scene.home, "report", "net-amounts")] == [
        (0, 100)
    ]
    assert scene.given(compensate("p/h"))["effect"] == "p/h/undo/2"
    assert audit_of(scene.home).ok


def test_a_charge_that_failed_late_takes_its_unsent_refunds_with_it(scene):
    refunds = [compensate("p/h", amount=amount) for amount in (10, 20)]
    scene.given(WON, record("p/h", "applied"), refunds, record("p/h/undo/1", "applied"))
    scene.given(reverse("p/h"), reverse("p/h"))

    assert scene.rows("SELECT state FROM effects") == [("failed",), ("applied",), ("failed",)]
    assert scene.rows("SELECT taken, net FROM net_effects") == [(0, -10)]
    assert audit_of(scene.home).ok


def test_a_pending_effect_is_no_fault_of_a_worker_and_is_not_stuck(scene, world):
    scene.given(WON)
    world.intercept = lambda path, body, handle: (
        (200, {"id": body["id"], "state": "pending"}) if path == "/apply" else handle()
    )
    world.bind(scene.home)

    assert cli_json(scene.home, "worker", "--once")["pending"] == 1
    assert world.calls[0][1]["ref"] == "pi_1"
    cli(scene.home, "status", "--check")
    cli(scene.home, "reconcile", "--source", "inventory", "--grace", "0s")


def test_a_refund_that_failed_needs_a_person_until_it_is_made_again_or_settled(scene):
    def owed():
        return [p.subject for p in status_of(scene.home).problems if p.kind == "failed_undo"]

    scene.given(WON, record("p/h", "applied"), compensate("p/h"), record("p/h/undo/1", "failed"))
    assert owed() == []  # That one was cancelled.
    scene.given(compensate("p/h"), record("p/h/undo/2", "applied"), reverse("p/h/undo/2"))
    assert owed() == ["p/h/undo/2"]
    scene.given(compensate("p/h"), claim("p/h/undo/3"))
    assert owed() == []
    scene.given(record("p/h/undo/3", "failed", attempt=1))
    assert "p/h/undo/3" in cli(scene.home, "status", "--check", status=1).stdout

    cli(scene.home, "settle", "p/h/undo/2", "--reason", "paid by cheque", status=1)
    cli(scene.home, "settle", "p/h/undo/3", "--reason", "paid by cheque")
    assert owed() == []
    assert audit_of(scene.home).ok


def test_each_failed_refund_stays_until_its_whole_amount_is_made_up_for(scene):
    scene.given(WON, record("p/h", "applied"), *(compensate("p/h", amount=n) for n in (40, 50)))
    for undo in ("p/h/undo/1", "p/h/undo/2"):
        scene.given(record(undo, "applied"), reverse(undo))

    scene.given(compensate("p/h", amount=1))
    assert status_of(scene.home).failed_undos == ["p/h/undo/1", "p/h/undo/2"]
    scene.given(compensate("p/h", amount=50))
    assert status_of(scene.home).failed_undos == ["p/h/undo/1"]
    scene.given(compensate("p/h", amount=39))
    assert status_of(scene.home).failed_undos == []
    scene.given(record("p/h/undo/5", "failed"))
    assert status_of(scene.home).failed_undos == ["p/h/undo/5"]


def test_failing_an_accepted_refund_by_hand_does_not_get_round_the_second_person(scene):
    careful = tool("seat", "BOUNDED_HOLD", second_person_above={"EUR": 40})
    scene.given(policy(careful), WON, record("p/h", "applied"), compensate("p/h", amount=40))
    scene.given(claim("p/h/undo/1"), command("record_pending", effect="p/h/undo/1"))
    scene.given(record("p/h/undo/1", "failed", attempt=1))

    assert scene.code(compensate("p/h", amount=40)) == "approval_required"
    actions = [row["action"] for row in cli_json(scene.home, "report", "manual-actions")]
    assert actions == ["compensation", "failure after acceptance"]
