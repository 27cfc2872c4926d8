"""Every recorded refusal: (code, what came before, the command that is refused)."""

import pytest

from ledger import Code
from scenario import (
    HOUR_MS,
    TERMS,
    TOOLS,
    Scenario,
    advance,
    audit_of,
    claim,
    command,
    compensate,
    confirm,
    decide,
    direct_hold,
    discard,
    end_call,
    erase,
    hold,
    plan,
    policy,
    promote,
    propose,
    ready,
    record,
    release,
    report_break,
    resume,
    reverse,
    start_call,
    stored_events,
    taken,
    ticket,
    tool,
    versions,
    violation,
    wait,
)

pytestmark = pytest.mark.usefixtures("either_store")

T = ready(ticket("t"))
BOUND = ready(ticket("t", base_versions={"file": "v1"}))
READ_V1 = {"base_versions": {"file": "v1"}}
WON = [T, decide(), promote("t")]
# Two effects: p/h has a hold of 100, and p/t comes after it.
EFFECTS = [
    ready(hold("h", step="1")),
    ready(ticket("t", step="2"), intent={}),
    decide(),
    promote("h", "t", id="p"),
]
APPLIED = [EFFECTS, record("p/h", "applied", amount=80), record("p/t", "applied")]
NOTE = [{"kind": "annotation", "ref": "readOnlyHint"}]
TEST = [{"kind": "test", "ref": "ci"}]
BREAK = [hold("h"), report_break("h", ticket="h", excess=100, unit="EUR")]
TAKE = command("take_hold", hold="h", lease_ms=1)
IN_PAIRS = policy(*({**each, "second_person_above": {"EUR": 50}} for each in TOOLS))
PROPOSED = [APPLIED, propose({"effect": "p/h", "amount": 60}, id="proposal")]
APPROVE = command("approve_undos", proposal="proposal")


def on_break(op, **fields):
    return command(op, key="bank/unpromoted_effect/h", **fields)


