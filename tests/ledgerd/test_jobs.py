"""Scheduled jobs."""

import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from ledger.home import Home
from ledger.settings import JobSettings, load_settings
from ledger.stores import lock_of
from ledgerd.jobs import JobRunner
from ledgerd.schedule import due
from scenario import SPECLEDGER, cli, cli_json, command, status_of
from world import until, write_settings

RUNS = "SELECT job, missed, exit_status FROM job_runs"
YEAR = timedelta(days=365)


def run_at(moment, exit_status=0):
    times = dict.fromkeys(("scheduled_at", "started_at"), moment.isoformat())
    terms = {"job": "nightly", "cron": "0 3 * * *", "zone": "UTC", "missed": 0}
    return command("record_job", **terms, **times, exit_status=exit_status)


def schedule(home, run, cron="0 3 * * *", days_ago=0, **more):
    write_settings(home, "jobs.nightly", cron=cron, zone="UTC", run=run, **more)
    saved = time.time() - days_ago * 86_400
    os.utime(home / "specledger.toml", (saved, saved))


def test_missed_times_are_flagged_and_then_caught_up_by_one_run(scene, world):
    world.place("stranger")
    schedule(scene.home, ["reconcile", "--source", "inventory"], days_ago=3)
    assert "DID NOT RUN" in cli(scene.home, "status").stdout

    assert cli_json(scene.home, "worker", "--once", status=1)["jobs"] == {"nightly": 1}
    assert cli_json(scene.home, "worker", "--once")["jobs"] == {}

    assert scene.rows(RUNS) == [("nightly", 2, 1)]
    assert status_of(scene.home).jobs[0].state == "failed"
    assert "unknown_to_ledger" in (scene.home / "jobs/nightly.log").read_text()


def test_a_new_job_waits_for_its_time(scene):
    schedule(scene.home, ["audit"])
    assert cli_json(scene.home, "worker", "--once")["jobs"] == {}
    assert status_of(scene.home).jobs[0].state == "waiting"


def test_workers_never_run_two_of_one_job(scene):
    schedule(scene.home, ["query", "SELECT sleep_ms(1200)"], cron="* * * * * *")
    arguments = [SPECLEDGER, "--home", scene.home, "worker"]
    workers = [
        subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for _ in range(3)
    ]
    try:
        until(lambda: len(scene.rows(RUNS)) >= 3)
    finally:
        for worker in workers:
            worker.terminate()
            worker.wait()

    runs = scene.rows("SELECT started_at, finished_at, exit_status FROM job_runs ORDER BY 1")
    assert all(
        earlier[1] <= later[0] and earlier[2] == 0 for earlier, later in itertools.pairwise(runs)
    )


def test_a_job_that_outlives_its_worker_keeps_its_lock_and_is_run_again(scene):
    schedule(scene.home, ["query", "SELECT sleep_ms(3000)"], days_ago=1)
    with subprocess.Popen([SPECLEDGER, "--home", scene.home, "worker", "--once"]) as worker:
        find = ["pgrep", "-P", str(worker.pid), "-f", "sleep_ms"]
        job = int(until(lambda: subprocess.run(find, capture_output=True).stdout))
        worker.kill()

    os.kill(job, signal.SIGSTOP)  # It must outlast the next worker, however slow that is.
    try:
        assert cli_json(scene.home, "worker", "--once")["jobs"] == {}
    finally:
        os.kill(job, signal.SIGCONT)
    until(lambda: status_of(scene.home).jobs[0].state != "running")
    assert cli_json(scene.home, "worker", "--once")["jobs"] == {"nightly": 0}


def test_a_job_that_overruns_is_killed(scene):
    schedule(scene.home, ["query", "SELECT sleep_ms(60000)"], days_ago=1, timeout_ms=500)
    assert cli_json(scene.home, "worker", "--once", status=1)["jobs"] == {"nightly": 137}


@pytest.mark.parametrize(
    ("run", "fault"),
    [
        (["specledger", "audit"], "'specledger'"),
        (["audit --json"], "'audit --json'"),
        (["reconcile", "--sorce", "bank"], "--sorce"),
        (["holds", "release", "h"], "--reason"),
        (["holds", "list", "--state", "expired"], None),
    ],
)
def test_a_mistyped_job_is_named_before_its_time(scene, run, fault):
    schedule(scene.home, run)
    warning = cli(scene.home, "status").stderr
    assert "job nightly cannot run" in warning and fault in warning if fault else warning == ""


