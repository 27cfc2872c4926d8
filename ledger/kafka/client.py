"""Asking a cluster about one topic: finding a broker, trying again, and giving up in time.

It uses kafka-python's protocol, but not its clients. Those wait for ever in a TLS handshake,
create a topic that they only ask about, hide why they were refused, and cannot address a topic
by its id.
"""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple
from uuid import UUID

from kafka import errors
from kafka.protocol.metadata import MetadataRequest

from ledger.errors import Unavailable, UnsafeTopic
from ledger.kafka.address import TopicAddress
from ledger.kafka.connection import Connection, Refused, check

_PAUSE_SECONDS = 0.1
# Each broker gets a share of the timeout, so that a frozen one does not hide the others.
_SHARES_MAX = 3
_THROTTLED_SECONDS_MAX = 300


class TopicGone(Unavailable):
    """It does not exist, or another of the same name has taken its place."""


class Layout(NamedTuple):
    id: UUID | None  # Brokers before 2.8 give none.
    replicas: int


class Client:
    """Call `ask_any`, `ask_leader` and `describe` only from a step of `attempt`."""

    def __init__(self, address: TopicAddress) -> None:
        self.address = address
        self._servers = deque(address.servers.split(","))
        self._connections: dict[str, Connection] = {}
        self._leader: str | None = None
        self._layout = Layout(None, 0)
        self._timeout_seconds = address.timeout_ms / 1000
        self._deadline = self._throttled_seconds = 0.0
        # A broker that applies a quota says how long it will not listen.
        self._deaf_until: dict[str, float] = {}

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def attempt[T](self, permission: str, step: Callable[[], T]) -> T:
        """Repeat a step until it works or the timeout is over. It needs that ACL on the topic."""
        self._deadline = time.monotonic() + self._timeout_seconds
        self._throttled_seconds = 0.0
        fault = f"no answer in {self._timeout_seconds:g} s"
        while True:
            try:
                return step()
            except errors.AuthorizationError:
                raise self._lacking(permission) from None
            except TimeoutError:
                pass  # An earlier fault says more.
            except errors.NotControllerError as error:
                fault = str(error)
                self._servers.rotate(-1)
            except (OSError, errors.RetriableError) as error:
                fault = str(error)
            except errors.KafkaError as error:
                raise Unavailable(f"Kafka refused a request for {self.address}: {error}") from error
            self._leader = None
            if time.monotonic() + _PAUSE_SECONDS >= self._deadline:
                self._servers.rotate(-1)  # This one may be cut off from the rest.
                raise Unavailable(f"cannot reach Kafka at {self.address.servers}: {fault}")
            time.sleep(_PAUSE_SECONDS)

    def ask_any(self, request: Callable[[], Any]) -> Any:
        share_seconds = self._timeout_seconds / min(len(self._servers), _SHARES_MAX)
        faults: list[Exception] = []
        for _ in range(len(self._servers)):
            deadline = min(time.monotonic() + share_seconds, self._deadline)
            try:
                return self._ask(self._servers[0], request(), deadline)
            except (OSError, Refused) as fault:
                faults.append(fault)
                self._servers.rotate(-1)
        raise max(faults, key=lambda fault: isinstance(fault, Refused))

    def ask_leader(self, request: Any, topic_id: UUID | None = None) -> Any:
        if self._leader is None:
            self.describe()
        assert self._leader is not None
        if topic_id not in (None, self._layout.id):
            raise TopicGone(f"{self.address} was deleted and made again")
        return self._ask(self._leader, request, self._deadline)

    def describe(self) -> Layout:
        """Find the topic and its leader afresh."""
        self._leader = None
        wanted = [MetadataRequest.MetadataRequestTopic(name=self.address.topic)]
        answer = self.ask_any(
            lambda: MetadataRequest(topics=wanted, allow_auto_topic_creation=False, min_version=4)
        )
        brokers = {b.node_id: _server(b.host, b.port) for b in answer.brokers}
        self._servers += [server for server in brokers.values() if server not in self._servers]
        if not answer.topics:
            raise errors.LeaderNotAvailableError
        topic = answer.topics[0]
        try:
            check(topic.error_code)
        except errors.AuthorizationError:
            raise self._lacking("Describe") from None
        except errors.UnknownTopicOrPartitionError:
            raise TopicGone(f"there is no {self.address}") from None
        if (count := len(topic.partitions)) > 1:
            raise UnsafeTopic(
                f"{self.address} has {count} partitions, and a ledger's order needs one"
            )
        if not count or topic.partitions[0].leader_id not in brokers:
            raise errors.LeaderNotAvailableError
        self._leader = brokers[topic.partitions[0].leader_id]
        self._layout = Layout(topic.topic_id, len(topic.partitions[0].replica_nodes))
        return self._layout

    def _ask(self, server: str, request: Any, deadline: float) -> Any:
        deadline += self._wait_out_quota(server)
        connection = self._connections.pop(server, None)
        connection = connection or Connection(server, self.address.security, deadline)
        try:
            answer = connection.ask(request, deadline)
        except BaseException:
            connection.close()
            raise
        self._connections[server] = connection
        self._deaf_until[server] = time.monotonic() + getattr(answer, "throttle_time_ms", 0) / 1000
        return answer

    def _wait_out_quota(self, server: str) -> float:
        """Return how long that took. It does not count towards the timeout."""
        seconds = max(self._deaf_until.get(server, 0) - time.monotonic(), 0)
        self._throttled_seconds += seconds
        if self._throttled_seconds > _THROTTLED_SECONDS_MAX:
            raise Unavailable(
                f"a quota at {server} holds this client back for over {_THROTTLED_SECONDS_MAX} s"
            )
        time.sleep(seconds)
        self._deadline += seconds
        return seconds

    def _lacking(self, permission: str) -> Unavailable:
        login = self.address.security.login
        return Unavailable(
            f"Kafka denied {'this client' if login is None else login.who}: "
            f"it needs an ACL that allows {permission} on {self.address}"
        )


def _server(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