# fmt: off
CASES = [
    ("insufficient_evidence", [], policy(tool("x", "PURE_READ", evidence=[]))),
    ("insufficient_evidence", [], policy(tool("x", "PURE_READ", evidence=NOTE))),
    ("insufficient_evidence", [], policy(tool("x", evidence=TEST))),
    ("insufficient_evidence", [], policy(tool("x", "BOUNDED_HOLD", evidence=TEST))),
    ("insufficient_evidence", [], policy(tool("x", "BOUNDED_HOLD", hold=None))),
    *(("insufficient_evidence", [], policy(tool("x", "BOUNDED_HOLD", hold={**TERMS, flag: False})))
      for flag in ("auto_expiry", "query_by_id", "idempotent_release")),
    ("insufficient_evidence", [violation("edit")], policy(tool("edit"), tool("x", evidence=[]))),
    ("tool_shut_down", [violation("edit")], policy()),
    ("tool_shut_down", [violation("edit")], policy(tool("edit", digest="#fixed"))),
    ("tool_shut_down", [violation("edit")], policy(tool("renamed", digest="#edit"))),
    ("tool_shut_down", [violation("edit", "v1"), violation("edit", "v2")],
     policy(tool("edit", reinstate=["v1"]))),
    ("tool_shut_down", [violation("edit", "v"), policy(tool("edit", digest="#2", reinstate=["v"]))],
     policy(tool("edit"))),
    ("not_found", [], violation("unheard-of")),

    ("wrong_principal", [plan(revision=2)], plan(principal="other")),
    ("stale_revision", [plan(revision=2)], plan()),

    ("not_found", [], ticket("t", run="other")),
    ("wrong_principal", [], ticket("t", principal="other", revision=2)),
    ("stale_revision", [], ticket("t", revision=2)),
    ("already_promoted", WON, ticket("u", tool_digest="#wipe")),
    ("forbidden_tool", [], ticket("t", tool_digest="#wipe")),
    ("forbidden_tool", [], ticket("t", tool_digest="#unknown")),
    ("forbidden_tool", [violation("edit")], ticket("t")),
    ("wrong_class", [], ticket("t", tool_digest="#seat")),
    ("wrong_class", [], hold("h", tool_digest="#shadow")),
    ("not_in_rollout", [], ticket("t", tool_digest="#shadow", ttl_ms=HOUR_MS + 1)),
    ("ttl_too_long", [versions(file="v2")], ticket("t", ttl_ms=HOUR_MS + 1, **READ_V1)),
    ("base_changed", [versions(file="v2")], hold("h", amount=501, **READ_V1)),
    ("over_limit", [], hold("h", unit="USD")),
    ("over_limit", [], hold("h", amount=501)),
    ("over_limit", [hold("g", amount=500), hold("h", amount=500)], hold("i", amount=1)),
    ("over_limit", [hold("g", amount=500), hold("h", amount=500), release("g"), release("h")],
     hold("i", amount=1)),

    ("not_found", [], advance("t", "RUNNING")),
    ("stale_generation", [ticket("t")], advance("t", "RUNNING", 2)),
    ("stale_generation", [ticket("t"), ticket("u")], advance("t", "RUNNING")),
    ("stale_generation", [ticket("t"), wait(hours=1), plan(revision=2), ticket("u", revision=2)],
     advance("t", "RUNNING")),
    ("expired", [ticket("t"), wait(hours=1), command("expire")], advance("t", "VALIDATED")),
    ("ticket_closed", [ticket("t"), discard("t")], advance("t", "VALIDATED")),
    ("ticket_closed", [ticket("t"), policy(tool("edit"))], advance("t", "RUNNING")),
    ("bad_transition", [ticket("t")], advance("t", "PREPARED")),
    ("bad_transition", [T], advance("t", "PROMOTABLE")),
    ("intent_not_allowed",
     [ticket("t", tool_digest="#search", budget={"tokens": 5}), advance("t", "RUNNING")],
     advance("t", "PREPARED", intent={}, spent={"tokens": 6})),
    ("over_budget", [ticket("t", budget={"tokens": 5}), advance("t", "RUNNING")],
     advance("t", "PREPARED", spent={"calls": 99, "tokens": 6})),

    ("not_found", [], discard("t")),
    ("already_promoted", WON, discard("t")),

    ("not_found", [], decide(run="other")),
    ("wrong_principal", [], decide(principal="other")),
    ("stale_revision", [], decide(revision=2)),
    ("already_promoted", WON, decide("e")),

    ("not_found", [decide()], promote(run="other")),
    ("not_found", [decide()], promote("t", principal="other")),
    ("wrong_principal", [decide()], promote(principal="other")),
    ("stale_revision", [decide(), plan(revision=2)], promote()),
    ("already_promoted", WON, promote("t")),
    ("stale_decision", [T], promote("t")),
    ("stale_decision", [T, decide(), decide("e")], promote("t")),
    ("stale_decision", [decide(), T], promote("t")),
    ("stale_decision", [decide(), plan(revision=2)], promote(revision=2)),
    ("not_selected", [T, decide(branch="b")], promote("t")),
    ("not_selected", [T, plan(revision=2), decide(revision=2)], promote("t", revision=2)),
    ("not_selected", [T, plan(run="other"), decide(run="other")], promote("t", run="other")),
    ("stale_generation", [T, decide()], promote(tickets={"t": 2})),
    ("stale_generation", [T, ticket("u"), decide()], promote("t")),
    ("expired", [ticket("a", step="1"), discard("a"), T, decide(), wait(hours=1),
                 command("expire")], promote("a", "t")),
    ("ticket_closed", [ticket("a", step="1"), T, discard("t"), decide()], promote("a", "t")),
    ("not_promotable", [T[:-1], ticket("u", step="2"), decide()], promote("t")),
    ("incomplete_branch", [BOUND, ticket("u", step="2"), decide()], promote("t")),
    ("incomplete_branch", [T, decide()], promote()),
    ("incomplete_branch", [T, hold("h", step="2"), release("h"), decide()], promote("t")),
    ("base_changed", [BOUND, decide()], promote("t")),
    ("base_changed", [BOUND, decide()], promote("t", base_versions={"file": "v2"})),
    ("base_changed", [BOUND, versions(file="v2"), decide()], promote("t", **READ_V1)),
    ("base_changed", [BOUND, versions(file="v2"), versions(file="v1"), decide()],
     promote("t", **READ_V1)),
    ("approval_required", [ready(ticket("t", tool_digest="#pay")), decide()], promote("t")),
    ("unauthorized", [T, decide()], promote("t", id="blocked")),

    ("not_found", [], release("h")),
    ("not_found", [ticket("t")], release("t")),
    ("already_promoted", EFFECTS, release("h")),
    ("not_found", [], confirm("h")),
    ("already_promoted", APPLIED, confirm("h")),

    ("not_found", [], claim("p/h")),
    ("effect_closed", APPLIED, claim("p/h")),
    ("withheld", [EFFECTS, claim("p/h"), violation("seat")], claim("p/h")),
    ("claimed", [EFFECTS, claim("p/h"), wait(microseconds=999_999)], claim("p/h")),
    ("claimed", [EFFECTS, claim("p/h"), violation("seat"), resume("p/h")], claim("p/h")),
    ("out_of_order", [EFFECTS, claim("p/h")], claim("p/t")),

    ("not_found", [], record("p/h", "applied")),
    ("over_limit", APPLIED, record("p/h", "applied", amount=101)),
    ("effect_closed", APPLIED, record("p/h", "applied")),
    ("effect_closed", APPLIED, record("p/t", "failed")),
    ("effect_closed", [EFFECTS, record("p/h", "failed")], record("p/t", "applied")),
    ("claimed", [EFFECTS, claim("p/h"), wait(seconds=5)], record("p/h", "failed")),
    ("claimed", [EFFECTS, claim("p/h"), wait(seconds=1), claim("p/h")],
     record("p/h", "failed", attempt=1)),

    ("not_found", [], resume("p/h")),
    ("not_withheld", EFFECTS, resume("p/h")),

    ("not_found", [], compensate("p/h")),
    ("not_found", [APPLIED, compensate("p/h")], compensate("p/h/undo/1")),
    ("not_applied", EFFECTS, compensate("p/h")),
    ("already_compensated", [APPLIED, compensate("p/h")], compensate("p/h", amount=1)),
    ("already_compensated", [APPLIED, compensate("p/t")], compensate("p/t")),
    ("over_limit", [APPLIED, compensate("p/h", amount=30)], compensate("p/h", amount=51)),
    ("over_limit", APPLIED, compensate("p/t", amount=1)),
    ("stale_plan", [APPLIED, compensate("p/h", amount=30)],
     compensate("p/h", amount=30, expected_left=80)),

    ("not_found", [], erase(run="other")),
    ("effect_open", EFFECTS, erase(principal="user")),
    ("effect_open", [APPLIED, compensate("p/t")], erase(run="trip")),

    ("not_found", [], report_break("h", ticket="h")),
    ("not_found", [], on_break("close_break", reconciliation="r")),
    ("break_closed", [BREAK, on_break("close_break", reconciliation="r")],
     on_break("compensate_break", reason="x")),
    ("expired", BREAK, on_break("accept_break", reason="x", until="2020-01-01T00:00:00Z")),
    ("not_applied", [report_break("h")], on_break("compensate_break", reason="x")),
    ("in_doubt", [ticket("h"), report_break("h", ticket="h", excess=1, doubt="sent again")],
     on_break("compensate_break", reason="x")),
    ("not_found", [], end_call("c")),
    ("already_recorded", [start_call("c"), end_call("c")], end_call("c", "raised")),
    ("already_recorded", [T, end_call("t")], end_call("t")),
    ("not_found", T, command("record_placement", hold="t", ref="pi_1")),
    ("already_recorded", [hold("h"), command("record_placement", hold="h", ref="pi_1")],
     command("record_placement", hold="h", ref="pi_2")),
    ("wrong_principal", [], direct_hold("h", principal="other")),
    ("approval_required", [], direct_hold("h", amount=501)),
    ("approval_required", [], direct_hold("h", amount=501, tool_digest="#changed")),
    ("approval_required", [violation("seat")], direct_hold("h", amount=501)),
    ("approval_required", [], direct_hold("h", unit="JPY")),
    ("approval_required", [], direct_hold("h", tool="pay", tool_digest="#pay")),
    ("over_limit", [hold("h")], direct_hold("d", amount=2**63 - 1, approval="ok")),
    ("not_found", ready(hold("h")), TAKE),
    ("not_promotable", [direct_hold("h")], TAKE),
    ("expired", [ready(direct_hold("h")), wait(hours=1), command("expire")], TAKE),
    ("ticket_closed", [ready(direct_hold("h")), violation("edit")], TAKE),
    ("not_selected", [ready(direct_hold("h")), decide()], promote("h")),
    ("claimed", [taken("h"), wait(hours=1)], claim("take-h/h")),
    ("bad_transition", EFFECTS, command("record_pending", effect="p/h")),
    ("effect_closed", APPLIED, command("record_pending", effect="p/h")),
    ("not_applied", EFFECTS, reverse("p/h")),
    ("not_applied", [APPLIED, reverse("p/h")], compensate("p/h")),
    ("effect_closed", [APPLIED, reverse("p/h")], record("p/h", "applied", amount=80)),
    ("approval_required", [APPLIED, IN_PAIRS], compensate("p/h", amount=51)),
    ("approval_required", [APPLIED, IN_PAIRS, compensate("p/h", amount=50)],
     compensate("p/h", amount=1)),
    ("approval_required", [APPLIED, IN_PAIRS], compensate("p/t")),
    ("approval_required", [APPLIED, IN_PAIRS, compensate("p/h", amount=50),
                           record("p/h/undo/1", "applied"), reverse("p/h/undo/1")],
     compensate("p/h", amount=1)),
    ("approval_required", [policy(tool("seat", "FORBIDDEN"))], direct_hold("h")),
    ("approval_required", [BREAK, IN_PAIRS], on_break("compensate_break", reason="x")),
    ("approval_required", PROPOSED, APPROVE),
    ("over_limit", APPLIED, propose({"effect": "p/h", "amount": 81})),
    ("over_limit", APPLIED, propose(*[{"effect": "p/h", "amount": 50}] * 2)),
    ("not_found", [], APPROVE),
    ("stale_plan", [PROPOSED, compensate("p/h", amount=1)], APPROVE),
    ("proposal_closed", [PROPOSED, command("reject_undos", proposal="proposal", reason="no")],
     APPROVE),
    ("not_found", [], command("settle_finding", receipt="policy", reason="x")),
    ("over_limit", BREAK, on_break("compensate_break", reason="x", amount=101)),
    ("stale_plan", BREAK, on_break("compensate_break", reason="x", expected_left=99)),
    ("already_compensated",
     [BREAK, on_break("compensate_break", reason="x"),
      report_break("h", source="other", ticket="h", excess=100, unit="EUR")],
     command("compensate_break", key="other/unpromoted_effect/h", reason="x")),
    ("not_found", [],
     command("rotate_key", verifier_key=f"specledger/0+00000000+{'A' * 44}", reason="x")),
]
# fmt: on


