"""`/readyz`, `/metrics` and `status` say what is so, and soon, whatever the store does."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ledger import Ledger
from ledger.home import Home
from ledger.settings import load_settings
from ledger.stores.stored_log import StoredLog
from ledgerd import jobs, loops, readiness, service
from ledgerd.readiness import Readiness
from machine import running_postgres
from scenario import hold, plan
from serving import Server
from world import until, write_settings

FREEZING_WRITER = """
import datetime, os, signal, sys
from ledger import Ledger

def clock():
    print(flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)

Ledger.open(sys.argv[1], clock=clock).expire()
"""


def samples(client):
    answer = client.get("/metrics", timeout=30)
    assert answer.status_code == 200, answer.text
    families = text_string_to_metric_families(answer.text)
    return [sample for family in families for sample in family.samples]


def figures(client):
    return {
        (s.name.removeprefix("specledger_"), *s.labels.values()): s.value for s in samples(client)
    }


def fault_of(ready):
    ready.refresh()
    until(lambda: not ready.is_undecided)
    return ready.fault


@pytest.fixture
def hurried(monkeypatch):
    for name, seconds in {"FRESH": 0.5, "CHECK": 0.5, "_RETRY": 0.02, "_WATCH": 0.02}.items():
        monkeypatch.setattr(readiness, f"{name}_SECONDS", seconds)


def test_it_writes_only_when_asked_and_seldom(tmp_path, monkeypatch):
    monkeypatch.setattr(readiness, "FRESH_SECONDS", 600)
    monkeypatch.setattr(readiness, "CHECK_SECONDS", 600)
    checks = []
    idle, busy = (Readiness(tmp_path, lambda: checks.append(1), int) for _ in range(2))
    busy.note({"ok": True})
    assert (fault_of(busy), checks) == (None, [])

    idle.note({"ok": True, "replayed": True})
    assert ({fault_of(idle) for _ in range(50)}, checks) == ({None}, [1])


def test_a_failed_command_counts_at_once_and_until_something_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(readiness, "FRESH_SECONDS", 600)
    with closing(Readiness(tmp_path, lambda: None, int)) as ready:
        ready.note({"ok": True})
        ready.note({"ok": False, "code": "unavailable", "message": "no room"})
        ready.note({"ok": True, "replayed": True})
        assert fault_of(ready) == "no room"
        ready.note({"ok": True})
        assert fault_of(ready) is None


def test_no_check_gets_in_line_with_commands_that_are_stuck(tmp_path, hurried):
    checks = []
    ready = Readiness(tmp_path, lambda: checks.append(1), int)
    ready.requests_waiting = 1
    ready.note({"ok": False, "code": "unavailable", "message": "locked"})
    time.sleep(0.8)
    assert (fault_of(ready), checks) == ("locked", [])
    # Replays show that they move again, but not that the store can be written.
    until(lambda: ready.note({"ok": True, "replayed": True}) or fault_of(ready) is None)
    assert checks


def test_a_wait_behind_a_log_that_grows_is_no_fault(tmp_path, hurried, monkeypatch):
    monkeypatch.setattr(readiness, "FRESH_SECONDS", 1.5)
    wave_ends, positions, is_stalled = threading.Event(), itertools.count(1), False
    ready = Readiness(tmp_path, wave_ends.wait, lambda: 0 if is_stalled else next(positions))
    until(lambda: fault_of(ready) is None)
    time.sleep(1.6)
    assert fault_of(ready) is None
    is_stalled = True
    assert "has not grown" in until(lambda: fault_of(ready))
    wave_ends.set()
    until(lambda: fault_of(ready) is None)


def test_a_full_disk_is_a_fault_that_ends_unasked(tmp_path, hurried, monkeypatch):
    disk = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk._replace(free=0))
    ready = Readiness(tmp_path, lambda: None, int)
    until(lambda: "is full" in (fault_of(ready) or ""))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    until(lambda: ready.fault is None)


def test_a_frozen_writer_makes_it_unready_and_stops_no_read(scene):
    scene.given(hold("h"))
    # So long that a read which waited for the lock would outlast its own timeout.
    (scene.home / "specledger.toml").write_text("lock_timeout_ms = 300000\n")
    with Server(scene.home) as server:
        client = server.acting_as("admin")
        until(lambda: client.get("/readyz").status_code == 200)
        command = [sys.executable, "-c", FREEZING_WRITER, scene.home]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as frozen:
            try:
                frozen.stdout.readline()
                until(lambda: client.get("/readyz").status_code == 503)
                assert client.get("/readyz").json()["store"] is False
                assert client.get("/healthz").status_code == 200
                found = figures(client)
                assert (found["store_writable",], found["holds", "outstanding"]) == (0, 1)
                problems = client.get("/v1/status").json()["problems"]
                assert "cannot_record" in [problem["kind"] for problem in problems]
                newcomer = server.acting_as("operator")
                for path in ("/v1/hold?hold=h", "/release?receipt=h", "/"):
                    assert newcomer.get(path).status_code == 200
            finally:
                frozen.kill()
        until(lambda: client.get("/readyz").status_code == 200)


@pytest.fixture(scope="module")
def own_postgres():
    yield from running_postgres()


@pytest.fixture
def home_on_postgres(home, own_postgres, monkeypatch):
    monkeypatch.setenv("SPECLEDGER_STORE", own_postgres.new_database())
    with Ledger.open(home) as ledger:
        ledger.apply(plan())
    return home


@pytest.mark.server
@pytest.mark.parametrize(
    "setting", ["default_transaction_read_only = on", "synchronous_standby_names = 'lost'"]
)
def test_postgres_that_reads_but_cannot_commit(home_on_postgres, own_postgres, hurried, setting):
    def alter(words):
        own_postgres.run(f"ALTER SYSTEM {words}")
        own_postgres.run("SELECT pg_reload_conf()")

    log = StoredLog(Home(home_on_postgres))
    with (
        Ledger.open(home_on_postgres) as ledger,
        closing(Readiness(home_on_postgres, ledger.check_writable, log.end)) as ready,
    ):
        until(lambda: fault_of(ready) is None)
        end = log.end()
        alter(f"SET {setting}")
        try:
            until(lambda: fault_of(ready))
            time.sleep(0.6)
            assert fault_of(ready)
        finally:
            alter("RESET ALL")
        until(lambda: fault_of(ready) is None)
        assert log.end() == end


@contextmanager
def frozen_postgres(postgres):
    def send(number, ids):
        for id in ids:
            with suppress(ProcessLookupError):
                os.kill(id, number)

    send(signal.SIGSTOP, ids := [postgres.process.pid])
    try:
        ids += map(int, subprocess.check_output(["pgrep", "-P", str(ids[0])]).split())
        send(signal.SIGSTOP, ids)
        yield
    finally:
        send(signal.SIGCONT, ids)


@pytest.mark.server
def test_metrics_tell_of_a_frozen_postgres(home_on_postgres, own_postgres):
    with Server(home_on_postgres) as server:
        client = server.acting_as("auditor")
        until(lambda: figures(client)["store_readable",])
        with frozen_postgres(own_postgres):
            until(lambda: client.get("/readyz").status_code == 503)
            found = figures(client)
        assert (found["store_readable",], found["store_writable",]) == (0, 0)
        assert found["http_responses_total", "503"] >= 1
        assert ("events",) not in found
        until(lambda: client.get("/readyz").status_code == 200)


def test_counters_start_at_zero_and_no_label_is_one_that_prometheus_sets(scene, world):
    write_settings(scene.home, "jobs.nightly", cron="0 3 1 1 *", run=["audit"])
    with Server(scene.home) as server:
        client = server.acting_as("auditor")
        labels = {label for sample in samples(client) for label in sample.labels}
        found = figures(client)
    assert "job_name" in labels and not labels & {"job", "instance"}
    for name in [
        *(("refusals_total", code) for code in ("already_compensated", "wrong_principal")),
        ("http_responses_total", "503"),
        ("loop_restarts_total", "worker"),
        ("failing_deliveries", "inventory"),
    ]:
        assert found[name] == 0
    assert ("refusals_total", "invalid") not in found


def test_a_loop_that_hangs_is_not_well(monkeypatch):
    monkeypatch.setattr(loops, "SILENT_SECONDS_MAX", 0.3)
    may_go_on = threading.Event()

    def body(stop, complaints):
        may_go_on.wait()
        while not stop.wait(0.01):
            complaints.note(None)

    loop = loops.Loop("relay", body, notes_often=True)
    loop.start()
    assert "not finished a round" in until(lambda: loop.status().fault)
    may_go_on.set()
    until(lambda: loop.status().ok)
    loop.stop(5)


def test_a_process_of_the_servers_that_takes_too_long_is_ended(scene, monkeypatch):
    monkeypatch.setattr(service, "PROCESS_SECONDS_MAX", 0.001)
    with closing(service.Service(Home(scene.home))) as running:
        [signing] = [loop for loop in running.loops if loop.name == "checkpoints"]
        signing.start()
        assert "checkpoint took over" in until(lambda: signing.status().fault)


def test_a_frozen_job_does_not_keep_a_worker_from_stopping(scene, monkeypatch):
    monkeypatch.setattr(jobs, "_STOP_SECONDS", 0.1)
    write_settings(scene.home, "jobs.often", cron="* * * * *", run=["audit"])
    os.utime(scene.home / "specledger.toml", (time.time() - 600,) * 2)
    home, started, start = Home(scene.home), [], subprocess.Popen

    def start_frozen(*words, **options):
        started.append(process := start(*words, **options))
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        return process

    monkeypatch.setattr(subprocess, "Popen", start_frozen)
    with closing(jobs.JobRunner(scene.ledger, home, load_settings(home))) as runner:
        runner.start_due()
    assert [process.returncode for process in started] == [-signal.SIGKILL]
