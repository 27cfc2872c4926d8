"""The library's own followers, on each kind of store."""

import random
import signal
import subprocess
import sys

import pytest
from eventsourcing.application import NotificationLog
from eventsourcing.domain import DomainEventProtocol
from eventsourcing.system import NotificationLogReader
from eventsourcing.utils import get_topic, resolve_topic

from ledger import BadInput, BrokenLog, Ledger, events
from ledger.following import LedgerMapper, notification_log
from ledger.stores.stored_log import StoredLog
from scenario import hold, in_store, many_holds, plan, store_bytes, stored_bytes, stored_events
from serving import Server, token_for

# It writes down each position, and is killed within the policy, before that event's commit.
FOLLOWER = """
import os, signal, sys
from eventsourcing.domain import Aggregate
from eventsourcing.system import ProcessApplication
from ledger.following import notification_log

class Seen(Aggregate):
    def __init__(self, position): self.position = position

class Witness(ProcessApplication):
    def policy(self, event, processing_event):
        processing_event.collect_events(Seen(event.position))
        if event.position == int(sys.argv[3]):
            os.kill(os.getpid(), signal.SIGKILL)

app = Witness({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": sys.argv[2],
               "MAPPER_TOPIC": "ledger.following:LedgerMapper"})
app.follow("ledger", notification_log(sys.argv[1]))
app.pull_and_process("ledger")
for seen in app.recorder.select_notifications(1, 10**6):
    print(app.mapper.to_domain_event(seen).position)
"""


@pytest.fixture(autouse=True)
def short_reads(monkeypatch):
    monkeypatch.setattr("ledger.following._READ_AHEAD_EVENTS", 7)


def write_holds(home, count=20):
    with Ledger.open(home) as ledger:
        ledger.apply_many(many_holds(count))
    return len(stored_bytes(home))


def ids(notifications):
    return [each.id for each in notifications]


def pulled(log, start=None, **terms):
    reader = NotificationLogReader(log)
    for page in reader.select(start=start, inclusive_of_start=False, **terms):
        yield from page


def follow_through_kills(place, database, end):
    def run(killed_at):
        command = [sys.executable, "-c", FOLLOWER, place, database, str(killed_at)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    for position in sorted(random.Random(1).sample(range(1, end), 2)):
        assert (done := run(position)).returncode == -signal.SIGKILL, done.stderr
    assert list(map(int, run(0).stdout.split())) == list(range(1, end + 1))


def test_a_follower_that_is_killed_loses_and_repeats_nothing(either_store, home, tmp_path):
    follow_through_kills(home, tmp_path / "follower.sqlite", write_holds(home))


@pytest.mark.server
def test_a_follower_reads_a_server(home, tmp_path, monkeypatch):
    end, token = write_holds(home), token_for(home, "auditor")
    with Server(home) as server:
        assert ids(notification_log(server.url, token=token).select(1, 3)) == [1, 2, 3]
        with pytest.raises(BadInput, match="token"):
            notification_log(server.url, token="slt_wrong").select(1, 3)
        monkeypatch.setenv("SPECLEDGER_TOKEN", token)
        follow_through_kills(server.url, tmp_path / "follower.sqlite", end)


def test_notifications_are_the_stored_events(either_store, home):
    write_holds(home, 3)
    log = notification_log(home)

    found = log.select(None, 1_000)

    assert isinstance(log, NotificationLog)
    assert [each.state for each in found] == stored_bytes(home)
    mapped = list(map(LedgerMapper().to_domain_event, found))
    assert mapped == stored_events(home)
    assert [resolve_topic(each.topic) for each in found] == list(map(type, mapped))
    assert isinstance(mapped[0], DomainEventProtocol)
    assert list(NotificationLogReader(log, section_size=4).read(start=1)) == found


def test_any_selection_is_that_of_a_plain_list(home):
    end, rng = write_holds(home), random.Random(2)
    log = notification_log(home)
    everything = notification_log(home).select(1, end)
    choices = [(), [get_topic(events.HoldTicket)], [get_topic(events.LedgerOpened), "other:Event"]]
    for _ in range(500):
        start, limit, topics = rng.randrange(end + 1), rng.randrange(30), rng.choice(choices)
        stop, inclusive = rng.choice([None, rng.randrange(end + 5)]), rng.random() < 0.5
        expected = [
            each
            for each in everything
            if start - inclusive < each.id <= (end if stop is None else stop)
            and (not topics or each.topic in topics)
        ]
        found = log.select(start, limit, stop, topics, inclusive_of_start=inclusive)
        assert found == expected[:limit]


def test_polling_for_a_rare_topic_reads_each_event_once(scene, monkeypatch):
    scene.given([plan(run=f"run-{n}") for n in range(30)])
    log, topics = notification_log(scene.home), [get_topic(events.HoldTicket)]
    assert list(pulled(log, topics=topics)) == []
    end, starts, read = len(stored_bytes(scene.home)), [], StoredLog.read
    monkeypatch.setattr(StoredLog, "read", lambda *a: starts.append(a[1].position) or read(*a))

    scene.given(hold("h"))

    assert ids(pulled(log, topics=topics)) == [end + 2]
    assert min(starts) == end


def test_the_log_ends_at_a_whole_command(home):
    end = write_holds(home, 1)
    in_store(home, f"DELETE FROM stored_events WHERE originator_version = {end}")
    *_, whole = (event.position for event in stored_events(home) if event.ends_command)

    assert whole < end - 1
    assert ids(pulled(notification_log(home))) == list(range(1, whole + 1))


@pytest.mark.parametrize("position", [5, 7, 8, 13, 14])
def test_an_altered_event_is_never_handed_over(home, position):
    write_holds(home)
    log = stored_bytes(home)
    log[position - 1] = log[position - 1][:-1] + b"\xff"
    store_bytes(home, log)
    found = []

    with pytest.raises(BrokenLog):
        found.extend(pulled(notification_log(home)))

    assert ids(found) == list(range(1, position))


def test_a_follower_that_is_ahead_of_the_log_is_told(home):
    end = write_holds(home, 1)
    log = notification_log(home)

    assert list(pulled(log, end)) == log.select(end + 9, 10) == []
    with pytest.raises(BrokenLog, match=f"has had event {end + 1}, and .* ends at {end}"):
        list(pulled(log, end + 1))


def test_mistakes_are_named(scene, tmp_path):
    with pytest.raises(BadInput, match="there is no ledger"):
        notification_log(tmp_path / "mistyped")
    with pytest.raises(BadInput, match="a token is for a server"):
        notification_log(scene.home, token="slt_x")
    with pytest.raises(BadInput, match=r"get_topic\(events.HoldTicket\)"):
        notification_log(scene.home).select(1, 1, topics=["holdTicket.v1"])
