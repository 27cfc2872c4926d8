"""Real processes: races, kills, a full disk and a locked store."""

import fcntl
import json
import multiprocessing
import resource
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ledger import Ledger
from ledger.stores.sqlite.writer import SqliteStore
from scenario import (
    SPECLEDGER,
    audit_of,
    cli,
    decide,
    hold,
    json_lines,
    many_holds,
    plan,
    promote,
    ready,
    rows,
    ticket,
)


def racer(home, rounds, barrier, results):
    with Ledger.open(home) as ledger:
        mine = []
        for commands in rounds:
            barrier.wait(timeout=60)
            mine += map(ledger.apply, commands)
    results.put(mine)


def race(home, rounds_by_process):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])  # Or each racer would spend a second on imports.
    barrier, results = context.Barrier(len(rounds_by_process)), context.Queue()
    processes = [
        context.Process(target=racer, args=(home, rounds, barrier, results))
        for rounds in rounds_by_process
    ]
    for process in processes:
        process.start()
    gathered = [result for _ in processes for result in results.get(timeout=90)]
    for process in processes:
        process.join()
    return gathered


def test_eight_processes_promoting_two_branches_give_one_receipt(scene):
    runs = [f"run-{n}" for n in range(20)]
    for run in runs:
        scene.given(
            plan(run=run), *(ready(hold(f"{run}-{b}", run=run, branch=b, amount=1)) for b in "ab")
        )

    def attempts(process, run):
        branch, decision = "ab"[process % 2], f"d-{process}-{run}"
        return [
            decide(decision, run=run, branch=branch),
            promote(f"{run}-{branch}", id=f"p-{process}-{run}", run=run, decision=decision),
        ]

    results = race(scene.home, [[attempts(p, run) for run in runs] for p in range(8)])

    receipts = [result["id"] for result in results if "effects" in result]
    assert sorted(receipt.split("-", 2)[2] for receipt in receipts) == sorted(runs)
    assert {r.get("code") for r in results} <= {None, "stale_decision", "already_promoted"}
    report = audit_of(scene.home)
    assert (report.findings, report.holds.promoted) == ([], 20)


def test_eight_processes_never_pass_one_bound(scene):
    def holds(process):
        return [hold(f"h{process}-{n}", branch=f"{process}-{n}", amount=7) for n in range(40)]

    results = race(scene.home, [[holds(process)] for process in range(8)])

    assert sum(result["ok"] for result in results) == 1000 // 7
    assert {result.get("code") for result in results} == {None, "over_limit"}
    assert scene.rows("SELECT max(outstanding_amount) FROM hold_movements") == [(994,)]


def test_eight_processes_can_create_one_ledger(home):
    results = race(home, [[[plan("same")]]] * 8)
    assert sorted("replayed" in result for result in results) == [False] + [True] * 7


def test_a_file_is_finished_after_kill_9(home, tmp_path):
    file = tmp_path / "commands.jsonl"
    file.write_text(json_lines(many_holds(8_000)))
    acknowledged = []
    for lines in (1, 7_000, 15_000):
        arguments = [SPECLEDGER, "--home", home, "apply", "--json", file]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
            acknowledged = [json.loads(process.stdout.readline()) for _ in range(lines)]
            process.kill()
        assert process.returncode == -signal.SIGKILL

    results = list(map(json.loads, cli(home, "apply", "--json", file).stdout.splitlines()))

    assert results[:15_000] == [{**result, "replayed": True} for result in acknowledged]
    report = audit_of(home)
    assert (report.ok, report.holds.issued, report.holds.released) == (True, 8_000, 8_000)


def test_a_disk_that_fills_gives_no_result_that_was_not_stored(home, tmp_path):
    file = tmp_path / "commands.jsonl"
    file.write_text(json_lines(many_holds(3_000)))

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    done = cli(home, "apply", "--json", file, status=3, preexec_fn=limit_file_size)

    results = list(map(json.loads, done.stdout.splitlines()))
    stored = [command for (command,) in rows(home, "SELECT command FROM events WHERE is_main")]
    assert stored == [result["id"] for result in results if result["ok"]] != []
    assert results[-1]["code"] == "unavailable"
    assert f"stopped at line {len(stored) + 1}" in done.stderr
    cli(home, "apply", file)
    assert audit_of(home).holds.released == 3_000


def test_a_failed_commit_leaves_no_trace_in_memory(scene, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(SqliteStore, "append", fail)
        results = scene.ledger.apply_many([ticket("t"), {}, ticket("u")])
    assert [result["code"] for result in results] == ["unavailable", "invalid", "unavailable"]

    result = scene.given(ticket("u"))
    assert (result["generation"], "replayed" in result) == (1, False)


@pytest.mark.parametrize("lock", ["the writer's", "SQLite's"])
def test_a_locked_store_is_unavailable_until_it_is_let_go(scene, monkeypatch, lock):
    monkeypatch.setenv("SPECLEDGER_LOCK_TIMEOUT_MS", "200")
    with (
        Ledger.open(scene.home) as ledger,
        closing(sqlite3.connect(scene.home / "ledger.sqlite")) as database,
        (scene.home / "writer.lock").open() as file,
    ):
        if lock == "SQLite's":
            database.execute("BEGIN EXCLUSIVE")
        else:
            fcntl.flock(file, fcntl.LOCK_EX)

        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(ledger.apply, [plan(f"p{n}") for n in range(4)]))
        assert {result["code"] for result in results} == {"unavailable"}
        assert "lock" in cli(scene.home, "expire", status=3).stderr
        assert "lock" in cli(scene.home, "key", "--rotate", "due", status=3).stderr
        cli(scene.home, "audit")
        cli(scene.home, "status")

        database.rollback()
        fcntl.flock(file, fcntl.LOCK_UN)
        assert ledger.apply(plan("p0")) == {"id": "p0", "ok": True}


def test_a_ledger_refuses_to_cross_a_fork(home):
    script = (
        "import os, sys; from ledger import Ledger; ledger = Ledger.open(sys.argv[1])\n"
        "if os.fork(): os.wait()\n"
        "print(ledger.expire().expired)"
    )
    done = subprocess.run([sys.executable, "-c", script, home], capture_output=True, text=True)
    assert (done.stdout, "cannot cross a fork" in done.stderr) == ("0\n", True)
