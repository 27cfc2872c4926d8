"""The drill: two servers, PostgreSQL and three brokers, each kind killed and frozen in turn."""

import itertools
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from subprocess import Popen

import httpx
import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType

from broker import Cluster, missing_tool
from machine import lacking, primary_and_standby
from scenario import cli, cli_json, confirm, hold, plan, policy
from serving import Server, token_for

CLIENTS = 6
IMPATIENT = "lock_timeout_ms = 2000"
PATIENCE_SECONDS = 180
# What the manual promises, for a URL with two hosts.
ANSWER_SECONDS_MAX = 70


@pytest.fixture
def cluster(tmp_path):
    if reason := missing_tool():
        lacking(reason)
    running = Cluster(tmp_path / "kafka")
    try:
        running.start()
        yield running
    finally:
        running.kill()


@pytest.fixture
def databases():
    """Not the shared one, since they get killed."""
    with primary_and_standby() as pair:
        yield pair


def wait_until(is_so, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_so():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


class Load:
    """Clients that issue and release holds, and send an id again until a server answers it."""

    def __init__(self, servers, token):
        self.acknowledged, self.retries = [], 0
        self._clients = [server.client(token) for server in servers]
        self._stop = threading.Event()
        # The number of a server that is frozen, and so owes no answer.
        self.frozen = None

    def __enter__(self):
        self._pool = ThreadPoolExecutor(CLIENTS)
        self._running = [self._pool.submit(self._work, n) for n in range(CLIENTS)]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        self._check()

    def go_on(self):
        goal = len(self.acknowledged) + 150
        wait_until(lambda: self._check() or len(self.acknowledged) >= goal, "more commands")

    def until_refused(self):
        goal = self.retries + CLIENTS
        wait_until(lambda: self._check() or self.retries >= goal, "the clients to be refused")

    def _check(self):
        for client in self._running:
            if client.done():
                client.result()

    def _work(self, number):
        for turn in itertools.count():
            id = f"hold-{number}-{turn}"
            for command in (plan(f"plan-{id}", run=id), hold(id, run=id), confirm(id, f"end-{id}")):
                self._send(command, number + turn)
            if self._stop.wait(0.02):
                return

    def _send(self, command, first):
        deadline = time.monotonic() + PATIENCE_SECONDS
        for attempt in itertools.count(first):
            number = attempt % len(self._clients)
            seconds = 0.5 if number == self.frozen else ANSWER_SECONDS_MAX
            try:
                answer = self._clients[number].post("/v1/commands", json=command, timeout=seconds)
            except httpx.TransportError as error:
                is_late = isinstance(error, httpx.TimeoutException)
                assert not is_late or seconds < ANSWER_SECONDS_MAX, f"server {number} hung"
            else:
                if answer.status_code != 503:
                    assert answer.status_code == 200, answer.text
                    self.acknowledged.append(command["id"])
                    return
            assert time.monotonic() < deadline, f"nobody answers {command['id']}"
            self.retries += 1
            time.sleep(0.05)


def home_with(folder, store, cluster, topic):
    folder.mkdir()
    kafka = f'servers = "{cluster.address}"\ntopic = "{topic}"'
    (folder / "specledger.toml").write_text(f'store = "{store}"\n{IMPATIENT}\n[kafka]\n{kafka}\n')
    return folder


def describe(cluster, topic):
    """The topic's one partition, and its settings."""
    with closing(KafkaAdminClient(bootstrap_servers=cluster.address.split(","))) as admin:
        [partition] = admin.describe_topics([topic])[0]["partitions"]
        resource = ConfigResource(ConfigResourceType.TOPIC, topic)
        return partition, admin.describe_configs([resource], config_filter="all")["topic"][topic]


def replicas_and_minimum(cluster, topic):
    partition, config = describe(cluster, topic)
    return len(partition["replica_nodes"]), int(config["min.insync.replicas"]["value"])


def wait_for_relay(client):
    """Until this server knows the topic to hold all that the store holds now."""

    def stored_and_relayed():
        lines = client.get("/metrics").raise_for_status().text.splitlines()
        values = dict(line.rsplit(" ", 1) for line in lines)
        stored = float(values["specledger_events"])
        return stored, stored - float(values["specledger_relay_lag_events"])

    goal, _ = stored_and_relayed()
    wait_until(lambda: stored_and_relayed()[1] >= goal, "the relay")


@contextmanager
def frozen(send_signal):
    send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        send_signal(signal.SIGCONT)


def is_ready(client):
    return client.get("/readyz").status_code == 200


@pytest.mark.server
def test_nothing_acknowledged_is_lost_or_doubled(cluster, databases, topic, tmp_path):
    primary, database, store = databases
    first, second = (home_with(tmp_path / name, store, cluster, topic) for name in "ab")
    kafka = ["--kafka", cluster.address, "--topic", topic]
    cli(first, "init")
    token = token_for(first, "admin")

    with ExitStack() as running:
        servers = [running.enter_context(Server(home, start=Popen)) for home in (first, second)]
        admin = servers[1].client(token)
        admin.post("/v1/commands", json=policy()).raise_for_status()
        with Load(servers, token) as load:
            load.go_on()
            wait_for_relay(admin)
            assert replicas_and_minimum(cluster, topic) == (3, 2)

            servers[0].process.kill()
            servers[0].process.wait()
            load.go_on()
            assert load.retries
            port = httpx.URL(servers[0].url).port
            servers[0] = running.enter_context(Server(first, port=port, start=Popen))
            load.go_on()

            # It may well have the writer's lock or the relay's.
            load.frozen = 0
            load.go_on()
            with frozen(servers[0].process.send_signal):
                load.go_on()
                wait_for_relay(admin)
            load.frozen = None

            for part in (primary, database):
                with frozen(part.signal_all):
                    wait_until(lambda: not is_ready(admin), "the server to say so")
                    load.until_refused()
                load.go_on()
            wait_until(lambda: is_ready(admin), "the server to recover")

            primary.kill()
            load.until_refused()
            database.run("SELECT pg_promote()")
            load.go_on()
            database.kill()
            load.until_refused()
            database.start()
            load.go_on()

            leader = cluster.brokers[describe(cluster, topic)[0]["leader_id"]]
            with frozen(leader.process.send_signal):
                load.go_on()
                wait_for_relay(admin)
            wait_until(lambda: len(describe(cluster, topic)[0]["isr_nodes"]) == 3, "its return")
            cluster.brokers[describe(cluster, topic)[0]["leader_id"]].kill()
            load.go_on()
        # The broker stays dead, so all that follows rests on the other two.
        wait_for_relay(admin)

    rows = cli_json(second, "query", "SELECT command FROM events WHERE ends_command")
    recorded = Counter(row["command"] for row in rows)
    assert [id for id in load.acknowledged if recorded[id] != 1] == []
    verdict = cli_json(first, "verify", *kafka)
    position = verdict["position"]
    assert verdict["relayed"] == position
    before = cli_json(first, "audit", "--as-of", position)
    holds = sum(id.startswith("hold-") for id in load.acknowledged)
    assert f"{holds:,} issued = 0 promoted + {holds:,} released" in cli(first, "audit").stdout

    database.run("DROP TABLE stored_events")
    restored = home_with(tmp_path / "restored", database.new_database(), cluster, topic)
    assert cli_json(restored, "restore", *kafka)["position"] == position
    assert cli_json(restored, "audit", "--as-of", position) == before

    # The restored ledger carries on in the old topic, and a new one is no weaker for a dead broker.
    assert cli_json(restored, "relay", "--once")["published"] > 0
    cli(restored, "relay", "--topic", "another", "--once")
    assert replicas_and_minimum(cluster, "another") == (3, 2)
