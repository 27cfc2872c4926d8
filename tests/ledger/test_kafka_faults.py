"""Topics as other tools leave them, topics that are deleted, and frozen peers, on a real broker."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial

import pytest
from confluent_kafka import Producer as ConfluentProducer
from kafka.protocol.admin import AlterClientQuotasRequest

from ledger import Ledger
from ledger.complaints import Complaints
from ledger.errors import Unavailable, UnsafeTopic
from ledger.home import Home
from ledger.kafka import comparison
from ledger.kafka.address import TopicAddress
from ledger.kafka.client import Client
from ledger.kafka.connection import Connection
from ledger.kafka.producer import Producer
from ledger.kafka.relay import Relay, follow
from ledger.kafka.topic import TopicLog
from ledger.stores import lock_of
from ledger.stores.stored_log import StoredLog
from scenario import cli, cli_json, hold, many_holds, plan, stored_bytes, versions
from topics import FOREVER, Topic, eventually, patiently, publish, read

CODECS = ["gzip", "snappy", "lz4", "zstd"]

# A relay that freezes with its lock, between its last look at the topic and its second send.
FREEZING_RELAY = """
import os, signal, sys
from ledger.cli.main import main
from ledger.kafka.producer import Producer

def append(self, values, real=Producer.append, calls=[]):
    calls.append(values)
    if len(calls) == 2:
        os.kill(os.getpid(), signal.SIGSTOP)
    return real(self, values)

