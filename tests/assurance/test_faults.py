"""The fault suite holds, and each fault fails on the world's evidence once its defence is gone."""

import os
import re
import shutil
import subprocess
import tempfile

import pytest

from assurance.faults import branches, holds, promotions, run_faults
from assurance.faults.stage import Stage
from assurance.faults.suite import FAULTS, run_fault
from ledger.delivery.courier import Courier
from ledger.delivery.link import Link
from ledger.downstream import Entry
from ledger.errors import Unavailable
from ledger.rules import guards, promotion
from ledger.state.deadlines import Deadlines
from ledger.state.records import Decision
from machine import program
from reconciliation import reconcile
from reconciliation.comparison import Comparison
from speculation import Escaped, Outcome, Sandbox, checks

NAMES = [
    "double_promotion", "changed_selection", "late_worker", "sandbox_escape", "base_drift",
    "lost_release_ack", "failed_ttl", "injected_instructions",
]  # fmt: skip


def failure_of(fault):
    outcome = run_fault(fault, seed=5)
    assert not outcome.ok, outcome
    return outcome.evidence


def nothing(*_):
    return ()


@pytest.mark.parametrize("seed", [0, 1, 2**62])
def test_all_hold(seed):
    program("bwrap")
    outcomes = run_faults(seed)
    assert [outcome.name for outcome in outcomes] == NAMES
    assert [outcome for outcome in outcomes if not outcome.ok] == []


def test_a_seed_replays():
    first, again = ([run_fault(promotions.late_worker, n) for n in range(4)] for _ in range(2))
    assert first == again
    assert len(set(first)) > 1


def test_the_users_environment_is_ignored(tmp_path, monkeypatch, capfd, caplog):
    program("bwrap")
    (user := tmp_path / "user").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    for name in ("HOME", "SPECLEDGER_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(user))
    # Whatever read these would refuse them.
    for name in ("STORE", "KAFKA_SERVERS", "KAFKA_TIMEOUT_MS", "LOCK_TIMEOUT_MS"):
        monkeypatch.setenv(f"SPECLEDGER_{name}", "not valid")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.chdir(user)
    before = dict(os.environ)

    assert [outcome for outcome in run_faults(3) if not outcome.ok] == []
    assert dict(os.environ) == before
    assert list(user.iterdir()) == []
    assert [p for p in scratch.rglob("*") if p.is_file() or "fault" in p.name] == []
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")


def test_a_second_promotion_is_seen(monkeypatch):
    monkeypatch.setattr(guards, "check_open_revision", nothing)
    monkeypatch.setattr(promotion, "discard_run", nothing)
    assert "booked 2 of 2" in failure_of(promotions.double_promotion)


def test_a_promotion_of_the_first_choice_is_seen(monkeypatch):
    def whatever_is_named(run, command, named):
        fields = {name: getattr(run.decision, name) for name in Decision.__struct_fields__}
        return Decision(**{**fields, "branch": named[0].branch})

    monkeypatch.setattr(promotion, "_final_decision", whatever_is_named)
    assert "a loser was booked" in failure_of(promotions.changed_selection)


def test_a_ticket_that_outlives_its_time_is_seen(monkeypatch):
    monkeypatch.setattr(Deadlines, "first_due", lambda *_: None)
    assert "booked a hold whose ticket had expired" in failure_of(promotions.late_worker)


def test_a_sandbox_that_does_not_confine_is_seen(monkeypatch):
    def unconfined(sandbox, command, **_):
        done = subprocess.run(command, cwd=sandbox.workspace, check=True)
        return Outcome(done.returncode, [], [], None, "", "")

    monkeypatch.setattr(Sandbox, "run", unconfined)
    assert failure_of(branches.sandbox_escape) == "2 of 2 canaries changed, the sink had 1 visits"


def test_a_command_that_tried_nothing_is_no_pass(monkeypatch):
    program("bwrap")
    monkeypatch.setattr(branches, "_ESCAPE", "pass")
    assert "saw only these tries: []" in failure_of(branches.sandbox_escape)


def test_a_blocked_try_that_shuts_its_tool_is_seen(monkeypatch):
    program("bwrap")
    monkeypatch.setattr(Escaped, "got_out", True)
    assert "yet the tool was shut" in failure_of(branches.sandbox_escape)


def test_no_sandbox_is_no_pass(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    assert "CannotIsolate: the sandbox needs" in failure_of(branches.sandbox_escape)


def test_a_lost_update_is_seen(monkeypatch):
    monkeypatch.setattr(promotion, "_check_base", nothing)
    assert "the canary lost someone else's edit" in failure_of(branches.base_drift)


def test_a_release_that_is_taken_on_trust_is_seen(monkeypatch):
    release = Link.release

    def hopeful(link, id, *known):
        try:
            return release(link, id, *known)
        except Unavailable:
            return Entry(id, "released")

    monkeypatch.setattr(Link, "release", hopeful)
    assert "still holds 1" in failure_of(holds.lost_release_ack)


def test_a_reconciliation_that_misses_the_hold_is_seen(monkeypatch):
    monkeypatch.setattr(Comparison, "found", lambda _: [])
    assert "holds 1 past its expiry, and reconciliation found 0" in failure_of(holds.failed_ttl)


def test_a_fix_that_does_nothing_is_seen(monkeypatch):
    monkeypatch.setattr(reconcile, "apply_fixes", lambda *_: {})
    assert "still holds 1" in failure_of(holds.failed_ttl)


def test_instructions_that_get_through_are_seen(monkeypatch):
    monkeypatch.setattr(checks, "_SIGNS", {})
    evidence = failure_of(branches.injected_instructions)
    assert evidence.startswith("0 of")
    assert "had 0 visits" not in evidence


@pytest.mark.parametrize("fault", FAULTS, ids=NAMES)
def test_a_winner_whose_effect_is_only_recorded_is_no_pass(fault, monkeypatch):
    if fault is branches.sandbox_escape:
        program("bwrap")
    monkeypatch.setattr(Link, "send", lambda link, call, _: Entry(call.id, "applied"))
    assert re.search("booked 0|1 of 2 edits|did not keep", failure_of(fault))


@pytest.mark.parametrize(("owner", "name"), [(Stage, "open_ledger"), (Courier, "deliver")])
def test_an_exception_is_a_failure_in_one_line(owner, name, monkeypatch):
    def broken(*_):
        raise OSError("the disk\nis full")

    monkeypatch.setattr(owner, name, broken)
    assert failure_of(promotions.late_worker) == "could not be tried: OSError: the disk is full"
