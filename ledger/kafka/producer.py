"""Appending to the topic, one batch at a time.

With two in flight, the first could fail and the second land, leaving a gap for ever.
"""

from typing import NamedTuple
from uuid import UUID

from kafka import errors
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest

from ledger.kafka import batches
from ledger.kafka.client import Client
from ledger.kafka.connection import check

_ALL_REPLICAS = -1
_SEQUENCE_MAX = 2**30


class TooLarge(Exception):
    pass


class _Sequence(NamedTuple):
    """With these, a broker knows a batch that it is sent again."""

    producer_id: int
    epoch: int
    next: int


class Producer:
    def __init__(self, client: Client, topic_id: UUID | None) -> None:
        self._client, self._topic_id = client, topic_id
        self._sequence: _Sequence | None = None

    def append(self, values: list[bytes]) -> int:
        """They land whole or not at all. Return the offset of the first."""
        # After a failure the batch may still land, so its numbers cannot be used for another.
        sequence, self._sequence = self._sequence, None
        if sequence is None or sequence.next > _SEQUENCE_MAX:
            sequence = self._client.attempt("Write", self._begin)
        batch = batches.build(values, *sequence)
        offset = self._client.attempt("Write", lambda: self._send(batch))
        self._sequence = sequence._replace(next=sequence.next + len(values))
        return offset

    def _begin(self) -> _Sequence:
        answer = self._client.ask_any(
            lambda: InitProducerIdRequest(
                transactional_id=None, transaction_timeout_ms=0, max_version=4
            )
        )
        check(answer.error_code)
        return _Sequence(answer.producer_id, answer.producer_epoch, 0)

    def _send(self, batch: bytes) -> int:
        address, topic = self._client.address, ProduceRequest.TopicProduceData
        # From Kafka 4.1 the id is what is sent, so no batch lands in a new topic of the same name.
        data = [topic.PartitionProduceData(index=0, records=batch)]
        request = ProduceRequest(
            acks=_ALL_REPLICAS,
            timeout_ms=address.timeout_ms,
            topic_data=[topic(name=address.topic, topic_id=self._topic_id, partition_data=data)],
            min_version=3,
            max_version=13 if self._topic_id else 12,
        )
        whole = self._client.ask_leader(request, self._topic_id)
        answer = whole.responses[0].partition_responses[0]
        try:
            check(answer.error_code, answer.error_message)
        except errors.MessageSizeTooLargeError, errors.RecordListTooLargeError:
            raise TooLarge from None
        return int(answer.base_offset)
