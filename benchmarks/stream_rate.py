"""Rebuilding the projections, relaying and reading a topic, each beside a bare loop."""

import json
import sqlite3
import tempfile
import uuid
from collections import defaultdict
from contextlib import closing
from functools import partial
from io import BytesIO
from pathlib import Path

import duckdb
import fastavro
from harness import SPECLEDGER, in_process, measure, medians, timed
from histories import build
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from broker import Broker
from ledger.home import Home
from ledger.kafka.address import TopicAddress
from ledger.kafka.client import Client
from ledger.kafka.relay import Relay
from ledger.kafka.topic import TopicLog
from ledger.kafka.topic_setup import prepare_topic
from ledger.log import catalog
from ledger.log.source import START
from ledger.stores.stored_log import StoredLog
from projections.books import open_books
from projections.cache.catching_up import project
from projections.cache.projector import no_progress

HOLDS = 50_000
ROWS_PER_INSERT = 50_000


def stored(home: Path):
    with closing(sqlite3.connect(home / "ledger.sqlite")) as database:
        yield from database.execute("SELECT topic, state FROM stored_events ORDER BY rowid")


def rebuild(home: Path, events: int) -> float:
    source = StoredLog(Home(home)), Home(home)
    seconds = timed(lambda: project(*source, "rebuild", no_progress))
    with open_books(*source) as books:
        assert books.execute("SELECT count(*) FROM events").fetchall() == [(events,)]
    return seconds


def rebuild_by_rows(home: Path, events: int) -> float:
    """fastavro reads each row, and DuckDB takes them as Arrow, which is far quicker than INSERT."""

    def load(database: duckdb.DuckDBPyConnection) -> None:
        import polars

        schemas = {n: fastavro.parse_schema(catalog.schema(n).definition) for n in catalog.names()}
        rows = defaultdict(list)

        def insert(name: str) -> None:
            frame = polars.DataFrame(rows.pop(name))
            frame = frame.cast({polars.Null: polars.String})
            relation = database.from_arrow(frame.__arrow_c_stream__())
            (relation.insert_into if name in made else relation.create)(name.partition(".")[0])
            made.add(name)

        for name, data in stored(home):
            rows[name].append(fastavro.schemaless_reader(BytesIO(data[10:]), schemas[name]))
            if len(rows[name]) == ROWS_PER_INSERT:
                insert(name)
        for name in list(rows):
            insert(name)

    made: set[str] = set()
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(f"{folder}/peer.db") as database:
        seconds = timed(partial(load, database))
        assert sum(len(database.table(name.partition(".")[0])) for name in made) == events
    return seconds


def new_topic(broker: Broker) -> TopicAddress:
    address = TopicAddress(broker.address, uuid.uuid4().hex, 10_000)
    with closing(Client(address)) as client, tempfile.TemporaryDirectory() as notes:
        prepare_topic(client, Path(notes))
    return address


def relay(home: Path, address: TopicAddress, events: int) -> float:
    with closing(Relay(Home(home), address)) as running, closing(TopicLog(address)) as topic:
        seconds = timed(running.publish)
        assert topic.end() == events
    return seconds


def bare_produce(home: Path, address: TopicAddress) -> float:
    records = [data for _, data in stored(home)]
    options = {"acks": "all", "enable_idempotence": True, "batch_size": 2**19, "linger_ms": 20}
    producer = KafkaProducer(bootstrap_servers=address.servers, **options)

    def send() -> None:
        for data in records:
            producer.send(address.topic, data, partition=0)
        producer.flush()

    with closing(producer), closing(TopicLog(address)) as topic:
        seconds = timed(send)
        assert topic.end() == len(records)
    return seconds


def read(address: TopicAddress, events: int) -> float:
    def count() -> None:
        assert sum(map(len, topic.read(START))) == events

    with closing(TopicLog(address)) as topic:
        return timed(count)


def bare_consume(address: TopicAddress, events: int) -> float:
    options = {"auto_offset_reset": "earliest", "max_partition_fetch_bytes": 4 * 2**20}
    partition = TopicPartition(address.topic, 0)

    def count() -> None:
        seen = 0
        while seen < events:
            seen += len([r.value for r in consumer.poll(200, 20_000).get(partition, ())])

    with closing(KafkaConsumer(bootstrap_servers=address.servers, **options)) as consumer:
        consumer.assign([partition])
        return timed(count)


def main(home: Path, broker: Broker) -> None:
    build(home, HOLDS)
    events = json.loads(measure(SPECLEDGER, "--home", str(home), "audit", "--json")[2])["position"]
    filled = in_process(lambda: new_topic(broker))[0]
    in_process(partial(relay, home, filled, events))
    pairs = {
        "rebuild": (partial(rebuild, home, events), partial(rebuild_by_rows, home, events)),
        "relay": (
            lambda: relay(home, new_topic(broker), events),
            lambda: bare_produce(home, new_topic(broker)),
        ),
        "read the topic": (partial(read, filled, events), partial(bare_consume, filled, events)),
    }
    print(f"{events:,} events")
    for name, (ours, bare) in pairs.items():
        own, other = (events / s for s in medians({"ours": ours, "bare": bare}).values())
        print(f"{name:15}{own:9,.0f} a second, against {other:9,.0f}: {own / other:.2f}x")
    measure(
        SPECLEDGER,
        "--home",
        str(home),
        "verify",
        "--kafka",
        broker.address,
        "--topic",
        filled.topic,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        running = Broker(Path(scratch, "kafka"))
        running.start()
        try:
            main(Path(scratch, "home"), running)
        finally:
            running.kill()
