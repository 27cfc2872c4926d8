"""A schema registry's framing, read by Confluent's own clients and by ours, on a real broker."""

import json
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from certificates import self_signed
from kafka_services import SchemaRegistry
from ledger.errors import BadInput, Unavailable
from ledger.home import Home
from ledger.kafka import framing
from ledger.kafka.registry import Registry
from ledger.log import catalog
from ledger.settings import KafkaSettings
from ledger.stores.stored_log import StoredLog
from scenario import ROOT, cli, cli_json, hold, plan, stored_bytes
from topics import Topic

PASSWORD = "open-sesame"
SCHEMA = {"type": "record", "name": "specledger.example.v1", "fields": []}


@pytest.fixture
def registry(monkeypatch):
    with SchemaRegistry() as running:
        monkeypatch.setenv("SPECLEDGER_KAFKA_REGISTRY", running.url)
        yield running


def client_of(url, **settings):
    named = {f"registry_{name}": str(value) for name, value in settings.items()}
    return Registry(KafkaSettings(registry=url, timeout_ms=60_000, **named))


def test_confluents_consumer_decodes_every_kind_of_event(home, broker, topic, kafka, registry):
    home.mkdir()
    shutil.copy(ROOT / "tests/fixtures/format-1-evidence/ledger.sqlite", home)
    cli(home, "relay", *kafka, "--once")

    theirs = SchemaRegistryClient({"url": registry.url})
    deserialize = AvroDeserializer(theirs)
    names = set()
    with closing(Consumer({"bootstrap.servers": broker.address, "group.id": topic})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        for position, event in enumerate(stored_bytes(home), 1):
            value = consumer.poll(90).value()
            record = deserialize(value, SerializationContext(topic, MessageField.VALUE))
            name, fields = catalog.decode_as_written(event, position)
            assert record == {"specledger_prefix": event[:10], **fields}
            assert value[5:] == event
            schema = theirs.get_schema(int.from_bytes(value[1:5]))
            assert json.loads(schema.schema_str)["name"] == f"specledger.{name}"
            names.add(f"specledger.{name}")
    assert sorted(subject for subject, _ in registry.schemas) == sorted(names)


def test_the_stand_in_also_serves_confluents_registration(registry):
    theirs = SchemaRegistryClient({"url": registry.url})
    id = theirs.register_schema(SCHEMA["name"], Schema(json.dumps(SCHEMA)))
    registry.is_read_only = True
    assert client_of(registry.url).id_of(SCHEMA) == id


def test_every_reader_takes_both_framings_in_one_topic(
    scene, broker, topic, kafka, registry, tmp_path, monkeypatch
):
    for step, url in enumerate(["", registry.url, "", registry.url]):
        monkeypatch.setenv("SPECLEDGER_KAFKA_REGISTRY", url)
        scene.given(hold(f"h{step}"))
        cli(scene.home, "relay", *kafka, "--once")
    raw, events = Topic(broker, topic), stored_bytes(scene.home)
    assert {value[0] for value in raw.values()} == {0, 0xC3}
    assert raw.length() == len(events)
    # The same events again, each in the other framing.
    raw.put([b"\0\0\0\0\7" + events[0], events[-1]])
    assert cli_json(scene.home, "relay", *kafka, "--once")["published"] == 0

    # A reader needs neither the registry nor its password.
    monkeypatch.setenv("SPECLEDGER_KAFKA_REGISTRY_USERNAME", "relay")
    nowhere = tmp_path / "nowhere"
    assert cli_json(nowhere, "audit", *kafka) == cli_json(scene.home, "audit")
    count = cli_json(nowhere, "query", "SELECT count(*) n FROM events", *kafka)
    assert count == [{"n": len(events)}]
    assert cli_json(scene.home, "verify", *kafka)["relayed"] == len(events)
    cli(restored := tmp_path / "restored", "restore", *kafka)
    assert stored_bytes(restored)[: len(events)] == events

    raw.put([b"\0\0\0\0\7another team's record"])
    example = [sys.executable, ROOT / "examples/consume.py", raw.servers, topic]
    done = subprocess.run(example, capture_output=True, text=True, timeout=120)
    positions = [json.loads(line)["position"] for line in done.stdout.splitlines()]
    assert positions == list(range(1, len(events) + 1))
    assert "foreign" in done.stderr
    assert "foreign" in cli(nowhere, "query", "SELECT 1", *kafka, status=1).stderr


def test_nothing_goes_out_unframed_while_the_registry_refuses(
    scene, broker, topic, kafka, registry
):
    registry.is_read_only = True
    complaint = cli(scene.home, "relay", *kafka, "--once", status=3).stderr
    assert "answered 403 for specledger.ledgerOpened.v1" in complaint
    assert Topic(broker, topic).length() == 0


def test_a_schema_that_this_release_lacks_comes_from_the_log(scene, registry, monkeypatch):
    scene.given(plan(run="last"))
    event, known = stored_bytes(scene.home)[-1], catalog.schema("ledgerOpened.v1")
    monkeypatch.setattr(framing, "_definitions", {known.prefix: known.definition})

    framer = framing.Framer(client_of(registry.url), StoredLog(Home(scene.home)))

    deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
    assert deserialize(framer.framed(event))["run"] == "last"


def test_the_registry_is_reached_with_tls_a_certificate_and_a_password(tmp_path):
    certificate, key = self_signed(tmp_path)
    right = {"username": "relay", "password": PASSWORD, "ca_file": certificate}
    right |= {"cert_file": certificate, "key_file": key}
    stranger, its_key = self_signed(tmp_path, "stranger")
    with SchemaRegistry((certificate, key), True) as registry:
        registry.login = f"relay:{PASSWORD}"
        for wrong, words in (
            ({"password": f"{PASSWORD}!"}, "401 .* kafka.registry_password"),
            ({"ca_file": stranger}, "certificate verify failed"),
            ({"cert_file": stranger, "key_file": its_key}, "cannot reach"),
        ):
            with pytest.raises(Unavailable, match=words) as caught:
                client_of(registry.url, **right | wrong).id_of(SCHEMA)
            assert PASSWORD not in str(caught.value)
        assert client_of(registry.url + "/", **right).id_of(SCHEMA) == registry.FIRST_ID


@pytest.mark.parametrize(
    ("url", "settings", "words"),
    [
        (f"https://relay:{PASSWORD}@registry.example", {}, "must hold no login"),
        ("registry.example:8081", {}, "starts with https://"),
        ("http://registry.example", {"username": "a", "password": PASSWORD}, "a password goes"),
        ("https://registry.example", {"username": "a"}, "a username and a password"),
        ("https://registry.example", {"ca_file": "missing.pem"}, "kafka.registry_ca_file"),
    ],
)
def test_registry_settings_that_cannot_work_are_refused(url, settings, words):
    with pytest.raises(BadInput, match=words) as caught:
        client_of(url, **settings)
    assert PASSWORD not in str(caught.value)


def test_a_registry_that_drips_its_answer_times_out():
    def drip():
        with suppress(OSError), server.accept()[0] as link:
            link.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not is_over.wait(0.05):
                link.sendall(b"x")

    is_over = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=drip, daemon=True).start()
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(Unavailable, match="no answer in time"):
            Registry(KafkaSettings(registry=url, timeout_ms=500)).id_of(SCHEMA)
        is_over.set()
