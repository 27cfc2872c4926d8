"""The snapshot is only a cache: however it is written, shared or lost, the answers are the same."""

import itertools
import random
import shutil
import signal
import threading
import time
from datetime import timedelta
from operator import attrgetter

import apsw
import msgspec
import pytest

from interrupting import apply_with_ctrl_c
from ledger import Ledger
from ledger.reads import questions
from ledger.state.saving import BackgroundSave, Save, Saver
from ledger.state.snapshot import Snapshot
from ledger.stores import sqlite_files
from ledger.stores.locks import Turnstile
from scenario import (
    Clock,
    audit_of,
    cli,
    confirm,
    hold,
    many_holds,
    plan,
    policy,
    rows,
    status_of,
    stored_events,
    ticket,
)
from wanderer import wander


def facts(home):
    """The log, without what is random: the ledger's id and key, salts, and so the hashes."""
    chance = {"previous_hash", "ledger_id", "verifier_key", "intent_digest"}
    return [
        (type(event), {k: v for k, v in msgspec.structs.asdict(event).items() if k not in chance})
        for event in stored_events(home)
    ]


@pytest.mark.parametrize("seed", range(6))
def test_writers_that_take_turns_and_reopen_give_one_writers_log(
    scene, tmp_path, monkeypatch, seed
):
    start = scene.clock.now
    trail = wander(scene, seed, rounds=60)
    monkeypatch.setattr("ledger.state.snapshot.TAIL_BYTES_MAX", 3_000)
    monkeypatch.setattr("ledger.state.view.CACHED_BYTES_MAX", 500)
    rng, home, clock = random.Random(seed), tmp_path / "twin", Clock(start)
    writers = [Ledger.open(home, clock) for _ in range(3)]
    writers[0].apply_many([policy(id="policy"), plan("plan")])

    done = 0
    while done < len(trail):
        clock.now = trail[done][0]
        batch = trail[done : done + rng.choice([1, 1, 2, 30])]
        cut = next((n for n, step in enumerate(batch) if step[0] != clock.now), len(batch))
        turn = rng.randrange(3)
        results = writers[turn].apply_many([command for _, command, _ in batch[:cut]])
        assert results == [result for _, _, result in batch[:cut]]
        done += cut
        if rng.random() < 0.05:
            writers[turn].close()
            writers[turn] = Ledger.open(home, clock)
    for writer in writers:
        writer.close()

    assert facts(home) == facts(scene.home)


@pytest.mark.parametrize("seed", range(4))
def test_the_projections_agree_with_the_writer(scene, seed):
    wander(scene, seed, rounds=150)

    report, status = audit_of(scene.home), status_of(scene.home)

    assert report.findings == []
    assert msgspec.structs.asdict(report.holds) == status.holds
    assert min(status.holds["promoted"], status.holds["released"], status.holds["expired"]) > 0
    assert report.unverified == status.unverified
    effects = dict(scene.rows("SELECT state, count(*) FROM effects GROUP BY state"))
    assert effects == {state: count for state, count in status.effects.items() if count}


@pytest.mark.parametrize("fate", ["deleted", "garbage", "half garbage", "another ledger's"])
def test_a_snapshot_that_cannot_be_used_is_rebuilt(home, tmp_path, fate):
    commands, other = many_holds(300), tmp_path / "other"
    for folder in (home, other):
        with Ledger.open(folder) as ledger:
            ledger.apply_many(commands if folder == home else commands[:600])
    snapshot = home / "state.sqlite"
    if fate == "deleted":
        snapshot.unlink()
    elif fate == "another ledger's":
        shutil.copy(other / "state.sqlite", snapshot)
    else:
        kept = snapshot.read_bytes()[: 0 if fate == "garbage" else 20_480]
        snapshot.write_bytes(kept.ljust(snapshot.stat().st_size, b"x"))

    assert status_of(home).holds["released"] == 300
    with Ledger.open(home) as ledger:
        assert all(result.get("replayed") for result in ledger.apply_many(commands))
        assert ledger.apply(confirm("h299"))["receipt"] == "c299"


def test_a_snapshot_can_be_deleted_under_a_writer(scene):
    scene.given(many_holds(5)[1:])
    (scene.home / "state.sqlite").unlink()

    cli(scene.home, "expire")
    assert scene.given(confirm("h4"))["receipt"] == "c4"


def test_a_snapshot_ahead_of_a_restored_store_is_dropped(home, tmp_path):
    commands = many_holds(200)
    with Ledger.open(home) as ledger:
        ledger.apply_many(commands[:301])
    backup = shutil.copy(home / "ledger.sqlite", tmp_path)
    with Ledger.open(home) as ledger:
        ledger.apply_many(commands)
    assert rows(home, "SELECT count(*) FROM holds") == [(200,)]
    shutil.copy(backup, home)

    assert rows(home, "SELECT count(*) FROM holds") == [(100,)]
    with Ledger.open(home) as ledger:
        assert ledger.apply(commands[-3]) == {"id": "plan-199", "ok": True}


