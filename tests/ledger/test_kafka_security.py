"""TLS, logins, ACLs and a policy for topics, on a real broker that insists on them."""

import signal
import socket
import time
from contextlib import closing
from functools import partial

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from broker import SecureBroker, missing_tool
from certificates import self_signed
from kafka_services import TokenIssuer, unsigned_token
from ledger.errors import BadInput, Unavailable, UnsafeTopic
from ledger.home import Home
from ledger.kafka.address import TopicAddress
from ledger.kafka.relay import Relay
from ledger.settings import KafkaSettings
from machine import lacking
from scenario import cli, cli_json, hold, stored_bytes
from topics import FOREVER, Topic, eventually, patiently, publish, read

USER, PASSWORD, WRONG_PASSWORD = "books", "open-sesame", "open-barley"

each_client = pytest.mark.parametrize("job", [["audit"], ["relay", "--once"]], ids=lambda j: j[0])


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("certificate"))


@pytest.fixture(scope="module")
def secure_broker(tmp_path_factory, certificate):
    if reason := missing_tool():
        lacking(reason)
    running = SecureBroker(tmp_path_factory.mktemp("secure-kafka"), *certificate, USER, PASSWORD)
    running.start()
    yield running
    running.kill()


@pytest.fixture
def secured(secure_broker, certificate, topic, monkeypatch):
    """The right settings, and the command line's options."""
    # Longer than `cli` waits, so an error that came only with the timeout would fail its test.
    monkeypatch.setenv("SPECLEDGER_KAFKA_TIMEOUT_MS", "600000")
    monkeypatch.setenv("SPECLEDGER_KAFKA_USERNAME", USER)
    monkeypatch.setenv("SPECLEDGER_KAFKA_PASSWORD", PASSWORD)
    monkeypatch.setenv("SPECLEDGER_KAFKA_CA_FILE", str(certificate[0]))
    return ["--kafka", secure_broker.address, "--topic", topic]


def complaint(home, *arguments, status=3):
    done = cli(home, *arguments, status=status)
    assert not any(secret in done.stdout + done.stderr for secret in (PASSWORD, WRONG_PASSWORD))
    return done.stderr


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_the_relay_and_the_audit_log_in_over_tls(scene, secured, tmp_path, monkeypatch, mechanism):
    monkeypatch.setenv("SPECLEDGER_KAFKA_MECHANISM", mechanism)
    # The large event takes many TLS records.
    scene.given(hold("h"), {"op": "set_versions", "id": "v", "versions": {"a": "x" * 260_000}})

    relayed = cli_json(scene.home, "relay", *secured, "--once")

    assert relayed["published"] == len(stored_bytes(scene.home))
    assert cli_json(tmp_path / "reader", "audit", *secured) == cli_json(scene.home, "audit")
    kept = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(PASSWORD.encode() in content for content in kept)


@each_client
def test_a_wrong_password_is_named_at_once(scene, secured, monkeypatch, job):
    monkeypatch.setenv("SPECLEDGER_KAFKA_PASSWORD", WRONG_PASSWORD)
    assert f"refused the SCRAM-SHA-512 login of {USER}" in complaint(scene.home, *job, *secured)


@pytest.fixture
def address_with(secure_broker, certificate, topic):
    def address(**changes):
        settings = {"servers": secure_broker.address, "topic": topic, "timeout_ms": 60_000}
        settings |= {"username": USER, "password": PASSWORD, "ca_file": str(certificate[0])}
        return TopicAddress.of(KafkaSettings(**settings | changes))

    return address


@pytest.fixture
def owned(secure_broker, certificate):
    """A view of a topic for the user who may do anything."""
    return lambda name: Topic(
        secure_broker,
        name,
        security_protocol="SASL_SSL",
        ssl_cafile=str(certificate[0]),
        sasl_mechanism="PLAIN",
        sasl_plain_username=USER,
        sasl_plain_password=PASSWORD,
    )


