"""What commands do when they succeed, as results and the views show it."""

from datetime import datetime
from hashlib import sha256

import pytest

from scenario import (
    TOOLS,
    advance,
    audit_of,
    claim,
    command,
    compensate,
    confirm,
    decide,
    discard,
    hold,
    plan,
    policy,
    promote,
    ready,
    record,
    release,
    resume,
    ticket,
    tool,
    versions,
    violation,
    wait,
)

pytestmark = pytest.mark.usefixtures("either_store")

TICKETS = "SELECT ticket, state FROM tickets"
HOLDS = "SELECT hold, state, downstream, receipt FROM holds"
EFFECTS = "SELECT effect, state FROM effects"


def three_effects():
    return [
        *(ready(hold(name, step=name)) for name in "xyz"),
        decide(),
        promote(*"xyz", id="p"),
    ]


def test_a_promotion_ends_every_live_ticket_and_queues_effects_in_step_order(scene):
    result = scene.given(
        hold("first", step="seat"),
        ready(ticket("read", step="read", tool_digest="#search")),
        ready(ticket("edit", step="edit", base_versions={"file": 7}), intent={"line": 1}),
        ready(hold("second", step="seat"), generation=2),
        ticket("spare", step="spare"),
        discard("spare"),
        hold("rival", branch="b"),
        decide(),
        promote(id="p", tickets={"edit": 1, "read": 1, "second": 2}, base_versions={"file": "7"}),
    )

    assert result == {"id": "p", "ok": True, "effects": ["p/second", "p/edit"]}
    assert dict(scene.rows(TICKETS)) == {
        **dict.fromkeys(["read", "edit", "second"], "PROMOTED"),
        **dict.fromkeys(["first", "spare", "rival"], "DISCARDED"),
    }
    assert scene.rows(HOLDS) == [
        ("first", "outstanding", "asked", None),
        ("second", "promoted", "held", "p"),
        ("rival", "outstanding", "asked", None),
    ]
    assert scene.rows("SELECT tool, amount, base_versions FROM effects") == [
        ("book", 100, []),
        ("edit", None, [{"resource": "file", "version": "7"}]),
    ]
    report = audit_of(scene.home)
    assert (report.ok, report.unverified) == (True, 2)


def test_doing_nothing_can_win(scene):
    assert scene.given(ticket("t"), decide(branch="none"), promote())["effects"] == []
    assert scene.rows(TICKETS) == [("t", "DISCARDED")]


def test_generations_count_across_revisions(scene):
    first = scene.given(ticket("t", ttl_ms=1500))
    scene.given(plan(), advance("t", "RUNNING"), plan(revision=5))

    assert first["generation"] == 1
    assert datetime.fromisoformat(first["expires_at"]) == scene.clock.now + wait(seconds=1.5)
    assert scene.given(ticket("u", revision=5))["generation"] == 2
    assert scene.given(ticket("v", revision=5, step="other"))["generation"] == 1
    assert scene.rows(TICKETS)[0] == ("t", "DISCARDED")


def test_reporting_the_bound_version_changes_nothing(scene):
    bound = {"base_versions": {"file": "v1"}}
    scene.given(versions(other="a"), ready(ticket("t", **bound)), versions(file="v1", other="b"))
    scene.given(versions(file="v1"), decide(), promote("t", **bound))
    assert audit_of(scene.home).ok


def test_the_rollout_is_a_hash_of_run_and_digest(scene):
    scene.given(policy(tool("edit", traffic=40)))
    for run in map(str, range(50)):
        bucket = int(sha256(f"{run}\n#edit".encode()).hexdigest()[:16], 16) % 100
        scene.given(plan(run=run))
        assert scene.code(ticket(f"t{run}", run=run)) == (None if bucket < 40 else "not_in_rollout")


def test_the_same_policy_in_other_words_is_kept(scene):
    spelled_out = [
        {"commits_with": t["tool"], "needs_approval": False, "reinstate": [], "hold": None, **t}
        for t in reversed(TOOLS)
    ]
    assert scene.given(ticket("t"), policy(*spelled_out))["generation"] == 1
    assert scene.rows(TICKETS) == [("t", "ISSUED")]
    assert scene.given(policy(*TOOLS[1:]))["generation"] == 2
    assert scene.rows(TICKETS) == [("t", "DISCARDED")]


