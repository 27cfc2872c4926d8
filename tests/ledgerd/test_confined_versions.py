"""A confined selector's reports of versions count for its own principals, and for no others."""

import random

import pytest

from confined import apply_as
from ledger import Ledger, Refusal
from ledger.log import codec
from ledger.model import events as e
from scenario import (
    advance,
    audit_of,
    command,
    decide,
    discard,
    end_call,
    forge,
    hold,
    plan,
    promote,
    ready,
    stored_events,
    ticket,
    versions,
)
from serving import Server

BOUND = {"base_versions": {"file": "v1"}}


def candidate(who, run, version="v1"):
    """Commands up to a decision, and the promotion that would follow."""
    at, bound = {"run": run, "principal": who}, {"base_versions": {"file": version}}
    steps = [plan(**at), *ready(ticket(run, **at, **bound)), decide(f"{run}-d", **at)]
    return steps, promote(run, decision=f"{run}-d", **at, **bound)


def test_a_report_through_a_server_stops_only_its_own_promotion(scene):
    (ann_steps, ann_wins), (bob_steps, bob_wins) = candidate("ann", "a"), candidate("bob", "b")
    scene.given(ann_steps, bob_steps)
    with Server(scene.home) as server:
        ann, bob, anyone = (
            server.acting_as("selector", principals=[p]) for p in ("ann", "bob", "*")
        )

        def codes(client, *commands):
            return [r.get("code") for r in client.post("/v1/commands", json=commands).json()]

        assert codes(ann, versions(file="v2"), ann_wins) == [None, "base_changed"]
        assert codes(bob, bob_wins) == [None]
        # Nor does it keep another principal from starting.
        steps, wins = candidate("bob", "later")
        assert set(codes(bob, *steps)) == {None}
        assert codes(anyone, versions(file="v3"), wins) == [None, "base_changed"]
    reports = [event for event in stored_events(scene.home) if type(event) is e.VersionsReported]
    assert [(codec.name_of(event), event.principals) for event in reports] == [
        ("versionsReported.v2", ["ann"]),
        ("versionsReported.v1", []),
    ]


def test_no_other_op_reaches_another_principals_promotion(scene):
    scene.given(ready(hold("h", **BOUND)), decide())
    own = {"run": "own", "principal": "other"}
    attempts = [
        plan(revision=2, principal="other"),
        hold("rival", principal="other"),
        decide("d2", branch="b", principal="other"),
        discard("h"),
        advance("h", "RUNNING"),
        end_call("h"),
        command("take_hold", hold="h", lease_ms=1),
        command("record_placement", hold="h", ref="wrong"),
        promote("h", **own),
    ]
    assert {apply_as(scene.ledger, each, "other")["code"] for each in attempts} == {"forbidden"}
    scene.given(promote("h", **BOUND))


def test_a_stored_result_goes_stale_only_for_the_principal(scene):
    steps = ready(ticket("t", **BOUND), result_digest=None, result={"value": 1})
    scene.given(steps, decide(), promote("t", **BOUND))
    apply_as(scene.ledger, versions(file="v2"), "other")
    assert scene.ledger.result("t").value == 1
    apply_as(scene.ledger, versions(file="v2"), "other", "user")
    with pytest.raises(Refusal, match="from v1 to v2"):
        scene.ledger.result("t")


def test_a_principal_sees_its_own_reports_and_everyones_in_order(scene):
    """A seeded history, against a list of what each has seen. Two writers take turns."""
    dice, seen, waiting, outcomes = random.Random(1), {"ann": [], "bob": []}, [], set()
    with Ledger.open(scene.home, scene.clock) as second:
        for n in range(400):
            ledger, who = dice.choice([scene.ledger, second]), dice.choice(list(seen))
            version, step = dice.choice(["v1", "v1", "v2"]), dice.random()
            if step < 0.35:
                scope = dice.choice([["*"], [who], [who], list(seen)])
                assert apply_as(ledger, versions(file=version), *scope)["ok"]
                for each in seen if scope == ["*"] else scope:
                    seen[each].append(version)
            elif step < 0.7:
                steps, wins = candidate(who, f"run-{n}", version)
                is_issued = ledger.apply_many(steps)[1]["ok"]
                assert is_issued == (seen[who][-1:] in ([], [version]))
                waiting += [(who, version, len(seen[who]), wins)] * is_issued
            elif waiting:
                who, version, since, wins = waiting.pop(dice.randrange(len(waiting)))
                outcomes.add(code := ledger.apply(wins).get("code"))
                assert code == (None if set(seen[who][since:]) <= {version} else "base_changed")
    assert outcomes == {None, "base_changed"}
    assert audit_of(scene.home).ok


def test_the_audit_finds_a_promotion_that_passed_over_its_own_report(scene):
    scene.given(ready(ticket("t", **BOUND)), decide())
    apply_as(scene.ledger, versions(file="v2"), "other")
    scene.given(promote("t", **BOUND))
    scene.ledger.close()
    events = stored_events(scene.home)
    next(event for event in events if type(event) is e.VersionsReported).principals = ["user"]
    forge(scene.home, events)
    assert "base_changed" in {finding.kind for finding in audit_of(scene.home).findings}