def test_plain_logs_in_and_names_a_wrong_password(scene, address_with, caplog):
    with caplog.at_level("DEBUG"):
        publish(scene.home, address_with(mechanism="PLAIN"))
    assert "ProduceRequest" in caplog.text
    assert PASSWORD not in caplog.text
    assert read(address_with(mechanism="PLAIN")) == stored_bytes(scene.home)
    with pytest.raises(Unavailable, match=f"refused the PLAIN login of {USER}"):
        read(address_with(mechanism="PLAIN", password=WRONG_PASSWORD))


def test_a_mechanism_that_the_broker_lacks_is_named(address_with):
    address = address_with()
    address.security.login.mechanism = "GSSAPI"
    with pytest.raises(Unavailable, match=r"check kafka\.mechanism, since it offers .*PLAIN"):
        read(address)


def test_oauth_gets_a_token_and_outlasts_the_brokers_sessions(scene, address_with, certificate):
    secret = f"{PASSWORD}: +%"
    with TokenIssuer(USER, secret, certificate) as issuer:
        oauth = {"token_url": issuer.url, "token_ca_file": str(certificate[0]), "scope": "kafka"}
        address = address_with(**oauth, password=secret, extensions={"logicalCluster": "lkc-1"})
        with closing(Relay(Home(scene.home), address)) as relay:
            relay.publish()
            time.sleep(1.1)  # The broker hangs up at the next request.
            scene.given(hold("h"))
            relay.publish()
        assert read(address) == stored_bytes(scene.home)
        assert issuer.requests == [{"grant_type": "client_credentials", "scope": "kafka"}]

        with pytest.raises(Unavailable, match="answered 401: check") as caught:
            read(address_with(**oauth, password=WRONG_PASSWORD))
        assert WRONG_PASSWORD not in str(caught.value)


def test_a_token_file_is_read_for_each_login(scene, address_with, tmp_path):
    file = tmp_path / "token"
    address = address_with(token_file=str(file), username=None, password=None)
    with pytest.raises(Unavailable, match=r"cannot read kafka\.token_file"):
        publish(scene.home, address)
    file.write_text(expired := unsigned_token(USER, seconds=-60))
    with pytest.raises(Unavailable, match="refused the OAUTHBEARER login") as caught:
        publish(scene.home, address)
    assert expired not in str(caught.value)
    file.write_text(unsigned_token(USER) + "\n")
    assert publish(scene.home, address) == len(stored_bytes(scene.home))


def test_each_missing_acl_is_named_and_those_named_are_enough(scene, address_with, owned, topic):
    def outcome(job):
        try:
            job()
        except Unavailable as error:
            return str(error)
        return None

    def grant_what_is_named(job, permissions):
        for permission in permissions:
            denial = outcome(job)
            assert f"denied guest: it needs an ACL that allows {permission} on topic" in denial
            operation = ACLOperation[permission.replace("Configs", "_Configs").upper()]
            resource = ResourcePattern(ResourceType.TOPIC, topic)
            with raw.admin() as admin:
                allow = ACLPermissionType.ALLOW
                admin.create_acls([ACL("User:guest", "*", operation, allow, resource)])
            eventually(lambda denial=denial: outcome(job) != denial)
        assert outcome(job) is None

    raw, guest = owned(topic), address_with(mechanism="PLAIN", username="guest")
    with pytest.raises(Unavailable, match="allows Describe on topic"):
        read(guest)
    relay = partial(publish, scene.home, guest)
    grant_what_is_named(relay, ["Describe", "Create", "DescribeConfigs", "Write", "Read"])
    raw.delete()
    raw.create({})
    grant_what_is_named(relay, ["AlterConfigs"])
    assert read(guest) == stored_bytes(scene.home)


@pytest.mark.parametrize("rule", ["managed", "strict"])
def test_a_topic_is_made_with_what_a_policy_allows(scene, address_with, owned, topic, rule):
    raw = owned(f"{rule}-{topic}")
    publish(scene.home, address_with(topic=raw.name))
    assert raw.values() == stored_bytes(scene.home)
    assert FOREVER.items() <= raw.settings().items()


