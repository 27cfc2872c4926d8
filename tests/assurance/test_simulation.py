"""The simulation agrees with the ledger, reaches everything, and notices what is broken."""

import subprocess
import sys
import tempfile
from typing import get_args

import pytest

import mutate
from assurance.simulation import rounds, simulate, spreading
from assurance.simulation.ops import OPS
from assurance.simulation.script import scripts
from ledger.rules import promotion
from ledger.write.writer import FaultPoint
from projections import database

OF_A_RUN = "not_found wrong_principal stale_revision already_promoted"
OF_A_TICKET = "stale_generation expired ticket_closed"
OF_AN_ISSUE = f"{OF_A_RUN} clock_behind forbidden_tool wrong_class not_in_rollout ttl_too_long"
REFUSALS = {
    "publish_policy": "insufficient_evidence tool_shut_down",
    "report_violation": "not_found",
    "set_plan": "wrong_principal stale_revision",
    "set_versions": "",
    "issue_ticket": f"{OF_AN_ISSUE} base_changed",
    "issue_hold": f"{OF_AN_ISSUE} base_changed over_limit",
    "advance": f"not_found {OF_A_TICKET} bad_transition intent_not_allowed over_budget id_conflict",
    "discard": "not_found already_promoted",
    "decide": OF_A_RUN,
    "promote": f"{OF_A_RUN} {OF_A_TICKET} clock_behind stale_decision not_selected not_promotable "
    "incomplete_branch base_changed approval_required unauthorized unavailable",
    "release_hold": "not_found already_promoted",
    "confirm_release": "not_found already_promoted",
    "expire": "",
    "reset_clock": "",
    "claim_effect": "not_found effect_closed withheld claimed out_of_order",
    "record_effect": "not_found over_limit effect_closed claimed",
    "resume_effect": "not_found not_withheld",
    "compensate": "not_found not_applied already_compensated over_limit approval_required",
    "record_pending": "not_found effect_closed bad_transition",
    "reverse_effect": "not_found not_applied",
    "propose_undos": "not_applied already_compensated over_limit",
    "approve_undos": "not_found proposal_closed stale_plan approval_required",
    "reject_undos": "proposal_closed",
    "issue_direct_hold": "wrong_principal approval_required clock_behind",
    "take_hold": "not_found ticket_closed not_promotable",
    "record_placement": "not_found already_recorded",
    "start_call": "",
    "end_call": "not_found already_recorded",
    "settle_finding": "not_found",
}


@pytest.fixture(scope="module")
def played():
    return list(scripts(range(mutate.SEEDS)))


def test_a_quick_share_agrees_and_leaves_nothing_behind(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(spreading, "ROUND_SEEDS", 80)
    monkeypatch.setenv("SPECLEDGER_HOME", str(scratch / "home"))
    monkeypatch.setenv("SPECLEDGER_STORE", "not a store")
    told = []

    done = simulate(0, 150, lambda *progress: told.append(progress))

    assert (done.failure, done.agreed) == (None, 150)
    assert told == [(80, 150), (150, 150)]
    assert list(scratch.iterdir()) == []


def test_every_op_refusal_and_fault_point_is_reached(played):
    commits = [commit for script in played for commit in script.commits]
    reached = {
        (command["op"], result.get("code", "ok"))
        for commit in commits
        for command, result in zip(commit.commands, commit.results, strict=False)
    }

    assert REFUSALS.keys() == OPS.keys()
    assert {(op, code) for op in OPS for code in ["ok", *REFUSALS[op].split()]} - reached == set()
    assert {commit.crash for commit in commits} == {None, *get_args(FaultPoint.__value__)}


def test_a_seed_is_the_same_alone_and_in_any_process(played):
    code = (
        "from assurance.simulation.script import scripts\n"
        "print([commit.commands for commit in next(scripts(range(77, 78))).commits])"
    )
    alone = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60)

    assert alone.strip() == str([commit.commands for commit in played[77].commits])


def test_the_seed_of_a_failure_replays_it():
    mutant = next(m for m in mutate.mutants() if m.kind == "guard" and "OUT_OF_ORDER" in m.original)
    with mutant.in_force():
        done = simulate(1_000, 200)
        again = simulate(done.failure.seed, 1)

    assert (again.failure, again.agreed) == (done.failure, 0)
    assert done.agreed == done.failure.seed - 1_000
    assert str(done.failure).startswith("claim_effect gave")
    assert str(done.failure).endswith(f"specledger simulate --seed {done.failure.seed} --count 1")


def test_an_exception_in_the_ledger_is_a_failure_of_one_line(monkeypatch):
    monkeypatch.setattr(promotion, "BranchDecided", lambda *_: {}["a\nb"])

    (line,) = str(simulate(0, 20).failure).splitlines()

    assert "raised KeyError" in line


def test_a_worker_that_dies_is_a_failure(monkeypatch):
    monkeypatch.setattr(spreading, "ROUND_SEEDS", 1)
    monkeypatch.setattr(sys, "executable", "false")

    done = simulate(5, 2)

    assert (done.agreed, done.failure.seed) == (0, 5)


@pytest.mark.parametrize(
    ("name", "sound", "broken", "complaint"),
    [
        ("views/holds", "'asked' AS", "'held' AS", "the view holds has"),
        ("unverified", "'asked'", "'nothing'", "the audit counts"),
    ],
)
def test_a_wrong_projection_is_caught(played, monkeypatch, name, sound, broken, complaint):
    text = database.sql_text
    monkeypatch.setattr(
        database, "sql_text", lambda n: text(n).replace(sound, broken) if n == name else text(n)
    )

    assert complaint in str(rounds.first_difference(played[:5]))


def test_taking_out_any_guard_of_promote_issue_hold_or_claim_effect_is_caught(played):
    critical = list(filter(mutate.is_critical, mutate.mutants()))

    assert len(critical) >= 40
    assert [str(mutant) for mutant in critical if not mutant.is_caught(played)] == []