Producer.append = append
main()
"""


@pytest.fixture
def raw(broker, topic):
    return Topic(broker, topic)


@pytest.fixture
def address(broker, topic):
    return TopicAddress(broker.address, topic, 60_000)


@pytest.mark.parametrize("codec", CODECS)
def test_a_topic_that_the_broker_compresses_is_read(scene, raw, address, codec):
    raw.create({**FOREVER, "compression.type": codec})
    scene.given(*(plan(run=f"run-{n}") for n in range(600)))  # Several blocks of each codec.
    assert publish(scene.home, address) == len(stored_bytes(scene.home))
    scene.given(plan(run="last"))
    assert publish(scene.home, address) == 1
    assert read(address) == stored_bytes(scene.home)


@pytest.mark.parametrize("codec", CODECS)
def test_a_topic_that_librdkafka_compressed_is_read(scene, raw, address, codec):
    raw.create()
    copier = ConfluentProducer({"bootstrap.servers": raw.servers, "compression.type": codec})
    for event in stored_bytes(scene.home):
        copier.produce(raw.name, event)
    assert copier.flush(90) == 0
    assert read(address) == stored_bytes(scene.home)


class Copier:
    """It writes in transactions, as a tool that mirrors a topic does."""

    def __init__(self, raw):
        raw.create()
        self._topic = raw.name
        self.producer = ConfluentProducer(
            {"bootstrap.servers": raw.servers, "transactional.id": raw.name}
        )
        self.producer.init_transactions(90)

    def begin(self, values):
        self.producer.begin_transaction()
        for value in values:
            self.producer.produce(self._topic, value)
        assert self.producer.flush(90) == 0
        return self.producer


def test_markers_and_aborted_records_are_skipped(scene, raw, address, kafka, tmp_path, monkeypatch):
    scene.given(hold("g"), hold("h"), plan(run="last"))
    events, copier = stored_bytes(scene.home), Copier(raw)
    copier.begin([b"never committed"]).abort_transaction(90)
    eventually(lambda: raw.length() == 2)
    assert "is empty" in cli(tmp_path / "nowhere", "audit", *kafka, status=2).stderr
    for start in range(0, len(events) - 1, 3):
        copier.begin(events[:-1][start : start + 3]).commit_transaction(90)
        copier.begin([events[-1], b"never committed"]).abort_transaction(90)

    # However few records the relay may sample, it finds the end.
    monkeypatch.setattr(comparison, "_PROBES_MAX", 2)
    assert publish(scene.home, address) == 1
    monkeypatch.undo()
    assert publish(scene.home, address) == 0
    assert read(address) == events
    assert cli_json(scene.home, "verify", *kafka)["relayed"] == len(events)


def test_a_gap_between_transactions_is_refused(scene, raw, address):
    events, copier = stored_bytes(scene.home), Copier(raw)
    for part in (events[:2], events[4:]):
        copier.begin(part).commit_transaction(90)
    with pytest.raises(UnsafeTopic, match="gap after event 2"):
        publish(scene.home, address)


def test_the_relay_sends_nothing_behind_an_open_transaction(scene, raw, address):
    events = stored_bytes(scene.home)
    open_transaction = Copier(raw).begin(events[:2])
    with pytest.raises(Unavailable, match="a transaction is open at offset 0"):
        publish(scene.home, TopicAddress(raw.servers, raw.name, 3000))
    assert raw.length() == 2
    open_transaction.commit_transaction(90)
    assert publish(scene.home, address) == len(events) - 2


def test_weak_replication_is_reported_once(scene, raw, address, caplog):
    raw.create({**FOREVER, "unclean.leader.election.enable": "true"})
    for _ in range(2):
        publish(scene.home, address)
    [warning] = [r.getMessage() for r in caplog.records if r.name == "specledger"]
    for words in ("replication factor is 1", "min.insync.replicas is 1", "unclean"):
        assert words in warning


def ask_for(raw):
    """As many clients do by default, which makes the broker create it with its own settings."""
    asker = ConfluentProducer({"bootstrap.servers": raw.servers})
    eventually(lambda: asker.list_topics(raw.name, 90).topics[raw.name].partitions)
    assert raw.settings()["retention.ms"] == "604800000"


@pytest.mark.parametrize("is_auto_created", [False, True])
def test_a_topic_deleted_under_a_batch_is_refilled(
    scene, raw, address, monkeypatch, is_auto_created
):
    publish(scene.home, address)
    scene.given(hold("h"))

    def append(self, values):
        monkeypatch.setattr(Producer, "append", real)
        raw.delete()
        if is_auto_created:
            ask_for(raw)
        return real(self, values)

    real = Producer.append
    monkeypatch.setattr(Producer, "append", append)
    publish(scene.home, address)

    assert raw.values() == stored_bytes(scene.home)
    assert FOREVER.items() <= raw.settings().items()


def test_a_topic_auto_created_between_two_runs_is_refilled(scene, raw, kafka):
    cli(scene.home, "relay", *kafka, "--once")
    raw.delete()
    ask_for(raw)
    assert "is filled again" in cli(scene.home, "relay", *kafka, "--once").stderr
    assert raw.values() == stored_bytes(scene.home)
    assert FOREVER.items() <= raw.settings().items()


@pytest.mark.parametrize("has_records", [False, True])
def test_a_new_topic_that_someone_set_up_or_uses_is_left_alone(scene, raw, address, has_records):
    publish(scene.home, address)
    raw.delete()
    raw.create({} if has_records else {"retention.ms": "604800000"})
    raw.put([b"theirs"] * has_records)
    with pytest.raises(UnsafeTopic, match=r"retention\.ms"):
        publish(scene.home, address)
    assert raw.settings()["retention.ms"] == "604800000"


def test_a_relay_that_cannot_keep_notes_still_knows_its_topic(scene, raw, address):
    (scene.home / "topics").write_text("not a folder")
    publish(scene.home, address)
    raw.delete()
    ask_for(raw)
    publish(scene.home, address)
    assert raw.values() == stored_bytes(scene.home)


def test_a_batch_whose_answer_is_lost_lands_once(scene, raw, address, monkeypatch):
    def ask(self, request, deadline):
        answer = real(self, request, deadline)
        if type(request).__name__.startswith("Produce"):
            sent.append(request)
            if len(sent) % 2:
                raise ConnectionResetError
        return answer

    real, sent = Connection.ask, []
    monkeypatch.setattr(Connection, "ask", ask)
    publish(scene.home, address)
    assert len(sent) >= 4
    assert raw.values() == stored_bytes(scene.home)


def test_a_command_larger_than_a_batch_goes_in_parts(scene, raw, address):
    raw.create({**FOREVER, "max.message.bytes": "8000"})
    scene.given(*(hold(f"h{n}", amount=1) for n in range(150)), plan(revision=2))
    assert publish(scene.home, address) == len(stored_bytes(scene.home))
    assert raw.values() == stored_bytes(scene.home)


def test_a_frozen_relay_is_taken_over_and_does_no_harm_when_it_wakes(
    either_store, home, raw, address, kafka, monkeypatch
):
    monkeypatch.setenv("SPECLEDGER_LOCK_TIMEOUT_MS", "4000")
    with Ledger.open(home) as ledger:
        ledger.apply_many(many_holds(20))
        command = [sys.executable, "-c", FREEZING_RELAY, "--home", home, "relay", *kafka, "--once"]
        with subprocess.Popen(command) as frozen:
            try:
                assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])
                ledger.apply(plan(run="meanwhile"))
                publish(home, address)
                log = StoredLog(Home(home))
                assert raw.values() == log.events(0, 1000)
            finally:
                frozen.send_signal(signal.SIGCONT)
        assert frozen.returncode == 0
        assert raw.length() > log.end()  # Its stale batch did land.
        ledger.apply(plan(run="afterwards"))

    assert publish(home, address) == 1
    assert read(address) == log.events(0, 1000)


def test_a_lock_that_lapses_keeps_others_out_until_then(either_store, home, monkeypatch):
    Ledger.open(home).close()
    monkeypatch.setenv("SPECLEDGER_LOCK_TIMEOUT_MS", "600000")
    patient, rival = (lock_of(Home(home), "relay", lapses=True) for _ in range(2))
    monkeypatch.setenv("SPECLEDGER_LOCK_TIMEOUT_MS", "4000")
    frozen, successor = (lock_of(Home(home), "relay", lapses=True) for _ in range(2))
    with closing(patient), closing(rival), closing(frozen), closing(successor):
        with frozen, successor:  # The second is taken from a holder that has not let go.
            pass
        with patient:
            assert not rival.try_take() and not frozen.try_take()
        assert rival.try_take()


def test_a_frozen_broker_ends_each_wait_and_is_used_again(scene, broker, raw, address):
    publish(scene.home, address)
    scene.given(hold("h"))
    hasty = TopicAddress(raw.servers, raw.name, 1000)
    relay, log = patiently(Relay, Home(scene.home), hasty), patiently(TopicLog, hasty)
    with closing(relay), closing(log):
        broker.process.send_signal(signal.SIGSTOP)
        try:
            for wait in (relay.publish, log.end):
                with pytest.raises(Unavailable, match="no answer in 1 s"):
                    wait()
        finally:
            broker.process.send_signal(signal.SIGCONT)
        patiently(relay.publish)
        assert patiently(log.end) >= relay.position == len(stored_bytes(scene.home))


def test_a_quota_slows_the_relay_and_does_not_fail_it(scene, broker, topic, monkeypatch):
    monkeypatch.setattr("ledger.kafka.connection.CLIENT_ID", topic)
    entry = AlterClientQuotasRequest.EntryData
    rates = [entry.OpData(key="producer_byte_rate", value=10_000.0, remove=False)]
    ours = [entry.EntityData(entity_type="client-id", entity_name=topic)]
    quota = AlterClientQuotasRequest(entries=[entry(entity=ours, ops=rates)], validate_only=False)
    with closing(Client(TopicAddress(broker.address, topic, 60_000))) as client:
        client.attempt("Alter", lambda: client.ask_any(lambda: quota))
    address = TopicAddress(broker.address, topic, 3_000)
    waits, wait_out = [], Client._wait_out_quota
    patiently(publish, scene.home, address)
    monkeypatch.setattr(
        Client, "_wait_out_quota", lambda *given: waits.append(wait_out(*given)) or waits[-1]
    )

    with closing(Relay(Home(scene.home), address)) as relay:
        scene.given(*(versions(part="v" * 10_000) for _ in range(15)))
        relay.publish()
        scene.given(plan(run="after"))
        relay.publish()

    assert max(waits) > 3
    assert relay.position == len(stored_bytes(scene.home))


def test_a_following_relay_tells_how_far_back_a_deleted_topic_has_set_it(scene, raw, address):
    stop, reached, total = threading.Event(), [], len(stored_bytes(scene.home))
    connect = partial(Relay, Home(scene.home), address)
    following = threading.Thread(target=follow, args=(connect, stop, Complaints(), reached.append))
    following.start()
    try:
        eventually(lambda: total in reached)
        raw.delete()
        reached.clear()
        scene.given(plan(run="after"))
        eventually(lambda: total + 1 in reached)
    finally:
        stop.set()
        following.join()

    assert {0, 1} <= set(reached)