def test_the_kill_switch(scene):
    scene.given(three_effects(), record("p/x", "applied"), compensate("p/x"), claim("p/y"))
    scene.given(plan(run="other"), ticket("t", run="other"))

    assert scene.given(violation("seat"))["generation"] == 2
    assert scene.rows(EFFECTS) == [
        ("p/x", "applied"),
        ("p/y", "withheld"),
        ("p/z", "withheld"),
        ("p/x/undo/1", "pending"),
    ]
    assert scene.rows(TICKETS)[-1] == ("t", "DISCARDED")

    scene.given(resume("p/y"), resume("p/z"), ticket("u", run="other"))
    assert scene.rows(EFFECTS)[1:3] == [("p/y", "unknown"), ("p/z", "pending")]
    # Already shut: effects are withheld again, and nothing else happens.
    assert scene.given(violation("seat", "again"))["generation"] == 2
    assert scene.rows(EFFECTS)[2] == ("p/z", "withheld")
    assert scene.rows(TICKETS)[-1] == ("u", "ISSUED")

    scene.given(policy(tool("seat", "BOUNDED_HOLD", reinstate=["again"])), hold("h", run="other"))


def test_a_report_against_an_old_digest_shuts_its_alias(scene):
    scene.given(policy(tool("edit", digest="#new")), violation("edit"))
    assert scene.code(ticket("t", tool_digest="#new")) == "forbidden_tool"


def test_a_release_is_asked_for_and_then_confirmed(scene):
    def outcome(result):
        return result["state"], result["downstream"]

    assert outcome(scene.given(hold("h"), release("h"))) == ("outstanding", "asked")
    assert scene.given(confirm("h", "c")) == {
        "id": "c",
        "ok": True,
        "state": "released",
        "receipt": "c",
    }
    assert scene.given(confirm("h"))["receipt"] == "c"
    assert outcome(scene.given(release("h"))) == ("released", "clear")
    assert outcome(scene.given(release("h", again=True))) == ("released", "asked")
    assert scene.rows(HOLDS) == [("h", "released", "asked", "c")]


def test_a_confirmation_frees_the_bound_and_discards_a_live_ticket(scene):
    scene.given(hold("g", amount=500, branch="g"), hold("h", amount=500), confirm("h", "c"))
    scene.given(hold("i", amount=500, branch="i"), hold("j", resource="other", branch="j"))

    assert scene.rows(HOLDS)[1] == ("h", "released", "clear", "c")
    assert scene.rows(TICKETS)[1] == ("h", "DISCARDED")


def test_effects_run_in_order_with_leases(scene):
    assert scene.given(three_effects(), claim("p/x"))["attempt"] == 1
    assert scene.given(wait(seconds=1), claim("p/x"))["attempt"] == 2
    scene.given(record("p/y", "applied"))
    assert scene.code(claim("p/z")) == "out_of_order"
    scene.given(record("p/x", "applied", amount=60), record("p/x", "applied", amount=60))
    scene.given(claim("p/z"))

    assert scene.rows("SELECT state, taken, attempts FROM effects") == [
        ("applied", 60, 2),
        ("applied", 100, 0),
        ("unknown", None, 1),
    ]
    assert scene.rows("SELECT downstream FROM holds") == [("clear",), ("clear",), ("held",)]


def test_a_failure_fails_later_effects_and_frees_their_holds(scene):
    scene.given(three_effects(), record("p/y", "applied"), claim("p/x"))
    scene.given(record("p/x", "failed", attempt=1, amount=9999), record("p/x", "failed"))

    assert scene.rows(EFFECTS) == [("p/x", "failed"), ("p/y", "applied"), ("p/z", "failed")]
    assert scene.given(release("x"))["downstream"] == "asked"
    assert scene.given(confirm("z"))["receipt"] == "p"
    assert scene.rows(HOLDS) == [
        ("x", "promoted", "asked", "p"),
        ("y", "promoted", "clear", "p"),
        ("z", "promoted", "clear", "p"),
    ]


def test_an_effect_is_undone_in_parts_and_a_failed_undo_does_not_count(scene):
    scene.given(three_effects(), record("p/x", "applied", amount=80))

    assert scene.given(compensate("p/x", amount=30))["effect"] == "p/x/undo/1"
    scene.given(compensate("p/x"), record("p/x/undo/1", "failed"), compensate("p/x"))
    scene.given(claim("p/x/undo/3"), record("p/x/undo/3", "applied", amount=9999))

    assert scene.rows("SELECT amount, state FROM effects WHERE undoes = 'p/x'") == [
        (30, "failed"),
        (50, "pending"),
        (30, "applied"),
    ]
    assert scene.rows(HOLDS)[0] == ("x", "promoted", "clear", "p")


def test_resetting_the_clock_discards_tickets_and_ends_leases(scene):
    scene.given(wait(days=365), three_effects(), claim("p/x"), plan(revision=2))
    scene.given(ticket("t", revision=2), wait(days=-365), command("reset_clock", reason="NTP"))

    assert scene.given(claim("p/x"))["attempt"] == 2
    assert scene.code(claim("p/x")) == "claimed"
    scene.given(ticket("u", revision=2))
    assert scene.rows(TICKETS)[-2:] == [("t", "DISCARDED"), ("u", "ISSUED")]
    assert audit_of(scene.home).ok
