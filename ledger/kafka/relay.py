"""Publishing every event to Kafka, byte for byte and in order.

The relay keeps no cursor. It asks the topic where it ends, so it can be killed at any point.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from kafka import KafkaProducer
from kafka.errors import MessageSizeTooLargeError

from ledger.complaints import Complaints
from ledger.errors import Unavailable, UnsafeTopic
from ledger.home import Home
from ledger.kafka.address import TopicAddress
from ledger.kafka.topic import TopicLog
from ledger.kafka.topic_setup import prepare_topic
from ledger.log.chain import event_hash, header_of, whole_commands
from ledger.log.source import START, Bookmark, Page
from ledger.stores import lock_of
from ledger.stores.stored_log import StoredLog

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 2
_RECHECK_SECONDS = 60
_RECORD_OVERHEAD_BYTES = 32
_BATCH_OVERHEAD_BYTES = 256
# Only flush() may send a batch. See _send.
_LINGER_MS = 24 * 3_600_000


class _Producer(KafkaProducer):  # type: ignore[misc]
    def flush(self, timeout: float | None = None) -> None:
        # close() flushes first, and is left half done if that fails. What is unsent can be dropped.
        if timeout != 0:
            super().flush(timeout)


class Relay:
    def __init__(self, home: Home, address: TopicAddress) -> None:
        self._address = address
        self._log = StoredLog(home)
        self._end_offset: int | None = None
        self._reached = START
        with ExitStack() as resources:
            self._lock = lock_of(home, "relay")
            resources.callback(self._lock.close)
            self._batch_bytes = prepare_topic(address)
            self._topic = resources.enter_context(closing(TopicLog(address)))
            with address.reaching():
                self._producer = _Producer(
                    **address.client_config(),
                    acks="all",
                    enable_idempotence=True,
                    allow_auto_create_topics=False,
                    batch_size=self._batch_bytes,
                    linger_ms=_LINGER_MS,
                    delivery_timeout_ms=_LINGER_MS + address.timeout_ms,
                    max_block_ms=address.timeout_ms,
                )
            resources.callback(self._producer.close, timeout=0)
            self._resources = resources.pop_all()

    @property
    def position(self) -> int:
        """The last event that the topic is known to hold."""
        return self._reached.position

    def close(self) -> None:
        self._resources.close()

    def is_behind(self) -> bool:
        return self._log.end() != self.position

    def publish(self, progress: Callable[[int, int], None] = lambda done, total: None) -> int:
        """Publish what the store holds now and the topic lacks. Return how many events that was."""
        published, total = 0, self._log.end()
        pages: Iterator[Page] | None = None
        while True:
            # Relays of one ledger take turns, and each notices what another has published.
            with self._lock:
                if (end_offset := self._topic.end()) != self._end_offset:
                    self._resume(end_offset)
                    pages = None
                pages = pages or _in_whole_commands(self._log.read(self._reached))
                if (page := next(pages, None)) is None:
                    return published
                for batch in self._batches(page):
                    published += len(batch)
                    if not self._send(batch):
                        break
            progress(self.position, total)
            # Under load, two relays that take turns would each find more pages for ever.
            if self._end_offset is not None and self.position >= total:
                return published

    def _resume(self, end_offset: int) -> None:
        self._topic.check_beginning()
        self._reached = START
        if end_offset:
            first = self._probe(0)
            if first.position != 1:
                raise self._unsafe("has lost its beginning")
            self._reached = self._furthest(first, self._probe(end_offset - 1), first)
        # The offset as the store has it.
        self._reached = self._reached._replace(offset=self._reached.position)
        self._end_offset = end_offset

    def _furthest(self, low: Bookmark, high: Bookmark, furthest: Bookmark) -> Bookmark:
        """Bisect to each place where offsets and positions fall out of step, and check it."""
        if high.position - low.position != high.offset - low.offset:
            if high.offset > low.offset + 1:
                middle = self._probe((low.offset + high.offset) // 2)
                return self._furthest(middle, high, self._furthest(low, middle, furthest))
            if high.position > furthest.position + 1:
                raise self._unsafe(f"has a gap after event {furthest.position}")
        return max(furthest, high)

    def _probe(self, offset: int) -> Bookmark:
        """The topic's record at that offset, which must be one of this store's events."""
        data = self._topic.record_at(offset)
        if data is None or (header := header_of(data)) is None or header.position < 1:
            raise self._unsafe(f"holds a foreign record at offset {offset}")
        position = header.position
        ours = self._log.events(position - 1, 1)
        if ours == [data]:
            return Bookmark(position, event_hash(data), offset)
        if position == 1:
            raise self._unsafe("holds another ledger's events")
        if not ours:
            raise self._unsafe(f"is ahead of this store, with event {position}")
        raise self._unsafe(f"has another event {position}, of a fork or of another ledger")

    def _unsafe(self, problem: str) -> UnsafeTopic:
        return UnsafeTopic(f"{self._topic.name} {problem}: check --topic, or relay to a new one")

    def _batches(self, page: Page) -> Iterator[list[bytes]]:
        """A command is split only if it must be, so a restore finds the topic ending with one."""
        start = 0
        while start < len(page):
            end, size = start, _BATCH_OVERHEAD_BYTES
            # The first event goes alone, in case another ledger is claiming the topic too.
            while end < len(page) and (end == start or self.position):
                size += len(page[end][1]) + _RECORD_OVERHEAD_BYTES
                if size > self._batch_bytes and end > start:
                    break
                end += 1
            batch = page[start:end]
            batch = batch[: whole_commands(batch) or None]
            yield [data for _, data in batch]
            start += len(batch)

    def _send(self, batch: list[bytes]) -> bool:
        """Send one Kafka batch, which lands whole or not at all, and wait for it.

        With two in flight, the first could fail and the second land, leaving a gap for ever.
        Return False if someone else has written to the topic, which then needs another look.
        """
        assert self._end_offset is not None
        send, topic = self._producer.send, self._address.topic
        with self._address.reaching():
            futures = [send(topic, data, partition=0) for data in batch]
            self._producer.flush(self._address.timeout_ms / 1000)
            try:
                for future in futures:
                    if not future.succeeded():
                        future.get(self._address.timeout_ms / 1000)
            except MessageSizeTooLargeError:
                raise UnsafeTopic(
                    f"event {self.position + 1} is too large for topic {topic}: "
                    "raise its max.message.bytes to 1048576"
                ) from None
        if futures[0].value.offset != self._end_offset:
            self._end_offset = None
            return False
        self._end_offset += len(batch)
        position = self.position + len(batch)
        self._reached = Bookmark(position, event_hash(batch[-1]), position)
        return True


def _in_whole_commands(pages: Iterator[Page]) -> Iterator[Page]:
    rest: Page = []
    for page in pages:
        if count := whole_commands(page):
            yield rest + page[:count]
        rest = page[count:] if count else rest + page


def follow(
    connect: Callable[[], Relay],
    stop: threading.Event,
    complaints: Complaints,
    reached: Callable[[int], None],
) -> None:
    """Publish new events as they come, and outlast outages. Once stopped, it catches up first."""
    while not stop.is_set():
        try:
            # Connecting again now and then also checks the topic's settings again.
            with closing(connect()) as relay:
                recheck_at = time.monotonic() + _RECHECK_SECONDS
                relay.publish()
                while not stop.is_set() and time.monotonic() < recheck_at:
                    reached(relay.position)
                    complaints.note(None)
                    stop.wait(_POLL_SECONDS)
                    if relay.is_behind():
                        relay.publish()
        except Unavailable as error:
            complaints.note(error)
            stop.wait(_RETRY_SECONDS)
