"""Where a ledger's topic is, and what a client needs to reach it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from ledger.errors import BadInput
from ledger.kafka.registry import Registry
from ledger.kafka.security import Security
from ledger.settings import KafkaSettings

_SERVER = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):(\d{1,5})", re.ASCII)
_TOPIC_NAME = re.compile(r"(?!\.\.?$)[\w.-]{1,249}", re.ASCII)
_OPEN = Security()


@dataclass(frozen=True, repr=False)
class TopicAddress:
    servers: str
    topic: str
    timeout_ms: int
    security: Security = _OPEN
    # Only the relay calls it, so that a reader needs none of the registry's secrets.
    registry: Callable[[], Registry] | None = None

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
        registry = None if settings.registry is None else partial(Registry, settings)
        security = Security.of(settings)
        return cls(",".join(servers), settings.topic, settings.timeout_ms, security, registry)

    def __str__(self) -> str:
        return f"topic {self.topic} at {self.servers}"
