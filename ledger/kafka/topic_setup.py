"""Creating a ledger's topic, and refusing one that would not keep its history."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from kafka import errors

from ledger.errors import UnsafeTopic
from ledger.kafka import topic_admin
from ledger.kafka.client import Client, Layout, TopicGone
from ledger.kafka.partition import Partition
from ledger.kafka.topic_admin import Setting

_REPLICAS = 3
_CLUSTERS_DEFAULT = -1
_MESSAGE_BYTES = 2**20
_KEEP_ALL = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_POLL_SECONDS = 0.05

_unwritten: dict[Path, str] = {}

type _Settings = dict[str, Setting]


class Prepared(NamedTuple):
    id: UUID | None
    batch_bytes: int  # The most that the topic takes at once.


def prepare_topic(client: Client, notes: Path) -> Prepared:
    """`notes` is a folder with the id of each topic that has been published to."""
    try:
        layout = client.attempt("Describe", client.describe)
    except TopicGone:
        layout = _create(client)
    note = notes / client.address.topic
    was_replaced = _noted(note) not in (None, str(layout.id))
    settings = topic_admin.settings_of(client)
    if was_replaced and _danger(settings) and _is_untouched(client, settings):
        settings = _adopt(client, layout)
    if danger := _danger(settings):
        raise UnsafeTopic(f"topic {client.address.topic} would {danger}")
    if was_replaced:
        _warn(f"{client.address} is not the one that was published to, so it is filled again")
    if weaknesses := list(_weaknesses(layout, settings)):
        _warn_once(f"{client.address} could lose events with a broker: {', '.join(weaknesses)}")
    if _noted(note) != str(layout.id):
        _write(note, str(layout.id))
    limit = settings.get("max.message.bytes", Setting(str(_MESSAGE_BYTES), True))
    return Prepared(layout.id, min(int(limit.value), _MESSAGE_BYTES))


def _noted(note: Path) -> str | None:
    with suppress(OSError):
        return _unwritten.get(note) or note.read_text("latin-1")
    return None


def _write(note: Path, id: str) -> None:
    try:
        note.parent.mkdir(mode=0o700, exist_ok=True)
        note.write_text(id)
        _unwritten.pop(note, None)
    except OSError:  # On PostgreSQL the relay needs no home that it can write to.
        _unwritten[note] = id


def _offers(replicas: int) -> Iterator[dict[str, str]]:
    """The settings that we would like, and then fewer, since a cluster's policy may forbid some."""
    durable = _KEEP_ALL | {"min.insync.replicas": str(replicas // 2 + 1)}
    roomy = durable | {"max.message.bytes": str(_MESSAGE_BYTES)}
    yield roomy | {"unclean.leader.election.enable": "false"}
    yield from (roomy, durable, _KEEP_ALL)
    yield {"retention.ms": "-1"}


def _create(client: Client) -> Layout:
    wanted = min(_REPLICAS, topic_admin.count_brokers(client))
    objections: dict[str, None] = {}
    for replicas in (wanted, _CLUSTERS_DEFAULT):
        for settings in _offers(wanted):
            if (objection := topic_admin.create(client, replicas, settings)) is None:
                return client.attempt("Describe", lambda: _once_known(client))
            objections[objection] = None
    raise UnsafeTopic(
        f"Kafka would not create {client.address} ({'; '.join(objections)}): "
        "have it made with one partition, and with retention.ms and retention.bytes at -1"
    )


def _once_known(client: Client) -> Layout:
    try:
        return client.describe()
    except TopicGone:
        raise errors.UnknownTopicOrPartitionError("the new topic has not appeared") from None


def _is_untouched(client: Client, settings: _Settings) -> bool:
    """As a broker makes a topic that was deleted, when any client asks for it."""
    is_default = all(settings[name].is_inherited for name in _KEEP_ALL if name in settings)
    return is_default and Partition(client).end() == 0


def _adopt(client: Client, layout: Layout) -> _Settings:
    is_taken = any(topic_admin.alter(client, offer) is None for offer in _offers(layout.replicas))
    deadline = time.monotonic() + is_taken * client.address.timeout_ms / 1000
    # A broker learns of a change after the controller has answered.
    while _danger(settings := topic_admin.settings_of(client)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return settings


def _danger(settings: _Settings) -> str | None:
    values = {name: setting.value for name, setting in settings.items()}
    policy = values.get("cleanup.policy", "delete")
    if "compact" in policy:
        return "compact history: set cleanup.policy=delete"
    for limit, unstated in (("retention.ms", "not stated"), ("retention.bytes", "-1")):
        if "delete" in policy and not (value := values.get(limit, unstated)).startswith("-"):
            return f"delete history: its {limit} is {value}, and must be -1"
    return None


def _weaknesses(layout: Layout, settings: _Settings) -> Iterator[str]:
    if layout.replicas < _REPLICAS:
        yield f"its replication factor is {layout.replicas} and should be {_REPLICAS}"
    if (in_sync := settings.get("min.insync.replicas")) and int(in_sync.value) < 2:
        yield f"min.insync.replicas is {in_sync.value} and should be 2"
    if (unclean := settings.get("unclean.leader.election.enable")) and unclean.value == "true":
        yield "unclean.leader.election.enable is true and should be false"


def _warn(message: str) -> None:
    logging.getLogger("specledger").warning("%s", message)


# A following relay prepares its topic every minute.
_warn_once = cache(_warn)
