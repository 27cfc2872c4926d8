"""Each of the gate's conditions, failing. Most tests here reuse one real run of the trials."""

from datetime import UTC, datetime

import msgspec
import pytest

from assurance import gate
from assurance.faults import run_faults
from assurance.simulation import simulate
from assurance.stages import CHECKS
from ledger import Refusal
from ledger.model import events
from ledger.rules import guards
from machine import program
from scenario import (
    Scenario,
    cli_json,
    command,
    decide,
    forge,
    hold,
    plan,
    policy,
    promote,
    ready,
    release,
    report_break,
    stored_bytes,
    stored_events,
    tool,
    violation,
    wait,
)
from speculation.tickets import BLOCKED_TRY, UNREPORTED_ESCAPE

SEEDS = 3
NEXT = {"run": "next"}


@pytest.fixture(scope="module")
def real_trials():
    program("bwrap")
    return run_faults(1), simulate(1, SEEDS)


@pytest.fixture
def faults(real_trials, monkeypatch):
    outcomes = list(real_trials[0])
    monkeypatch.setattr(gate, "run_faults", lambda seed: outcomes)
    monkeypatch.setattr(gate, "simulate", lambda *_: real_trials[1])
    monkeypatch.setattr(gate, "INTERLEAVINGS_MIN", SEEDS)
    return outcomes


@pytest.fixture
def scene(home, faults):
    """An hour ago, a hold was promoted."""
    scenario = Scenario(home, datetime.now(UTC) - wait(hours=1))
    scenario.given(ready(hold("won")), decide(), promote("won"), plan(**NEXT))
    yield scenario
    scenario.ledger.close()


@pytest.fixture
def proven(scene):
    scene.given(reconciled(scene), runs("speculated", 50, 200), runs("control", 50, 400))
    return scene


def runs(mode, count, ms, name="seat", waited_ms=0):
    """Each was chosen 200 ms after its start."""
    start = datetime.now(UTC) - wait(hours=1)
    times = {"started_at": 0, "completed_at": 200 - waited_ms, "accepted_at": 200, "ended_at": ms}
    seen = {
        **{"run": "trip", "kind": "branches", "mode": mode, "outcome": "none"},
        **{field: (start + wait(milliseconds=at)).isoformat() for field, at in times.items()},
        "tools": {name: {"calls": int(mode == "speculated"), "wasted": 0}},
    }
    return command("record_observations", observations=[seen] * count)


def reconciled(scene, **fields):
    terms = {"source": "bank", "statement_digest": "-", "rows": 1, "zone": "UTC", "open_breaks": 0}
    terms |= {"taken_at": scene.clock.now.isoformat(), "grace_seconds": 0, "complete": True}
    position = len(stored_bytes(scene.home))
    return command("record_reconciliation", ledger_position=position, **{**terms, **fields})


def failing(scene, name="seat"):
    verdict = gate.run_gate(scene.ledger, name)
    assert verdict.ok == all(check.ok for check in verdict.checks)
    return {check.name: check.measured for check in verdict.checks if not check.ok}


@pytest.mark.parametrize("name", ["seat", "#seat", None])
def test_it_passes_on_good_evidence_and_is_recorded(proven, name):
    assert failing(proven, name) == {}
    assert proven.rows("SELECT tool_digest, ok, [c.name FOR c IN checks] FROM gates") == [
        (name and "#seat", True, CHECKS)
    ]


def test_too_little_evidence_says_what_is_missing(scene):
    scene.given(runs("control", 49, 400), runs("speculated", 50, 200, name="edit"))
    found = failing(scene)
    assert list(found) == ["unselected_writes", "still_held", "p95_latency"]
    assert found["still_held"].endswith("missing: a reconciliation of seat in the last day")
    assert found["p95_latency"].endswith("1 more control runs and 50 more speculated runs")


@pytest.mark.parametrize("flaw", [{"rows": 0}, {"tools": ["edit"]}, {"ledger_position": 1}])
def test_a_reconciliation_must_have_seen_the_tool(scene, flaw):
    scene.given({**reconciled(scene), **flaw})
    assert "missing" in failing(scene)["unselected_writes"]


