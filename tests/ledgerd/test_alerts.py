"""Alerts, and `status --check`."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import pytest

from fork_server import Forked
from ledger import BadInput, Ledger
from ledger.home import Home
from ledger.settings import AlertSettings
from ledger.stores.delivery_errors import ErrorBoard
from ledgerd.alerts import send_due
from ledgerd.alerts.receivers import Webhook
from ledgerd.service import Service
from receiver import SECRET, Receiver
from scenario import (
    SPECLEDGER,
    TOOLS,
    cli,
    cli_json,
    command,
    decide,
    hold,
    in_store,
    policy,
    promote,
    ready,
    release,
    report_break,
    status_of,
    ticket,
    violation,
)
from serving import Server, token_for
from world import until, write_settings

APPEND = [sys.executable, "-c", "import sys; open('told', 'a').write(sys.stdin.read())"]


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    running = Receiver()
    yield running
    running.stop()


def turn_on(home, receiver, **more):
    write_settings(home, "alerts", **{"url": receiver.url, "secret_env": "HOOK_SECRET", **more})


@pytest.fixture
def news(scene, receiver):
    """With alerts on, a function that sends what is due and gives the counts that arrived."""
    turn_on(scene.home, receiver)

    def send(home=scene.home):
        before = len(receiver.requests)
        send_due(Home(home))
        [counts] = [message["counts"] for message in receiver.messages[before:]] or [{}]
        return counts

    assert send() == {}
    return send


@contextmanager
def worker(home):
    arguments = [SPECLEDGER, "--home", home, "worker"]
    with Forked(arguments, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def problems(home):
    return [problem.kind for problem in status_of(home).problems]


def told(home):
    return [json.loads(line) for line in (home / "told").read_text().splitlines()]


def reconciled(*days, stale=False):
    terms = {"source": "bank", "statement_digest": "d", "rows": 0, "ledger_position": 1}
    more = {"zone": "UTC", "grace_seconds": 0, "complete": False, "open_breaks": 0}
    lacks = {"missing_days": list(days), "stale": stale, "taken_at": "2026-03-09T00:00:00Z"}
    return command("record_reconciliation", **terms, **more, **lacks)


def ran(exit_status, missed=0):
    now = datetime.now(UTC).isoformat()
    terms = {"job": "nightly", "cron": "0 3 * * *", "zone": "UTC", "missed": missed}
    return command("record_job", **terms, scheduled_at=now, started_at=now, exit_status=exit_status)


def schedule(home, *run, days_ago=0):
    write_settings(home, "jobs.nightly", cron="0 3 * * *", run=run)
    saved = time.time() - days_ago * 86_400
    os.utime(home / "specledger.toml", (saved, saved))


def test_only_a_new_break_is_told(scene, news, receiver):
    scene.given(report_break("a"), report_break("b"))
    scene.given(command("close_break", key="bank/unpromoted_effect/b", reason="a mistake"))
    assert news() == {"break": 1}
    assert "bank/unpromoted_effect/a: applied there" in receiver.messages[0]["text"]

    scene.given(report_break("a"))
    assert news() == {}
    scene.given(report_break("a", detail="twice"), report_break("a", detail="three times"))
    assert news() == {"break": 1}


def test_each_missing_day_is_told_once(scene, news):
    for run, counts in [
        (reconciled("2026-03-01"), {"missing_file": 1}),
        (reconciled("2026-03-01"), {}),
        (reconciled("2026-03-01", "2026-03-02", stale=True), {"missing_file": 2}),
        (reconciled("2026-03-02", stale=True), {}),
        (reconciled(), {}),
    ]:
        scene.given(run)
        assert news() == counts
        assert set(problems(scene.home)) == ({"missing_file"} if run["missing_days"] else set())


@pytest.mark.parametrize(
    ("run", "exit_status", "is_told"),
    [
        (["reconcile"], 1, False),
        (["audit"], 1, False),
        (["audit", "--as-of", "5"], 1, True),
        (["verify"], 1, True),
        (["reconcile"], 4, True),
        (["verify"], 0, False),
    ],
)
def test_a_failed_job_is_told_unless_its_findings_are(scene, news, run, exit_status, is_told):
    schedule(scene.home, *run)
    scene.given(ran(exit_status))
    assert (news(), news()) == ({"failed_job": 1} if is_told else {}, {})
    assert problems(scene.home) == ["failed_job"] * is_told


def test_a_missed_job_is_told_once_whoever_sees_it_first(scene, news):
    schedule(scene.home, "expire", days_ago=3)
    assert (news(), news()) == ({"missed_job": 1}, {})
    scene.given(ran(0, missed=2))
    assert news() == {}
    scene.given(ran(0, missed=1))
    assert news() == {"missed_job": 1}


def test_a_shut_tool_is_told_and_needs_a_person_until_it_leaves_the_policy(scene, news):
    scene.given(ready(ticket("t"), intent={"a": 1}), decide(), promote("t"))
    scene.given(violation("edit"), violation("edit"))
    assert news() == {"shut_tool": 1}
    assert problems(scene.home) == ["shut_tool", "withheld_effects"]
    scene.given(policy(*TOOLS[1:]))
    assert problems(scene.home) == ["withheld_effects"]


def test_a_stuck_delivery_is_told_once_an_outage_without_its_words(scene, news, receiver):
    scene.given(hold("h"), release("h"))
    with closing(ErrorBoard(Home(scene.home))) as board:
        for _ in range(2):
            board.post("h", "inventory", "cannot seat Ada Lovelace")
            assert (news(), problems(scene.home)) == ({}, [])
            with closing(sqlite3.connect(scene.home / "delivery.sqlite")) as database, database:
                database.execute("UPDATE errors SET since = '2026-01-01T00:00:00+00:00'")
            assert (news(), news()) == ({"stuck_delivery": 1}, {})
            assert problems(scene.home) == ["stuck_delivery"]
            board.clear("h")
    assert "Ada" not in str(receiver.requests)


def test_a_failed_audit_is_told_once_until_one_passes(scene, news):
    scene.given(command("record_restore", source="a backup"))
    cli(scene.home, "audit", status=1)
    assert news() == {"failed_audit": 1}
    cli(scene.home, "audit", status=1)
    cli(scene.home, "audit", "--as-of", "1")
    assert (news(), problems(scene.home)) == ({}, ["failed_audit"])
    assert "The audit failed" in cli(scene.home, "status").stdout
    cli(scene.home, "status", "--check", status=1)

    scene.given({**reconciled(), "live": True, "ledger_position": status_of(scene.home).position})
    cli(scene.home, "audit")
    assert cli_json(scene.home, "status", "--check")["problems"] == []


def test_a_read_only_home_is_left_alone(scene):
    scene.ledger.close()
    before = sorted(scene.home.iterdir())
    scene.home.chmod(0o500)
    try:
        cli(scene.home, "audit")
        cli(scene.home, "status", "--check")
        assert sorted(scene.home.iterdir()) == before
    finally:
        scene.home.chmod(0o700)


def test_a_broken_log_is_told(scene, news):
    scene.given(report_break("a"), report_break("b"), report_break("c"))
    position = status_of(scene.home).position
    in_store(scene.home, f"DELETE FROM stored_events WHERE originator_version = {position - 1}")
    assert (news(), news()) == ({"failed_audit": 1}, {})


def test_turning_alerts_on_gives_one_digest_of_what_is_open(either_store, scene, receiver):
    scene.given(report_break("a"), report_break("b"), violation("edit"), reconciled("2026-03-01"))
    scene.given(command("close_break", key="bank/unpromoted_effect/b", reason="a mistake"))
    scene.given(ran(3), ran(3))
    schedule(scene.home, "expire")
    turn_on(scene.home, receiver)
    assert [cli_json(scene.home, "alerts", "send")["sent"] for _ in range(2)] == [1, 0]
    kinds = ("break", "shut_tool", "missing_file", "failed_job")
    assert receiver.messages[0]["counts"] == dict.fromkeys(kinds, 1)


@pytest.mark.parametrize("is_on_first", [False, True])
def test_imported_events_alert_nobody(home, receiver, is_on_first):
    history = [policy(), report_break("a"), reconciled("2026-03-01"), ran(3), violation("edit")]
    with Ledger.open(home) as ledger:
        turn_on(home, receiver)
        for each in history:
            assert ledger.import_many([{**each, "at": "2026-03-09T00:00:00Z"}])[0]["ok"]
            if is_on_first:
                send_due(Home(home))
        ledger.apply(report_break("live"))
    send_due(Home(home))
    assert [message["counts"] for message in receiver.messages] == [{"break": 1}]


def test_a_restore_neither_silences_alerts_nor_breaks_them(scene, news, tmp_path):
    scene.given(report_break("kept"))
    cli(scene.home, "backup", tmp_path / "backup")
    scene.given([report_break(f"lost-{n}") for n in range(9)])
    assert news() == {"break": 10}
    scene.ledger.close()
    for _ in range(2):
        for file in [*scene.home.glob("ledger.sqlite*"), *scene.home.glob("state.sqlite*")]:
            file.unlink()
        cli(scene.home, "restore", tmp_path / "backup")
        with Ledger.open(scene.home) as ledger:
            ledger.apply(report_break("new"))
        assert (news(), news()) == ({"break": 2}, {})


def test_damaged_tracking_starts_afresh(scene, news):
    scene.given(report_break("a"))
    assert news() == {"break": 1}
    (scene.home / "alerts.sqlite").write_bytes(b"not a database" * 500)
    assert news() == {"break": 1}


def test_the_librarys_variables_are_not_ours(scene, news, monkeypatch):
    monkeypatch.setenv("ALERTFOLLOWER_PERSISTENCE_MODULE", "eventsourcing.popo")
    scene.given(report_break("a"))
    assert (news(), news()) == ({"break": 1}, {})


def test_users_text_stays_text(scene, news, receiver):
    subject = "<!channel> @everyone [a](b) $(touch x) \u202e pay@1"
    scene.given(report_break(subject))
    news()
    [message] = receiver.messages
    assert r"\x3c!channel\x3e \x40everyone \x5ba\x5d(b) $(touch x) \u202e pay@1" in message["text"]
    assert message["alerts"][0]["subject"].endswith(subject)


@pytest.mark.parametrize("answer", [500, 307, "hang", "trickle"])
def test_a_failing_webhook_shows_and_silences_no_command(scene, receiver, answer):
    turn_on(scene.home, receiver, command=APPEND, timeout_ms=2000)
    scene.given(report_break("a"))
    receiver.answer = answer
    failed = cli(scene.home, "alerts", "send", status=3)
    assert (len(receiver.requests), problems(scene.home)) == (1, ["break", "alerts_failing"])
    shown = failed.stderr + str(status_of(scene.home))
    assert not any(words in shown for words in ("private-path", "own words", SECRET[6:]))

    receiver.answer = 204
    scene.given(report_break("b"))
    cli(scene.home, "alerts", "send")
    first, again, second = receiver.messages
    assert first == again == told(scene.home)[0] and first["id"] != second["id"]
    assert receiver.requests[1][0]["webhook-id"] == first["id"]
    assert (len(told(scene.home)), problems(scene.home)) == (2, ["break"])


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        (["sh", "-c", "echo its own words; exit 7"], "exited with status 7"),
        (["sleep", "600"], "took over 1 s"),
        (["./no-such-program"], "could not be started"),
    ],
)
def test_a_failing_command_only_warns(scene, caplog, words, fault):
    write_settings(scene.home, "alerts", command=words, timeout_ms=1000)
    scene.given(report_break("a"))
    send_due(Home(scene.home))
    assert fault in caplog.text and fault in status_of(scene.home).alerts_fault.error
    assert "own words" not in caplog.text


@pytest.mark.parametrize(
    ("mistake", "fault"),
    [
        ({"url": "ftp://127.0.0.1/"}, "https://"),
        ({"url": "http://[bad"}, "https://"),
        ({"secret_env": "NOT_SET"}, "holds no secret"),
    ],
)
def test_a_mistake_in_the_settings_stops_no_worker(scene, receiver, mistake, fault):
    turn_on(scene.home, receiver, **mistake)
    assert fault in cli(scene.home, "alerts", "test", status=2).stdout
    assert fault in cli(scene.home, "worker", "--once").stderr
    assert problems(scene.home) == ["alerts_failing"]


def test_plain_http_is_only_for_loopback(receiver):
    settings = AlertSettings("http://hooks.example/", "HOOK_SECRET")
    with pytest.raises(BadInput, match="https://"):
        Webhook(settings, threading.Event())  # It makes no connection.


def test_alerts_test_reaches_each_receiver_and_none_is_an_error(scene, receiver):
    send_due(Home(scene.home))
    assert not list(scene.home.glob("alerts*"))
    assert "no [alerts]" in cli(scene.home, "alerts", "send", status=2).stderr
    turn_on(scene.home, receiver, command=APPEND)
    cli(scene.home, "alerts", "test")
    assert receiver.messages == told(scene.home)
    assert receiver.messages[0]["type"] == "specledger.test"


def test_a_worker_run_once_tells_of_its_jobs(scene, receiver):
    turn_on(scene.home, receiver)
    schedule(scene.home, "query", "not SQL", days_ago=1)
    cli(scene.home, "worker", "--once", status=1)
    assert [message["counts"] for message in receiver.messages] == [{"failed_job": 1}]


def test_a_hung_receiver_holds_up_nothing_and_a_kill_loses_nothing(scene, world, receiver):
    turn_on(scene.home, receiver, timeout_ms=3_600_000)
    write_settings(scene.home, "jobs.often", cron="*/3 * * * * *", run=["alerts", "send"])
    receiver.answer = "hang"
    scene.given(report_break("a"))
    with worker(scene.home) as process:
        until(lambda: receiver.requests)
        asked_at = scene.clock.now = datetime.now(UTC)
        world.place("h")
        scene.given(hold("h"), release("h"), report_break("b"))
        until(lambda: status_of(scene.home).unverified == 0)
        until(lambda: (status_of(scene.home).jobs[0].last_scheduled_at or asked_at) > asked_at)
        send_due(Home(scene.home))
        assert len(receiver.requests) == 1
        process.kill()

    receiver.answer = 204
    with worker(scene.home):
        until(lambda: len(receiver.requests) >= 3)
    first, again, second = receiver.messages[:3]
    assert first == again and second["counts"]["break"] == 1


def test_a_flood_is_one_digest(scene, receiver):
    turn_on(scene.home, receiver)
    scene.given(violation("pay"))
    with worker(scene.home):
        until(lambda: receiver.requests)
        for start in range(0, 100_000, 1_000):
            scene.ledger.apply_many(report_break(f"b{n}") for n in range(start, start + 1_000))
            if start == 50_000:
                scene.given(violation("edit"))
        until(lambda: len(receiver.requests) > 1)
    [_, digest] = receiver.messages
    assert digest["counts"] == {"break": 100_000, "shut_tool": 1}
    assert digest["break_counts"] == {"unpromoted_effect": 100_000}
    assert len(digest["alerts"]) == 6 and "And 99,995 more" in digest["text"]


@pytest.mark.server
def test_a_server_sends_alerts_and_answers_a_check(scene, receiver, monkeypatch):
    turn_on(scene.home, receiver)
    monkeypatch.setenv("SPECLEDGER_TOKEN", token_for(scene.home, "auditor"))
    with Server(scene.home) as server:
        cli(server.url, "status", "--check")
        scene.given(report_break("a"))
        until(lambda: receiver.requests)
        assert "Open breaks: 1" in cli(server.url, "status", "--check", status=1).stdout
        metrics = server.acting_as("auditor", name="scraper").get("/metrics").text
        assert 'specledger_problems{kind="break"} 1.0' in metrics
    assert [message["counts"] for message in receiver.messages] == [{"break": 1}]


def test_a_servers_audit_and_its_dead_loops_are_problems(scene):
    scene.given(command("record_restore", source="a backup"))
    with closing(Service(Home(scene.home))) as service:
        service.recent_audit()
        kinds = {problem.kind for problem in service.status().problems}
    assert kinds == {"failed_audit", "failing_loop"}
