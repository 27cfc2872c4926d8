"""A wave in parts gives what it would in one commit, whoever finishes it."""

import sys
import threading
from contextlib import closing

import msgspec
import pytest

from ledger import Ledger, Refusal, lookups
from ledger.api import LocalEngine
from ledger.home import Home
from ledger.model.events import CommandPaused, SchemaPublished
from ledger.reads import questions
from ledger.recovery.backup import back_up
from ledger.recovery.restoring import restore
from ledger.stores.locks import Turnstile
from ledger.write.judge import Judge
from ledger.write.writer import Faults
from scenario import (
    TERMS,
    TOOLS,
    Clock,
    Scenario,
    audit_of,
    claim,
    cli,
    command,
    decide,
    erase,
    hold,
    plan,
    policy,
    promote,
    ready,
    rows,
    status_of,
    stored_events,
    ticket,
    tool,
    violation,
    wait,
)

WIDE = {**TERMS, "limits": {"EUR": {"max_amount": 500, "max_outstanding": 10**12}}}
CROWD = [policy(TOOLS[0], tool("seat", "BOUNDED_HOLD", hold=WIDE))]
for number in range(9):
    of = {"run": f"won-{number}"}
    CROWD += [
        plan(**of),
        *ready(hold(f"w{number}", **of), intent={"n": number}),
        decide(f"d{number}", **of),
        promote(f"w{number}", id=f"p{number}", decision=f"d{number}", **of),
        *ready(hold(f"h{number}", branch=f"b{number}", ttl_ms=60_000 - number), intent={}),
        plan(run=f"other-{number}", principal="other"),
        ticket(f"t{number}", run=f"other-{number}", principal="other"),
    ]
CROWD.append(decide(branch="b0"))
WAVES = {
    "kill switch": [violation("seat")],
    "policy": [policy(TOOLS[0])],
    "new revision": [plan(revision=2)],
    "promotion": [promote("h0")],
    "erasure": [erase(principal="user", force=True)],
    "restore": [command("record_restore", source="a backup")],
    "reset": [command("reset_clock", reason="it ran ahead")],
    "expiry": [wait(hours=2), command("expire")],
}


@pytest.fixture
def small_parts(monkeypatch):
    def shrink():
        monkeypatch.setattr("ledger.rules.waves.PART_ROWS_MAX", 2)
        monkeypatch.setattr("ledger.write.batch.PART_EVENTS_MAX", 5)

    return shrink


class StopAfter(Faults):
    def __init__(self, commits, saves):
        self.left, self.forces_snapshot = commits, saves

    def reach(self, point):
        self.left -= point == "before_commit"
        if self.left < 0:
            raise SystemExit


def cut_short(scene, step, saves=False):
    """Apply the command in a writer that dies after two commits."""
    home = Home(scene.home)
    engine = LocalEngine(home, Judge("tester", scene.clock, None), StopAfter(2, saves))
    with closing(Ledger(home, engine)) as dying, pytest.raises(SystemExit):
        dying.apply(step)


def facts(home):
    chance = {"position", "previous_hash", "ledger_id", "verifier_key", "intent_digest"}
    return [
        (type(event), {k: v for k, v in msgspec.structs.asdict(event).items() if k not in chance})
        for event in stored_events(home)
        if not isinstance(event, CommandPaused | SchemaPublished)
    ]


@pytest.mark.parametrize("saves", [False, True])
@pytest.mark.parametrize("wave", WAVES)
def test_another_writer_finishes_it_with_the_same_log(tmp_path, small_parts, wave, saves):
    whole = Scenario(tmp_path / "whole", actor="tester")
    parted = Scenario(tmp_path / "parted", whole.clock.now, actor="tester")
    *waits, step = WAVES[wave]
    with closing(whole.ledger), closing(parted.ledger):
        result = whole.given(CROWD, WAVES[wave])
        parted.given(CROWD, waits)
        before = audit_of(parted.home).position
        small_parts()

        cut_short(parted, step, saves)
        assert len(stored_events(parted.home)) > before
        assert wave == "expiry" or audit_of(parted.home).position == before
        assert {**parted.given(step), "replayed": True} == {**result, "replayed": True}

    assert facts(parted.home) == facts(whole.home)
    assert audit_of(parted.home).holds == audit_of(whole.home).holds
    assert audit_of(parted.home).ok == (wave != "restore")