def test_commands_go_on_while_a_save_waits_and_its_failure_loses_nothing(home, monkeypatch, caplog):
    monkeypatch.setattr("ledger.state.snapshot.TAIL_BYTES_MAX", 1)
    monkeypatch.setattr("ledger.state.snapshot._USUAL_BULK_TAIL_BYTES", 20_000)
    commands, is_saving, may_fail = many_holds(60), threading.Event(), threading.Event()

    def failing(*_):
        is_saving.set()
        may_fail.wait(60)
        raise apsw.IOError("disk I/O error")

    with Ledger.open(home) as ledger:
        ledger.ask(questions.position)
        with monkeypatch.context() as slow:
            slow.setattr(Save, "write", failing)
            assert all(result["ok"] for result in ledger.apply_many(commands[:120]))
            assert is_saving.wait(60)
        assert ledger.apply(commands[120])["state"] == "released"
        may_fail.set()
        assert all(result["ok"] for result in ledger.apply_many(commands))
    assert "disk I/O error" in caplog.text
    with Ledger.open(home) as ledger:
        assert all(result.get("replayed") for result in ledger.apply_many(commands))


@pytest.fixture
def saving_after_each_commit(monkeypatch):
    for name in ("TAIL_BYTES_MAX", "_TAIL_BYTES_PER_COMMAND", "BULK_TAIL_BYTES_MAX"):
        monkeypatch.setattr(f"ledger.state.snapshot.{name}", 1)


@pytest.mark.usefixtures("saving_after_each_commit")
def test_ctrl_c_while_waiting_for_a_save_tears_nothing(home, monkeypatch, request):
    commands, insert, wait = many_holds(30), sqlite_files.insert_rows, BackgroundSave.wait
    main, is_interrupted, may_end = threading.main_thread(), threading.Event(), threading.Event()

    def stop_half_done(*given):
        """Until the main thread has been interrupted in its wait, and waits again."""
        insert(*given)
        deadline = time.monotonic() + 60
        while threading.current_thread() is not main and not may_end.wait(0.02):
            assert time.monotonic() < deadline
            signal.pthread_kill(main.ident, signal.SIGINT)

    def interrupt_the_wait(_, frame):
        if frame.f_code is wait.__code__ and not is_interrupted.is_set():
            is_interrupted.set()
            raise KeyboardInterrupt

    def let_it_end_next_time(save):
        if is_interrupted.is_set():
            may_end.set()
        wait(save)

    usual = signal.signal(signal.SIGINT, interrupt_the_wait)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    monkeypatch.setattr(sqlite_files, "insert_rows", stop_half_done)
    monkeypatch.setattr(BackgroundSave, "wait", let_it_end_next_time)
    with Ledger.open(home) as ledger:
        ledger.apply_many(commands[:30])
        with pytest.raises(KeyboardInterrupt):
            ledger.apply_many(commands[30:60])
        ledger.apply_many(commands)
    with Ledger.open(home) as ledger:
        assert all(result.get("replayed") for result in ledger.apply_many(commands))


@pytest.mark.usefixtures("saving_after_each_commit")
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_ctrl_c_at_any_point_of_starting_a_save_is_raised(scene):
    for point in itertools.count():
        scene.given(plan(run=f"before-{point}"))  # So there is a save to wait for.
        interrupted = plan(run=f"run-{point}")
        has_come = apply_with_ctrl_c(scene.ledger, interrupted, point, after=Snapshot.write_later)
        assert scene.given(interrupted)["replayed"], point
        if not has_come:
            break

    assert point > 100
    assert audit_of(scene.home).ok


def test_ids_of_any_spelling_are_found_once_they_are_saved(home, monkeypatch):
    monkeypatch.setattr("ledger.write.kept_state._CLOSING_TAIL_BYTES_MAX", 0)
    ids = ['"', "\\", "\\u0041", "A", "a", "007", "7", "7.0", "é", "e\u0301", "𝄞", "$.a", "null"]
    commands = [plan(id, run=f"\0{id}") for id in ids]
    with Ledger.open(home) as ledger:
        assert ledger.apply_many(commands) == [{"id": id, "ok": True} for id in ids]

    with Ledger.open(home) as ledger:
        assert ledger.ask(attrgetter("receipts.new")) == {}
        assert all(result["replayed"] for result in ledger.apply_many(commands))
        strangers = [plan(run=f"\0{id}", principal="other") for id in ids]
        assert {result["code"] for result in ledger.apply_many(strangers)} == {"wrong_principal"}


def test_anothers_save_that_ends_between_our_commits_expires_nothing_twice(scene, monkeypatch):
    monkeypatch.setattr("ledger.write.kept_state._TRUST_SECONDS", 600)
    monkeypatch.setattr("ledger.write.kept_state._CLOSING_TAIL_BYTES_MAX", 0)
    may_save, save = threading.Event(), Saver.save
    monkeypatch.setattr(Saver, "save", lambda *given: may_save.wait(60) and save(*given))
    other = Ledger.open(scene.home, scene.clock)
    other.apply(hold("h", ttl_ms=1_000))
    (closing := threading.Thread(target=other.close)).start()
    with Ledger.open(scene.home, scene.clock) as ours:
        assert ours.ask(questions.summary).live_tickets == 1
        may_save.set()
        closing.join()
        scene.clock.now += timedelta(seconds=1)

        assert ours.expire().expired == 1
    assert audit_of(scene.home).holds.expired == 1


def test_a_writer_that_leaves_no_signature_is_never_written_over(scene, monkeypatch):
    monkeypatch.setattr("ledger.write.kept_state._TRUST_SECONDS", 600)
    scene.ledger.ask(questions.position)
    with monkeypatch.context() as older, Ledger.open(scene.home, scene.clock) as other:
        older.setattr(Turnstile, "sign", lambda _: False)
        other.apply(ticket("theirs"))

    assert scene.code(ticket("ours")) == "unavailable"
    assert scene.given(ticket("ours"))["generation"] == 2
