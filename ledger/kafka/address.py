"""Where a ledger's topic is, and how a client connects and logs in to it."""

import re
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, Self

from kafka import KafkaConsumer
from kafka.errors import KafkaError

from ledger.errors import BadInput, Unavailable
from ledger.settings import KafkaSettings

_SERVER = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):(\d{1,5})", re.ASCII)
_TOPIC_NAME = re.compile(r"(?!\.\.?$)[\w.-]{1,249}", re.ASCII)
_POLL_SECONDS = 0.05
# A client also hangs up after a good login, just before it reports success.
_HANG_UP_SECONDS = 1


class TopicAddress(NamedTuple):
    servers: str
    topic: str
    timeout_ms: int
    security: Mapping[str, Any] = {}

    @classmethod
    def of(cls, settings: KafkaSettings) -> Self:
        if settings.servers is None or settings.topic is None:
            raise BadInput("give both --kafka HOST:PORT and --topic NAME, or set them in [kafka]")
        servers = [server.strip() for server in settings.servers.split(",")]
        for server in servers:
            if not (parts := _SERVER.fullmatch(server)) or not 0 < int(parts[2]) < 2**16:
                raise BadInput(f"a Kafka server is HOST:PORT, not {server!r}")
        if not _TOPIC_NAME.fullmatch(settings.topic):
            raise BadInput(f"a topic's name is letters, digits and . _ -, not {settings.topic!r}")
        return cls(",".join(servers), settings.topic, settings.timeout_ms, _security(settings))

    def __repr__(self) -> str:
        # Not the default, which would show the password.
        return f"TopicAddress({self.servers!r}, {self.topic!r})"

    def client_config(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": self.servers.split(","),
            "client_id": "specledger",
            "bootstrap_timeout_ms": self.timeout_ms,
            "request_timeout_ms": self.timeout_ms,
            # The consumer insists that this be the longer.
            "connections_max_idle_ms": self.timeout_ms + 540_000,
            "reconnect_backoff_max_ms": 1_000,
            **self.security,
        }

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except (KafkaError, OSError) as error:
            raise Unavailable(f"cannot reach Kafka at {self.servers}: {error}") from error

    def check_access(self) -> None:
        """The clients retry a refused handshake or login until their timeout, and never say why."""
        if self.security.get("security_protocol", "PLAINTEXT") == "PLAINTEXT":
            return
        refusal = None
        for server in self.servers.split(","):
            try:
                self._shake_hands(server)
                if "sasl_mechanism" not in self.security or self._accepts_login(server):
                    return
                refusal = (
                    f"Kafka at {server} refused the {self.security['sasl_mechanism']} login of "
                    f"{self.security['sasl_plain_username']}: "
                    "check kafka.username, kafka.password and kafka.mechanism"
                )
            except ssl.SSLCertVerificationError as error:
                refusal = (
                    f"the certificate of Kafka at {server} is not trusted "
                    f"({error.verify_message}): check kafka.ca_file and the server's name"
                )
            except TimeoutError:  # The clients would wait for a handshake for ever.
                silence = f"no answer in {self.timeout_ms / 1000:g} s"
                refusal = refusal or f"cannot reach Kafka at {server}: {silence}"
            except KafkaError, OSError:
                continue  # It is only down, which the clients can wait out.
        if refusal is not None:
            raise Unavailable(refusal)

    def _shake_hands(self, server: str) -> None:
        host, _, port = server.rpartition(":")
        host = host.strip("[]")
        with socket.create_connection((host, int(port)), self.timeout_ms / 1000) as link:
            if context := self.security.get("ssl_context"):
                context.wrap_socket(link, server_hostname=host.rstrip(".")).close()

    def _accepts_login(self, server: str) -> bool:
        """A broker refuses a login by answering and then hanging up, which only metrics show."""
        deadline = time.monotonic() + self.timeout_ms / 1000
        patience_ms = self.timeout_ms + 60_000
        config = self.client_config() | {
            "bootstrap_servers": server,
            # Given a version, the constructor does not connect. If it failed to, it would leak.
            "api_version": (2, 8),
            "fetch_max_wait_ms": 0,  # It must be below any timeout.
            # One attempt, since a directory may lock an account after a few.
            "reconnect_backoff_ms": patience_ms,
            "reconnect_backoff_max_ms": patience_ms,
        }
        # Closing the client is what ends the thread's wait.
        with ThreadPoolExecutor(1) as thread, closing(KafkaConsumer(**config)) as client:
            # Our deadline comes first, so that a slow login is not taken for a refused one.
            login = thread.submit(client.bootstrap, patience_ms)
            while not wait([login], _POLL_SECONDS).done:
                if time.monotonic() > deadline:
                    raise TimeoutError
                if _has_measured(client, "connection-close-rate"):
                    if wait([login], _HANG_UP_SECONDS).done:
                        break
                    # Unlike response-rate, this counts only answers in Kafka's protocol.
                    if _has_measured(client, "request-latency-avg"):
                        return False
                    raise ConnectionError
            login.result()
        return True


def _has_measured(client: KafkaConsumer, metric: str) -> bool:
    return any(group.get(metric) for group in client.metrics().values())


def _security(settings: KafkaSettings) -> dict[str, Any]:
    has_login = settings.username is not None
    if has_login != (settings.password is not None):
        raise BadInput("Kafka needs a username and a password, as in SPECLEDGER_KAFKA_PASSWORD")
    is_implied = has_login or bool(settings.ca_file or settings.cert_file)
    has_tls = is_implied if settings.tls is None else settings.tls
    config: dict[str, Any] = {
        "security_protocol": ("SASL_" if has_login else "") + ("SSL" if has_tls else "PLAINTEXT")
    }
    if settings.key_file is not None and settings.cert_file is None:
        raise BadInput("kafka.key_file needs kafka.cert_file")
    if has_login:
        config["sasl_mechanism"] = settings.mechanism
        config["sasl_plain_username"] = settings.username
        config["sasl_plain_password"] = settings.password
    if has_tls:
        try:
            context = config["ssl_context"] = ssl.create_default_context(cafile=settings.ca_file)
            if settings.cert_file is not None:
                context.load_cert_chain(settings.cert_file, settings.key_file, password="")
        except OSError as error:
            raise BadInput(f"cannot load Kafka's ca_file, cert_file or key_file: {error}") from None
    return config
