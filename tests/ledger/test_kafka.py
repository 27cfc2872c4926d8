"""The relay and the topic's readers, on a real broker."""

import io
import json
import shutil
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

import avro.io
import avro.schema
import pytest

from ledger import Ledger
from ledger.errors import UnsafeTopic
from ledger.home import Home
from ledger.kafka.address import TopicAddress
from ledger.kafka.relay import Relay
from ledger.log import catalog
from projections.database import VIEWS
from scenario import (
    ROOT,
    SPECLEDGER,
    cli,
    cli_json,
    command,
    discard,
    hold,
    many_holds,
    plan,
    store_bytes,
    stored_bytes,
    stored_events,
)
from topics import FOREVER, Topic
from wanderer import wander


@pytest.fixture
def raw(broker, topic):
    return Topic(broker, topic)


@pytest.fixture
def nowhere(tmp_path):
    return tmp_path / "no-home"


@contextmanager
def following(home, kafka):
    arguments = [SPECLEDGER, "--home", home, "relay", *kafka]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_topic_alone_gives_what_the_store_gives(scene, kafka, raw, nowhere):
    wander(scene, seed=2, rounds=80)
    cli(scene.home, "relay", *kafka, "--once")
    cli(nowhere, "project", *kafka, "--once")
    published = raw.length()
    scene.given(command("set_versions", versions={"large": "x" * 260_000}))

    new = len(stored_bytes(scene.home)) - published
    assert cli_json(scene.home, "relay", *kafka, "--once")["published"] == new > 0
    assert cli_json(scene.home, "relay", *kafka, "--once")["published"] == 0
    assert raw.values() == stored_bytes(scene.home)
    assert cli_json(nowhere, "audit", *kafka) == cli_json(scene.home, "audit")
    views = ", ".join(f"(SELECT list(v ORDER BY v) FROM {view} AS v)" for view in VIEWS)
    query = ["query", f"SELECT {views}"]
    assert cli_json(nowhere, *query, *kafka) == cli_json(scene.home, *query)
    assert not nowhere.exists()


def test_the_relay_makes_a_topic_that_keeps_everything(scene, kafka, raw):
    cli(scene.home, "relay", *kafka, "--once")
    config = raw.settings()
    kept = [config[key] for key in ("retention.ms", "retention.bytes", "cleanup.policy")]
    assert kept == ["-1", "-1", "delete"]


def test_apaches_avro_decodes_the_topic_from_the_schema_files(home, kafka, raw):
    home.mkdir()
    shutil.copy(ROOT / "tests/fixtures/format-1-evidence/ledger.sqlite", home)
    cli(home, "relay", *kafka, "--once")
    schemas = [avro.schema.parse(file.read_text()) for file in (ROOT / "schemas").glob("*.avsc")]
    by_prefix = {b"\xc3\x01" + schema.fingerprint(): schema for schema in schemas}

    seen = set()
    for position, value in enumerate(raw.values(), 1):
        schema = by_prefix[value[:10]]
        record = avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(io.BytesIO(value[10:])))
        assert record == catalog.decode_as_written(value, position)[1]
        seen.add(schema.fullname)
    assert len(seen) == len(
        json.loads((ROOT / "tests/fixtures/format-1-evidence/schemas.json").read_text())
    )


@pytest.mark.parametrize(
    ("configs", "partitions", "complaint"),
    [
        ({}, 1, "retention.ms"),
        ({**FOREVER, "retention.bytes": "1000000"}, 1, "retention.bytes"),
        ({**FOREVER, "cleanup.policy": "compact"}, 1, "compact"),
        (FOREVER, 2, "2 partitions"),
        ({**FOREVER, "max.message.bytes": "200"}, 1, "max.message.bytes"),
    ],
)
def test_an_unsafe_topic_is_refused(scene, kafka, raw, configs, partitions, complaint):
    raw.create(configs, partitions)
    assert complaint in cli(scene.home, "relay", *kafka, "--once", status=1).stderr
    assert raw.length() == 0


def test_another_history_is_refused(scene, kafka, raw, tmp_path):
    scene.ledger.close()
    behind, fork = (shutil.copytree(scene.home, tmp_path / name) for name in ("behind", "fork"))
    for home in (scene.home, fork, tmp_path / "stranger"):
        with Ledger.open(home) as ledger:
            ledger.apply(hold(home.name))
    cli(scene.home, "relay", *kafka, "--once")

    for home, complaint in (
        (behind, "is ahead"),
        (fork, "fork"),
        (tmp_path / "stranger", "another ledger"),
    ):
        assert complaint in cli(home, "relay", *kafka, "--once", status=1).stderr
    raw.put([b"hello"])
    assert "foreign" in cli(scene.home, "relay", *kafka, "--once", status=1).stderr
    assert raw.values() == [*stored_bytes(scene.home), b"hello"]


def test_an_altered_event_is_never_published(scene, kafka, raw):
    scene.given(plan(run="edit"), plan(run="last"))
    events = stored_bytes(scene.home)
    store_bytes(scene.home, [*events[:-2], events[-2].replace(b"edit", b"EDIT"), events[-1]])

    assert "hash chain" in cli(scene.home, "relay", *kafka, "--once", status=1).stderr
    assert raw.values() == events[:-2]


def test_a_relay_that_is_killed_loses_nothing(home, kafka, raw, nowhere):
    with Ledger.open(home) as ledger:
        ledger.apply_many(many_holds(35_000))
    raw.create()
    for _ in range(3):
        published = raw.length()
        with following(home, kafka):
            raw.wait_for(published + 1)
    assert raw.length() < len(stored_bytes(home))

    with following(home, kafka):
        cli(home, "relay", *kafka, "--once")

    assert list(dict.fromkeys(raw.values())) == stored_bytes(home)
    assert cli_json(nowhere, "audit", *kafka) == cli_json(home, "audit")


