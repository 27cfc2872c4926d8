"""Kafka's requests that create a topic, and read and change its settings."""

from collections.abc import Mapping
from typing import NamedTuple

from kafka import errors
from kafka.protocol.admin import (
    CreateTopicsRequest,
    DescribeClusterRequest,
    DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
)
from kafka.protocol.metadata import MetadataRequest

from ledger.kafka.client import Client
from ledger.kafka.connection import check

_TOPIC_RESOURCE = 2
_SET_ON_TOPIC = 1
_SET = 0
_FORBIDDEN = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidReplicationFactorError,
    errors.InvalidRequestError,
)


class Setting(NamedTuple):
    value: str
    is_inherited: bool  # From the broker.


def count_brokers(client: Client) -> int:
    """From Kafka 4.0, those that are down count too."""

    def step() -> int:
        try:
            answer = client.ask_any(lambda: DescribeClusterRequest(include_fenced_brokers=True))
        except errors.IncompatibleBrokerVersion:
            answer = client.ask_any(lambda: MetadataRequest(topics=[], min_version=4))
        check(answer.error_code)
        return len(answer.brokers)

    return client.attempt("Describe", step)


def create(client: Client, replicas: int, settings: Mapping[str, str]) -> str | None:
    """Return the cluster's objection, or None once the topic exists."""
    kind = CreateTopicsRequest.CreatableTopic
    topic = kind(
        name=client.address.topic,
        num_partitions=1,
        replication_factor=replicas,
        assignments=[],
        configs=[kind.CreatableTopicConfig(name=k, value=v) for k, v in settings.items()],
    )

    def step() -> str | None:
        answer = client.ask_any(
            lambda: CreateTopicsRequest(topics=[topic], timeout_ms=client.address.timeout_ms)
        ).topics[0]
        if errors.for_code(answer.error_code) is errors.TopicAlreadyExistsError:
            return None
        return _objection(answer.error_code, answer.error_message)

    return client.attempt("Create", step)


def settings_of(client: Client) -> dict[str, Setting]:
    topic = DescribeConfigsRequest.DescribeConfigsResource(
        resource_type=_TOPIC_RESOURCE, resource_name=client.address.topic, configuration_keys=None
    )

    def step() -> dict[str, Setting]:
        client.describe()  # It tells a topic that is gone from a broker that is behind.
        answer = client.ask_any(lambda: DescribeConfigsRequest(resources=[topic])).results[0]
        check(answer.error_code, answer.error_message)
        return {c.name: Setting(c.value, c.config_source != _SET_ON_TOPIC) for c in answer.configs}

    return client.attempt("DescribeConfigs", step)


def alter(client: Client, settings: Mapping[str, str]) -> str | None:
    """Return the cluster's objection, or None once it has taken them."""
    kind = IncrementalAlterConfigsRequest.AlterConfigsResource
    changes = [
        kind.AlterableConfig(name=name, config_operation=_SET, value=value)
        for name, value in settings.items()
    ]
    topic = kind(resource_type=_TOPIC_RESOURCE, resource_name=client.address.topic, configs=changes)

    def step() -> str | None:
        answer = client.ask_any(
            lambda: IncrementalAlterConfigsRequest(resources=[topic], validate_only=False)
        ).responses[0]
        return _objection(answer.error_code, answer.error_message)

    return client.attempt("AlterConfigs", step)


def _objection(code: int, message: str | None) -> str | None:
    try:
        check(code, message)
    except _FORBIDDEN as error:
        return message or str(error)
    return None
