"""TLS and SCRAM, on a real broker that allows nothing else."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker import SecureBroker, missing_tool
from certificates import self_signed
from ledger.errors import Unavailable
from ledger.kafka.address import TopicAddress
from ledger.settings import KafkaSettings
from machine import lacking
from scenario import cli, cli_json, hold, stored_bytes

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


def address_of(broker, certificate, **changes):
    settings = {"username": USER, "password": PASSWORD, "ca_file": str(certificate[0])} | changes
    return TopicAddress.of(KafkaSettings(broker.address, "books", **settings))


def test_a_mechanism_that_the_broker_lacks_is_named(secure_broker, certificate):
    address = address_of(secure_broker, certificate)
    address = address._replace(security={**address.security, "sasl_mechanism": "PLAIN"})
    with pytest.raises(Unavailable, match=f"refused the PLAIN login of {USER}"):
        address.check_access()


def test_a_refused_login_leaves_no_thread_behind(secure_broker, certificate):
    before = set(threading.enumerate())
    with pytest.raises(Unavailable, match="refused"):
        address_of(secure_broker, certificate, password=WRONG_PASSWORD).check_access()
    assert set(threading.enumerate()) <= before


def test_a_login_without_tls_is_not_blamed_on_the_password(secure_broker, certificate):
    address_of(secure_broker, certificate, tls=False).check_access()


@pytest.mark.parametrize("tls", [True, False])
def test_a_frozen_broker_times_out(secure_broker, certificate, tls):
    secure_broker.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(Unavailable, match=r"no answer in 0\.5 s"):
            address_of(secure_broker, certificate, tls=tls, timeout_ms=500).check_access()
    finally:
        secure_broker.process.send_signal(signal.SIGCONT)


def test_a_slow_login_is_not_a_refused_one(secure_broker, certificate):
    address = address_of(secure_broker, certificate, timeout_ms=60_000)
    with ThreadPoolExecutor() as pool:
        secure_broker.process.send_signal(signal.SIGSTOP)
        try:
            login = pool.submit(address._accepts_login, secure_broker.address)
            with pytest.raises(TimeoutError):
                login.result(2)
        finally:
            secure_broker.process.send_signal(signal.SIGCONT)
        assert login.result()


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