def test_duplicates_count_once_and_readers_stop_at_whole_commands(scene, kafka, raw, nowhere):
    scene.given(hold("g"), hold("h"))
    events = stored_bytes(scene.home)
    whole = max(event.position for event in stored_events(scene.home) if event.command == "g")
    raw.create()
    raw.put([*events[:6], *events[3:-1]])
    assert cli_json(nowhere, "query", "SELECT count(*) n FROM events", *kafka) == [{"n": whole}]

    raw.put([*events[:5], events[7]])
    assert cli_json(scene.home, "relay", *kafka, "--once")["published"] == 1

    count = cli_json(nowhere, "query", "SELECT count(*) n FROM events", *kafka)
    assert count == [{"n": len(events)}]
    assert cli_json(nowhere, "audit", *kafka) == cli_json(scene.home, "audit")


@pytest.mark.parametrize(
    ("complaint", "arrange"),
    [
        ("gap", lambda events: events[:3] + events[4:]),
        ("lost its beginning", lambda events: events[2:]),
        ("foreign", lambda events: [*events[:3], b'{"hello": 1}', *events[3:]]),
        ("foreign", lambda events: [*events, b""]),
        ("two different events", lambda events: [*events, events[4].replace(b"edit", b"EDIT")]),
    ],
)
def test_readers_fail_loudly(scene, kafka, raw, nowhere, complaint, arrange):
    raw.create()
    raw.put(arrange(stored_bytes(scene.home)))

    [finding] = cli_json(nowhere, "audit", *kafka, status=1)["findings"]
    assert finding["kind"] == "broken_log" and complaint in finding["message"]
    assert complaint in cli(nowhere, "query", "SELECT 1", *kafka, status=1).stderr
    cli(scene.home, "relay", *kafka, "--once", status=1)


def test_a_beginning_that_is_lost_later_is_noticed(scene, kafka, raw, nowhere):
    cli(scene.home, "relay", *kafka, "--once")
    cli(nowhere, "audit", *kafka)
    with raw.admin() as admin:
        admin.delete_records({raw.partition: 2})

    assert "lost its beginning" in cli(nowhere, "audit", *kafka, status=1).stdout
    assert "lost its beginning" in cli(nowhere, "query", "SELECT 1", *kafka, status=1).stderr
    assert "lost its beginning" in cli(scene.home, "relay", *kafka, "--once", status=1).stderr


def test_a_mistyped_topic_is_not_a_clean_audit(kafka, raw, nowhere):
    assert "there is no topic" in cli(nowhere, "audit", *kafka, status=2).stderr
    with raw.admin() as admin:
        assert raw.name not in admin.list_topics()
    raw.create()
    assert "is empty" in cli(nowhere, "audit", *kafka, status=2).stderr


def test_a_relay_stops_when_a_rival_takes_its_empty_topic(scene, broker, raw, monkeypatch):
    send = Relay._send
    monkeypatch.setattr(Relay, "_send", lambda *args: raw.put([b"rival"]) or send(*args))
    address = TopicAddress(broker.address, raw.name, 10_000)
    with closing(Relay(Home(scene.home), address)) as relay, pytest.raises(UnsafeTopic):
        relay.publish()
    assert raw.length() == 2


@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "silent"])
@pytest.mark.parametrize("job", [["audit"], ["relay", "--once"]], ids=lambda job: job[0])
def test_a_dead_broker_is_status_3(scene, monkeypatch, job, listens):
    monkeypatch.setenv("SPECLEDGER_KAFKA_TIMEOUT_MS", "500")
    with socket.socket() as decoy:
        decoy.bind(("127.0.0.1", 0))
        if listens:
            decoy.listen()
        address = f"127.0.0.1:{decoy.getsockname()[1]}"
        done = cli(scene.home, *job, "--kafka", address, "--topic", "any", status=3)
    assert f"cannot reach Kafka at {address}" in done.stderr


def test_a_follower_outlasts_a_broker_that_is_killed(scene, broker, kafka, raw, monkeypatch):
    monkeypatch.setenv("SPECLEDGER_KAFKA_TIMEOUT_MS", "2000")
    with following(scene.home, kafka) as relay:
        while "Following" not in (line := relay.stderr.readline()):
            assert line
        broker.kill()
        try:
            scene.given(hold("while-down"))
            assert "Trying again" in relay.stderr.readline()
        finally:
            broker.start()
        scene.given(hold("after"))
        raw.wait_for(len(stored_bytes(scene.home)))

    assert raw.values() == stored_bytes(scene.home)


def test_the_example_consumer_gives_whole_commands_once_and_stops_at_a_gap(scene, raw):
    scene.given(hold("g"))
    whole = len(stored_bytes(scene.home))
    scene.given(discard("g"), plan(run="later"), plan(run="last"))
    events = stored_bytes(scene.home)
    raw.create()
    # Some twice, then only the first event of the discard, then a gap.
    raw.put([*events[:6], *events[3 : whole + 1], events[-1]])

    example = [sys.executable, ROOT / "examples/consume.py", raw.servers, raw.name]
    done = subprocess.run(example, capture_output=True, text=True, timeout=120)

    decoded = [catalog.decode_as_written(data, n) for n, data in enumerate(events[:whole], 1)]
    expected = [{"type": name, **event} for name, event in decoded]
    assert done.stdout.splitlines() == [json.dumps(e, default=bytes.hex) for e in expected]
    assert f"the chain breaks after event {whole + 1}" in done.stderr