def test_a_backup_can_be_a_job(scene):
    schedule(scene.home, ["backup", "../backup-{time}"], days_ago=1)
    assert cli_json(scene.home, "worker", "--once")["jobs"] == {"nightly": 0}
    assert len(list(scene.home.parent.glob("backup-2*Z/ledger.sqlite"))) == 1


def test_a_bad_cron_expression_is_named(scene):
    schedule(scene.home, ["audit"], cron="nightly")
    assert "job nightly" in cli(scene.home, "worker", "--once", status=2).stderr


@pytest.mark.parametrize(
    ("served", "now", "scheduled"),
    [
        # 02:30 does not happen in March, and happens twice in October. It runs once on each day.
        ("2026-03-28T01:30Z", "2026-03-29T12:00Z", "2026-03-29T01:00Z"),
        ("2026-10-24T00:30Z", "2026-10-25T12:00Z", "2026-10-25T00:30Z"),
        ("2026-10-25T00:30Z", "2026-10-25T12:00Z", None),
    ],
)
def test_days_on_which_the_clocks_change(served, now, scheduled):
    job = JobSettings("30 2 * * *", ["audit"], "Europe/Berlin")
    owed = due("job", job, datetime.fromisoformat(served), datetime.fromisoformat(now))
    assert owed == (scheduled and (datetime.fromisoformat(scheduled), 0))


@pytest.mark.parametrize(
    ("exit_status", "outcome", "words"),
    [(1, "found_something", "FOUND SOMETHING"), (4, "could_not_run", "COULD NOT RUN")],
)
def test_status_tells_a_finding_from_a_failure(scene, exit_status, outcome, words):
    schedule(scene.home, ["audit"])
    scene.given(run_at(datetime.now(UTC), exit_status))
    assert cli_json(scene.home, "status")["jobs"][0]["last_outcome"] == outcome
    assert words in cli(scene.home, "status").stdout


def test_an_unexpected_error_is_no_finding(scene):
    code = "import ledgerd.status as s, ledger.cli.main as m; s.status = None; m.main()"
    arguments = [sys.executable, "-P", "-c", code, "--home", scene.home, "status"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 4 and "TypeError" in done.stderr


def test_a_job_keeps_its_recent_logs(scene):
    schedule(scene.home, ["query", "SELECT 'newest'"], days_ago=1)
    (logs := scene.home / "jobs").mkdir()
    for name in ["nightly.log", *(f"nightly.log.{n}" for n in range(1, 15))]:
        (logs / name).write_text(name)
    cli(scene.home, "worker", "--once")
    assert "newest" in (logs / "nightly.log").read_text()
    assert (logs / "nightly.log.1").read_text() == "nightly.log"
    assert (logs / "nightly.log.14").read_text() == "nightly.log.13"
    assert len(list(logs.glob("nightly.log*"))) == 15


@pytest.mark.parametrize("history", ["never ran", "ran", "ran, and reset"])
def test_a_job_runs_again_once_a_clock_that_ran_ahead_is_mended(scene, history):
    schedule(scene.home, ["expire"], days_ago=-365)
    if history != "never ran":
        scene.given(YEAR, run_at(scene.clock.now + YEAR), -YEAR)
    if history == "ran, and reset":
        scene.given(command("reset_clock", reason="it was wrong"))
    assert cli_json(scene.home, "worker", "--once")["jobs"] == {"nightly": 0}
    assert cli_json(scene.home, "worker", "--once")["jobs"] == {}
    assert status_of(scene.home).jobs[0].due_at <= datetime.now(UTC) + timedelta(days=1)


def test_a_running_worker_sees_that_the_clock_was_mended(scene, monkeypatch):
    class Ahead(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + YEAR

    schedule(scene.home, ["expire"], days_ago=-365)
    scene.given(YEAR, run_at(scene.clock.now + YEAR), -YEAR)
    home = Home(scene.home)
    with monkeypatch.context() as patch:
        patch.setattr("ledgerd.jobs.datetime", Ahead)
        runner = JobRunner(scene.ledger, home, load_settings(home))
        runner.start_due()
        assert not runner.reap()
    runner.start_due()
    until(lambda: not runner.reap())
    assert runner.exit_statuses == {"nightly": 0}


def test_a_job_that_another_host_is_running_is_not_missed(database, home, monkeypatch):
    monkeypatch.setenv("SPECLEDGER_STORE", database)
    cli(home, "init")
    schedule(home, ["audit"], days_ago=3)
    with closing(lock_of(Home(home), "job-nightly")) as lock, lock:
        assert status_of(home).jobs[0].state == "running"
    assert status_of(home).jobs[0].state == "missed"
