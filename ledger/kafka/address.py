"""Where a ledger's topic is, and how a client connects and logs in to it."""

import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, Self

from kafka.errors import (
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    SaslAuthenticationFailedError,
    UnsupportedSaslMechanismError,
)
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from ledger.errors import BadInput, Unavailable
from ledger.settings import KafkaSettings

_SERVER = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):(\d{1,5})", re.ASCII)
_TOPIC_NAME = re.compile(r"(?!\.\.?$)[\w.-]{1,249}", re.ASCII)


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
                self._connect(server)
                return
            except (KafkaError, OSError) as error:
                refusal = self._refusal(server, error) or refusal
        if refusal is not None:
            raise Unavailable(refusal)

    def _connect(self, server: str) -> None:
        config = {**self.client_config(), "bootstrap_servers": server}
        with (
            closing(NetworkSelector()) as network,
            closing(KafkaConnectionManager(network, **config)) as manager,
        ):

            async def connect() -> None:
                node = manager.cluster.bootstrap_brokers()[0].node_id
                link = manager.get_connection(node, self.timeout_ms, refresh_metadata_on_err=False)
                try:
                    await manager.wait_for(link.init_future, self.timeout_ms)
                except KafkaConnectionError as error:
                    # A broker hangs up on a bad login, and over TLS the client drops its reason.
                    if link.broker_version_data is not None and "sasl_mechanism" in config:
                        raise SaslAuthenticationFailedError from error
                    raise

            network.run(connect)

    def _refusal(self, server: str, error: BaseException | None) -> str | None:
        """None if the server is only down, which the clients can wait out."""
        if isinstance(error, KafkaTimeoutError):  # They would wait for a handshake for ever.
            return f"cannot reach Kafka at {server}: {error}"
        while error is not None:
            if isinstance(error, SaslAuthenticationFailedError | UnsupportedSaslMechanismError):
                return (
                    f"Kafka at {server} refused the {self.security['sasl_mechanism']} login of "
                    f"{self.security['sasl_plain_username']}: "
                    "check kafka.username, kafka.password and kafka.mechanism"
                )
            if isinstance(error, ssl.SSLCertVerificationError):
                return (
                    f"the certificate of Kafka at {server} is not trusted "
                    f"({error.verify_message}): check kafka.ca_file and the server's name"
                )
            error = error.__context__
        return None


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
