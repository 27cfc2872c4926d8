"""Reading the log from a Kafka topic, with no store at hand."""

import time
from collections.abc import Iterator
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from ledger.errors import BadInput, BrokenLog, Unavailable, UnsafeTopic
from ledger.kafka.address import TopicAddress
from ledger.log.chain import event_hash, header_of
from ledger.log.source import Bookmark, Page, checked

_POLL_RECORDS = 20_000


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