@pytest.mark.usefixtures("either_store")
def test_a_kill_switch_holds_from_its_first_commit(scene, small_parts):
    scene.given(CROWD)
    small_parts()
    cut_short(scene, violation("seat"))

    assert [shut.tool for shut in status_of(scene.home).shut_tools] == ["seat"]
    assert scene.ledger.ask(questions.is_expiry_due)
    cli(scene.home, "verify")
    with closing(Turnstile(scene.home, "writer", 100)) as frozen, frozen:
        assert scene.ledger.look_up(lookups.effect, effect="p8/w8").state == "withheld"
        assert not scene.ledger.look_up(lookups.hold, hold="h8").may_be_placed
        assert scene.ledger.look_up(lookups.ticket, ticket="h8").state == "DISCARDED"
        assert scene.ledger.look_up(lookups.outbox) == []
        with pytest.raises(Refusal, match="being discarded"):
            scene.ledger.hold_arguments("h8")
    assert scene.code(claim("p8/w8")) == "withheld"
    assert scene.code(promote("h0")) == "ticket_closed"


def test_a_backup_keeps_a_kill_switch_that_was_cut_short(scene, small_parts, tmp_path):
    scene.given(CROWD)
    small_parts()
    cut_short(scene, violation("seat", "stop"))

    back_up(Home(scene.home), tmp_path / "backup")
    restore(Home(tmp_path / "again"), tmp_path / "backup", None)

    discards = "SELECT command, count(*) FROM log.ticket_discarded GROUP BY command"
    assert rows(tmp_path / "again", discards) == [("stop", 18)]


@pytest.mark.usefixtures("either_store")
def test_others_wait_for_a_wave_that_outlasts_their_patience(scene, small_parts, monkeypatch):
    scene.given(CROWD)
    small_parts()
    monkeypatch.setenv("SPECLEDGER_LOCK_TIMEOUT_MS", "1500")
    started = threading.Event()

    class Slow(Faults):
        def reach(self, point):
            started.set()
            threading.Event().wait(0.3 * (point == "before_commit"))

    home = Home(scene.home)
    with (
        closing(Ledger(home, LocalEngine(home, Judge("a", scene.clock, None), Slow()))) as first,
        Ledger.open(scene.home, scene.clock) as second,
    ):
        (wave := threading.Thread(target=first.apply, args=[violation("seat")])).start()
        started.wait()
        assert second.apply(promote("h0"))["code"] == "ticket_closed"
        wave.join()
    assert audit_of(scene.home).ok


def test_memory_follows_neither_a_wave_nor_the_size_of_runs(home, monkeypatch):
    for name, limit in {
        "state.view.CACHED_BYTES_MAX": 20_000,
        "state.view.LOADED_BYTES_MAX": 20_000,
        "state.snapshot.TAIL_BYTES_MAX": 20_000,
        "state.snapshot._USUAL_BULK_TAIL_BYTES": 20_000,
        "state.snapshot.BULK_TAIL_BYTES_MAX": 20_000,
    }.items():
        monkeypatch.setattr(f"ledger.{name}", limit)
    peaks = []

    class Watch(Faults):
        def reach(self, point):
            peaks.append(sys.getallocatedblocks())

    engine = LocalEngine(Home(home), Judge("a", Clock(), None), Watch())
    with closing(Ledger(Home(home), engine)) as ledger:
        ledger.apply(CROWD[0])
        for run in map(str, range(40)):
            holds = (hold(f"{run}-{n}", run=run, branch=f"b{n}") for n in range(250))
            assert all(result["ok"] for result in ledger.apply_many([plan(run=run), *holds]))
            if run == "4":
                usual = max(peaks)
        assert ledger.apply(violation("seat"))["ok"]

    # One object for each hold would be 10,000 more, and its row about 20 times that.
    assert max(peaks) - usual < 30_000
    assert status_of(home).unverified == 10_000


def test_a_name_or_a_reason_has_a_limit(scene):
    assert scene.given(plan(run="r" * 4_096))
    refused = scene.ledger.apply({**violation("seat"), "detail": "d" * 4_097})

    assert refused["message"] == "detail: a name or text is over 4,096 characters"
    assert scene.code(hold("h", resource="r" * 4_097)) == "invalid"