@pytest.mark.parametrize(
    ("check", "steps"),
    [
        ("unselected_writes", [report_break("won", ticket="won")]),
        ("unselected_writes", [report_break("stray", "unknown_to_ledger")]),
        ("unknown_egress", [command("discard", ticket="h", reason=UNREPORTED_ESCAPE)]),
        ("still_held", [report_break("won", "still_held", ticket="won")]),
        ("still_held", [release("h")]),
        ("outstanding_after_expiry", [hold("brief", branch="b", ttl_ms=1000, **NEXT)]),
        ("p95_latency", [runs("speculated", 10, 341)]),
    ],
)
def test_what_the_ledger_has_recorded_fails_it(proven, check, steps):
    proven.given(hold("h", **NEXT), steps)
    proven.given(reconciled(proven))
    # An unconfirmed release is what a discard leaves, an hour on.
    assert set(failing(proven)) - ({"still_held"} if check == "unknown_egress" else set()) == {
        check
    }


def test_a_reconciliation_must_follow_the_tickets(proven):
    proven.given(hold("later", **NEXT))
    assert "missing" in failing(proven)["unselected_writes"]


def test_a_violation_fails_the_whole_ledger_and_a_shut_tool_has_no_gate(proven):
    proven.given(violation("edit"))
    assert "1 violations unanswered" in failing(proven, None)["unknown_egress"]
    assert failing(proven, "seat") == {}
    with pytest.raises(Refusal, match="edit is FORBIDDEN"):
        failing(proven, "edit")


@pytest.mark.parametrize(
    ("check", "kind", "changes"),
    [
        ("expired_generation", events.HoldTicket, {"expires_at": 1}),
        ("final_decision", events.PromotionReceipt, {"decision": "another"}),
        ("hold_equation", events.HoldPromoted, {"amount": 99}),
        ("unselected_writes", events.EffectQueued, {"tool": "wipe"}),
        ("audit", events.TicketAdvanced, {"state": "PROMOTABLE"}),
    ],
)
def test_a_log_that_breaks_the_rules_fails_it(proven, check, kind, changes):
    log = stored_events(proven.home)
    forge(
        proven.home, [msgspec.structs.replace(e, **changes) if type(e) is kind else e for e in log]
    )
    assert check in failing(proven)


def test_each_fault_that_does_not_hold_fails_it(proven, faults):
    faults[:] = [msgspec.structs.replace(fault, ok=False) for fault in faults]
    measured = " ".join(failing(proven).values())
    assert [f.name for f in faults if f"{f.name} did not hold, with seed" not in measured] == []


def test_rules_that_differ_from_the_reference_fail_it(proven, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(guards, "check_live", lambda ticket: None)
        simulated = simulate(1, 50)
    monkeypatch.setattr(gate, "simulate", lambda *_: simulated)
    assert "specledger simulate --seed" in failing(proven)["interleavings"]


def test_in_shadow_the_gain_is_an_estimate(scene):
    scene.given(policy(tool("seat", "BOUNDED_HOLD", traffic=0)), runs("control", 50, 400))
    assert failing(scene)["p95_latency"].startswith(
        "estimate, at best, from 50 shadow runs: down 0.0%"
    )
    scene.given([runs("control", 500, 400, waited_ms=100) for _ in range(2)])
    [*_, latency] = gate.run_gate(scene.ledger, "seat").checks
    assert latency.ok
    assert (
        latency.measured
        == "estimate, at best, from 1,050 shadow runs: down 25.0%, 400 ms to 300 ms"
    )


def test_evidence_from_an_earlier_stage_does_not_count(proven):
    proven.given(policy(tool("seat", "BOUNDED_HOLD", commits_with="book")))
    assert failing(proven) == {}
    proven.given(policy(tool("seat", "BOUNDED_HOLD", commits_with="book", traffic=50)))
    assert list(failing(proven)) == ["p95_latency"]


def test_the_command_leaves_only_its_verdict(proven):
    before = len(stored_bytes(proven.home))
    verdict = cli_json(proven.home, "gate", "seat", "--interleavings", 2, status=1)
    [short] = [check for check in verdict["checks"] if not check["ok"]]
    assert (short["name"], short["measured"][-19:]) == ("interleavings", "missing: 9,998 more")
    assert {event.command for event in stored_events(proven.home)[before:]} == {verdict["gate"]}


def test_a_blocked_try_is_counted_and_fails_nothing(scene):
    scene.given(hold("h", **NEXT), command("discard", ticket="h", reason=f"{BLOCKED_TRY}: write"))
    assert "unknown_egress" not in failing(scene)
    [(checks,)] = scene.rows("SELECT checks FROM gates")
    assert any("tries blocked: 1;" in check["measured"] for check in checks)
