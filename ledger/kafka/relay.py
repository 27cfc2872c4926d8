"""Publishing every event to Kafka, byte for byte and in order.

The relay keeps no cursor. It asks the topic where it ends, so it can be killed at any point.
A batch starts only where the topic already holds the event before it, so a late one can repeat
events but never leave a gap. The lock only spares the topic those repeats, and so it can lapse.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from ledger.complaints import Complaints
from ledger.errors import Unavailable, UnsafeTopic
from ledger.home import Home
from ledger.kafka.address import TopicAddress
from ledger.kafka.client import Client, TopicGone
from ledger.kafka.comparison import Comparison
from ledger.kafka.framing import FRAME_BYTES, Framer
from ledger.kafka.partition import Partition
from ledger.kafka.producer import Producer, TooLarge
from ledger.kafka.topic_setup import prepare_topic
from ledger.log.chain import event_hash, whole_commands
from ledger.log.source import START, Bookmark, Page
from ledger.stores import lock_of
from ledger.stores.stored_log import StoredLog

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 2
_RECHECK_SECONDS = 60
_RECORD_OVERHEAD_BYTES = 32 + FRAME_BYTES
_BATCH_OVERHEAD_BYTES = 256
_NEW_STARTS_MAX = 3


class Relay:
    def __init__(self, home: Home, address: TopicAddress) -> None:
        self._address = address
        self._notes = home.path / "topics"
        self._log = StoredLog(home)
        self._framer = address.registry and Framer(address.registry(), self._log)
        self._published = 0
        with ExitStack() as resources:
            self._lock = resources.enter_context(closing(lock_of(home, "relay", lapses=True)))
            self._client = resources.enter_context(closing(Client(address)))
            self._partition = Partition(self._client)
            self._prepare()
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
        self._published, total, new_starts = 0, self._log.end(), 0
        while True:
            try:
                if self._catch_up(total, progress):
                    return self._published
            except TopicGone:
                if (new_starts := new_starts + 1) > _NEW_STARTS_MAX:
                    raise
                self._prepare()
                progress(self.position, total)

    def _prepare(self) -> None:
        self._topic = prepare_topic(self._client, self._notes)
        self._producer = Producer(self._client, self._topic.id)
        self._comparison = Comparison(self._log, self._partition, str(self._address))
        self._end_offset: int | None = None
        self._reached = START

    def _catch_up(self, total: int, progress: Callable[[int, int], None]) -> bool:
        """False if someone else has written to the topic, which then needs another look."""
        if (end_offset := self._topic_end()) != self._end_offset:
            self._reached = self._comparison.furthest(end_offset)
            self._end_offset = end_offset
            progress(self.position, total)
        if self.position >= total:
            return True
        for batch in self._batches():
            values = list(map(self._framer.framed, batch)) if self._framer else batch
            # All that is slow comes before the look, so that little can change after it.
            with self._lock:
                if self._topic_end() != self._end_offset or not self._send(values):
                    return False
            position = self.position + len(batch)
            self._reached = Bookmark(position, event_hash(batch[-1]), position)
            progress(position, total)
        return True

    def _topic_end(self) -> int:
        if self._client.attempt("Describe", self._client.describe).id != self._topic.id:
            raise TopicGone(f"{self._address} was deleted and made again")
        return self._partition.settled_end()

    def _batches(self) -> Iterator[list[bytes]]:
        """A command is split only if it must be, so a restore finds the topic ending with one."""
        waiting: Page = []
        for page in self._log.read(self._reached):
            waiting += page
            while waiting:
                fitting = self._fitting(waiting)
                count = whole_commands(waiting[:fitting])
                if not count and fitting == len(waiting):
                    break  # The next page may end the command.
                yield [data for _, data in waiting[: count or fitting]]
                del waiting[: count or fitting]

    def _fitting(self, events: Page) -> int:
        # The first event goes alone, in case another ledger is claiming the topic too.
        if not self.position:
            return 1
        size = _BATCH_OVERHEAD_BYTES
        for count, (_, data) in enumerate(events):
            size += len(data) + _RECORD_OVERHEAD_BYTES
            if size > self._topic.batch_bytes:
                return max(count, 1)
        return len(events)

    def _send(self, values: list[bytes]) -> bool:
        """False if they did not land where the topic had ended."""
        expected, self._end_offset = self._end_offset, None
        try:
            offset = self._producer.append(values)
        except TooLarge:
            raise UnsafeTopic(
                f"event {self.position + 1} is too large for topic {self._address.topic}: "
                "raise its max.message.bytes to 1048576"
            ) from None
        self._published += len(values)
        if offset == expected:
            self._end_offset = offset + len(values)
        return offset == expected


def follow(
    connect: Callable[[], Relay],
    stop: threading.Event,
    complaints: Complaints,
    reached: Callable[[int], None],
) -> None:
    """Publish new events as they come, and outlast outages. Once stopped, it catches up first."""

    def progress(position: int, _: int) -> None:
        reached(position)
        complaints.show_life()

    while not stop.is_set():
        try:
            # Connecting again now and then also checks the topic's settings again.
            with closing(connect()) as relay:
                recheck_at = time.monotonic() + _RECHECK_SECONDS
                relay.publish(progress)
                while not stop.is_set() and time.monotonic() < recheck_at:
                    reached(relay.position)
                    complaints.note(None)
                    stop.wait(_POLL_SECONDS)
                    if relay.is_behind():
                        relay.publish(progress)
        except Unavailable as error:
            complaints.note(error)
            stop.wait(_RETRY_SECONDS)