@pytest.mark.parametrize(
    ("code", "before", "refused"), CASES, ids=[f"{c['op']}-{code}" for code, _, c in CASES]
)
def test_refusal_is_recorded_alone_and_replayed(home, code, before, refused):
    scene = Scenario(home, authorizer=lambda promotion: promotion.id != "blocked")
    with scene.ledger as ledger:
        scene.given(before)
        position = len(stored_events(home))

        result = ledger.apply(refused)

        assert (result["ok"], result["code"]) == (False, code), result
        assert ledger.apply(refused) == {**result, "replayed": True}
    added = [type(event).__name__ for event in stored_events(home)[position:]]
    assert added == ["SchemaPublished", "CommandRefused"]


def test_the_table_has_every_recorded_code():
    # The tests of form, retries and time have the tables for these.
    unrecorded = {"invalid", "id_conflict", "bad_time", "import_closed", "clock_behind"}
    unrecorded |= {"unavailable", "unauthenticated", "forbidden"}
    reading = {"erased", "not_promoted", "stale_result"}
    assert {code for code, _, _ in CASES} == set(Code) - unrecorded - reading


def test_a_refusal_names_what_it_was_about(scene):
    scene.given(T, decide(branch="b"))
    scene.code(promote("t", id="late"))

    assert scene.rows("SELECT command, op, code, run, subjects FROM refusals") == [
        ("late", "promote", "not_selected", "trip", ["d", "t"])
    ]
    assert audit_of(scene.home).ok
