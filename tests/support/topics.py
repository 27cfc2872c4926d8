"""Helpers for the tests of Kafka."""

import time
from contextlib import closing, suppress

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

from ledger.errors import Unavailable
from ledger.home import Home
from ledger.kafka.relay import Relay
from ledger.kafka.topic import TopicLog
from ledger.log.source import START

FOREVER = {"retention.ms": "-1", "retention.bytes": "-1"}


class Topic:
    """The test's own view of a topic, through clients that are not ours."""

    def __init__(self, broker, name, **security):
        self.servers, self.name = broker.address, name
        self.partition = TopicPartition(name, 0)
        self._client = {"bootstrap_servers": self.servers, **security}

    def admin(self):
        return closing(KafkaAdminClient(**self._client))

    def create(self, configs=FOREVER, partitions=1):
        layout = {"num_partitions": partitions, "replication_factor": 1, "configs": configs}
        with self.admin() as admin:
            admin.create_topics({self.name: layout})
            admin.wait_for_topics([self.name], timeout_ms=90_000)

    def delete(self):
        with self.admin() as admin:
            admin.delete_topics([self.name])
            eventually(lambda: self.name not in admin.list_topics())

    def settings(self):
        with self.admin() as admin:
            resource = ConfigResource(ConfigResourceType.TOPIC, self.name)
            config = admin.describe_configs([resource], config_filter="all")["topic"][self.name]
        return {name: entry["value"] for name, entry in config.items()}

    def put(self, values):
        with closing(KafkaProducer(**self._client)) as producer:
            for future in [producer.send(self.name, value) for value in values]:
                future.get(30)

    def length(self):
        with closing(KafkaConsumer(**self._client)) as consumer:
            return consumer.end_offsets([self.partition])[self.partition]

    def values(self):
        length, values = self.length(), []
        with closing(KafkaConsumer(**self._client)) as consumer:
            consumer.assign([self.partition])
            consumer.seek(self.partition, 0)
            while len(values) < length:
                values += [record.value for record in consumer.poll(1000).get(self.partition, [])]
        return values

    def wait_for(self, length):
        eventually(lambda: self.length() >= length)


def publish(home, address):
    with closing(Relay(Home(home), address)) as relay:
        return relay.publish()


def read(address):
    with closing(TopicLog(address)) as log:
        return [data for page in log.read(START) for _, data in page]


def eventually(is_so):
    deadline = time.monotonic() + 90
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def patiently(job, *arguments):
    """For a step that must work although its timeout is short and the machine may be slow."""
    for _ in range(30):
        with suppress(Unavailable):
            return job(*arguments)
    return job(*arguments)