def test_a_policy_that_forbids_keeping_history_is_quoted(scene, address_with, owned, topic):
    raw = owned(f"closed-{topic}")
    with pytest.raises(UnsafeTopic, match="Ask the platform team"):
        publish(scene.home, address_with(topic=raw.name))
    with raw.admin() as admin:
        assert raw.name not in admin.list_topics()


def test_a_login_without_tls_is_not_blamed_on_the_password(address_with):
    with pytest.raises(Unavailable, match="cannot reach Kafka") as caught:
        read(address_with(tls=False, timeout_ms=500))
    assert "password" not in str(caught.value)


def test_a_frozen_broker_ends_each_wait_over_tls(scene, secure_broker, address_with):
    with closing(patiently(Relay, Home(scene.home), address_with(timeout_ms=1000))) as relay:
        secure_broker.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(Unavailable, match="no answer in 1 s"):
                relay.publish()  # On a connection that is open.
            with pytest.raises(Unavailable, match=r"no answer in 0\.5 s"):
                read(address_with(timeout_ms=500))  # In the handshake.
        finally:
            secure_broker.process.send_signal(signal.SIGCONT)


def test_a_server_that_is_silent_does_not_hide_one_that_is_up(scene, secure_broker, address_with):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        servers = f"127.0.0.1:{silent.getsockname()[1]},{secure_broker.address}"
        patiently(publish, scene.home, address_with(servers=servers, timeout_ms=3000))
    assert read(address_with()) == stored_bytes(scene.home)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"mechanism": "PLAIN", "tls": False}, "kafka.tls must be on"),
        ({"token_file": "token", "tls": False}, "kafka.tls must be on"),
        ({"mechanism": "OAUTHBEARER"}, "either kafka.token_url or kafka.token_file"),
        ({"mechanism": "PLAIN", "token_file": "token"}, "are for OAUTHBEARER"),
        ({"token_url": "http://login.example/token"}, "must start with https://"),
    ],
)
def test_a_secret_is_never_sent_in_the_clear_or_to_no_purpose(settings, words):
    with pytest.raises(BadInput, match=words):
        TopicAddress.of(
            KafkaSettings("127.0.0.1:9092", "books", username=USER, password=PASSWORD, **settings)
        )


@each_client
def test_an_untrusted_certificate_is_named_at_once(scene, secured, tmp_path, monkeypatch, job):
    monkeypatch.setenv("SPECLEDGER_KAFKA_CA_FILE", str(self_signed(tmp_path, "other")[0]))
    assert "is not trusted (self" in complaint(scene.home, *job, *secured)


def test_a_certificate_for_another_name_is_not_trusted(scene, secured, secure_broker):
    secured[1] = f"localhost:{secure_broker.port}"
    assert "is not trusted (Hostname mismatch" in complaint(scene.home, "audit", *secured)


def test_a_server_that_is_down_does_not_hide_one_that_is_up(scene, secured, refusing_address):
    secured[1] = f"{refusing_address},{secured[1]}"
    assert cli_json(scene.home, "relay", *secured, "--once")["published"] > 0


def test_a_handshake_that_is_never_answered_times_out(scene, secured, monkeypatch):
    monkeypatch.setenv("SPECLEDGER_KAFKA_TIMEOUT_MS", "500")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        secured[1] = f"127.0.0.1:{silent.getsockname()[1]}"
        assert "cannot reach Kafka" in complaint(scene.home, "audit", *secured)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("USERNAME", "", "a username and a password"),
        ("CA_FILE", "missing.pem", "cannot load"),
        ("KEY_FILE", "client.key", "needs kafka.cert_file"),
    ],
)
def test_settings_that_cannot_work_are_status_2(scene, secured, monkeypatch, name, value, words):
    monkeypatch.setenv(f"SPECLEDGER_KAFKA_{name}", value)
    assert words in complaint(scene.home, "audit", *secured, status=2)


def test_an_address_does_not_show_its_password():
    settings = KafkaSettings("127.0.0.1:9092", "books", username=USER, password=PASSWORD)
    assert PASSWORD not in repr(TopicAddress.of(settings))
