"""Creating a ledger's topic, and refusing one that would not keep its history."""

from contextlib import closing, suppress

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import TopicAlreadyExistsError

from ledger.errors import UnsafeTopic
from ledger.kafka.address import TopicAddress

_REPLICAS_MAX = 3
_MESSAGE_BYTES = 2**20


def prepare_topic(address: TopicAddress) -> int:
    """Return the size in bytes of the largest batch that the topic takes."""
    name = address.topic
    address.check_access()
    with address.reaching(), closing(KafkaAdminClient(**address.client_config())) as admin:
        if name not in admin.list_topics():
            replicas = min(_REPLICAS_MAX, len(admin.describe_cluster()["brokers"]))
            configs = {
                "cleanup.policy": "delete",
                "retention.ms": "-1",
                "retention.bytes": "-1",
                "min.insync.replicas": str(replicas // 2 + 1),
                "unclean.leader.election.enable": "false",
                "max.message.bytes": str(_MESSAGE_BYTES),
            }
            layout = {"num_partitions": 1, "replication_factor": replicas, "configs": configs}
            with suppress(TopicAlreadyExistsError):
                admin.create_topics({name: layout}, timeout_ms=address.timeout_ms)
        admin.wait_for_topics([name], timeout_ms=address.timeout_ms)
        # Without "all", a setting that the topic inherits from the broker is left out.
        resource = ConfigResource(ConfigResourceType.TOPIC, name)
        described = admin.describe_configs([resource], config_filter="all")["topic"][name]
    config = {key: entry["value"] for key, entry in described.items()}

    if "compact" in config["cleanup.policy"]:
        raise UnsafeTopic(f"topic {name} would compact history: set cleanup.policy=delete")
    for limit in ("retention.ms", "retention.bytes"):
        if "delete" in config["cleanup.policy"] and int(config[limit]) >= 0:
            raise UnsafeTopic(
                f"topic {name} would delete history: its {limit} is {config[limit]}, and must be -1"
            )
    return min(int(config["max.message.bytes"]), _MESSAGE_BYTES)
