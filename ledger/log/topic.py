"""Reading the log from a Kafka topic, with no store at hand."""

import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, Self

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import (
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    SaslAuthenticationFailedError,
    UnsupportedSaslMechanismError,
)
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from ledger.errors import BadInput, BrokenLog, Unavailable, UnsafeTopic
from ledger.log.chain import event_hash, header_of
from ledger.log.source import Bookmark, Page, checked
from ledger.settings import KafkaSettings

_SERVER = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):(\d{1,5})", re.ASCII)
_TOPIC_NAME = re.compile(r"(?!\.\.?$)[\w.-]{1,249}", re.ASCII)
_POLL_RECORDS = 20_000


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


class TopicLog:
    def __init__(self, address: TopicAddress) -> None:
        self._address = address
        self._partition = TopicPartition(address.topic, 0)
        self._next_offset: int | None = None
        # Where the check of duplicates has got to: the position that its iterator gives next.
        self._originals: tuple[int, Iterator[bytes]] = (0, iter(()))
        address.check_access()
        with address.reaching():
            self._consumer = KafkaConsumer(
                **address.client_config(),
                allow_auto_create_topics=False,
                auto_offset_reset="none",
                enable_auto_commit=False,
                isolation_level="read_committed",
                fetch_max_wait_ms=50,
                max_partition_fetch_bytes=4 * 2**20,
            )
        try:
            self._assign()
        except BaseException:
            self.close()
            raise

    @property
    def name(self) -> str:
        return f"topic {self._address.topic} at {self._address.servers}"

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1_000)

    def end(self) -> int:
        """The offset that the next record will get."""
        return self._offset(self._consumer.end_offsets)

    def has(self, bookmark: Bookmark) -> bool:
        data = self.record_at(bookmark.offset)
        return data is not None and event_hash(data) == bookmark.hash

    def read(self, after: Bookmark, last_offset: int | None = None) -> Iterator[Page]:
        self.check_beginning()
        self._originals = 0, iter(())
        end = self.end() if last_offset is None else last_offset + 1
        yield from checked(self.records(after.offset + 1, end), after, self._is_duplicate)

    def check_beginning(self) -> None:
        if lost := self._offset(self._consumer.beginning_offsets):
            raise BrokenLog(
                1, f"{self.name} has lost its beginning: the records before offset {lost} are gone"
            )

    def record_at(self, offset: int) -> bytes | None:
        self.check_beginning()
        if offset >= self.end():
            return None
        return next((data for page in self.records(offset, offset + 1) for _, data in page), None)

    def records(self, offset: int, end: int) -> Iterator[Page]:
        """The records from that offset up to the end, unchecked."""
        consumer, partition, timeout_ms = self._consumer, self._partition, self._address.timeout_ms
        last_progress = time.monotonic()
        while offset < end:
            with self._address.reaching():
                # Several of these iterators can take turns with the one consumer.
                if self._next_offset != offset:
                    consumer.seek(partition, offset)
                self._next_offset = None
                polled = consumer.poll(200, max_records=min(_POLL_RECORDS, end - offset))
                reached = self._next_offset = consumer.position(partition, timeout_ms)
            if reached is not None and reached > offset:
                offset = reached
                records = polled.get(partition, ())
                yield [(r.offset, r.value or b"") for r in records if r.offset < end]
                last_progress = time.monotonic()
            elif time.monotonic() - last_progress > timeout_ms / 1000:
                raise Unavailable(f"{self.name} has sent nothing for {timeout_ms / 1000:g} s")

    def _assign(self) -> None:
        with self._address.reaching():
            partitions = self._consumer.partitions_for_topic(self._address.topic)
        if not partitions:
            raise BadInput(f"there is no {self.name}: check --topic, or run `specledger relay`")
        if len(partitions) > 1:
            raise UnsafeTopic(
                f"{self.name} has {len(partitions)} partitions, and a ledger's order needs one"
            )
        self._consumer.assign([self._partition])

    def _offset(self, look_up: Any) -> int:
        with self._address.reaching():
            return int(look_up([self._partition], self._address.timeout_ms)[self._partition])

    def _is_duplicate(self, data: bytes, reached: int) -> bool:
        """A relay that was killed may send events again. They must be the very same ones."""
        header = header_of(data)
        if header is None or not 1 <= header.position <= reached:
            return False
        position, originals = self._originals
        if position != header.position:
            originals = self._first_copies(header.position)
        if next(originals, None) != data:
            raise BrokenLog(
                reached + 1,
                f"{self.name} holds two different events at position {header.position}: "
                "another ledger, or a copy of this one, has written to it",
            )
        self._originals = header.position + 1, originals
        return True

    def _first_copies(self, position: int) -> Iterator[bytes]:
        # Duplicates only push an event to a later offset, so it is never before position - 1.
        for page in self.records(position - 1, self.end()):
            for _, data in page:
                if (header := header_of(data)) and header.position == position:
                    yield data
                    position += 1
