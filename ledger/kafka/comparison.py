"""How much of the store a topic holds, found from a few of its records."""

from ledger.errors import UnsafeTopic
from ledger.kafka.partition import Partition
from ledger.log.chain import event_hash, header_of
from ledger.log.source import START, Bookmark
from ledger.stores.stored_log import StoredLog

# Transactions put offsets and positions out of step everywhere, so the search needs a limit.
_PROBES_MAX = 200


class Comparison:
    def __init__(self, log: StoredLog, partition: Partition, name: str) -> None:
        self._log, self._partition, self._name = log, partition, name
        # The topic's last record at the last look, and the furthest event up to it.
        self._last = self._furthest = START

    def furthest(self, end: int) -> Bookmark:
        """The latest event in the topic before that offset, with its offset in the store."""
        self._partition.check_beginning()
        if not (START.offset < self._last.offset < end and self._is_still_there(self._last)):
            if (first := self._partition.first(0, end)) is None:
                self._last = self._furthest = START
                return START
            if (opening := self._checked(first)).position != 1:
                raise self._unsafe("has lost its beginning")
            self._last = self._furthest = opening
        if last := self._partition.last(self._last.offset + 1, end):
            self._sample(self._last, self._checked(last))
        return self._furthest._replace(offset=self._furthest.position)

    def _sample(self, start: Bookmark, last: Bookmark) -> None:
        """Bisect to each place where offsets and positions fall out of step, the latest first.

        If the limit hides a later event, the only cost is that some are sent again.
        """
        spans, seen = [(start, last)], [last]
        neighbours: set[Bookmark] = set()  # Each comes straight after another that was seen.
        while spans and len(seen) < _PROBES_MAX:
            low, high = spans.pop()
            if high.position - low.position == high.offset - low.offset:
                continue
            half = (low.offset + high.offset + 1) // 2
            between = self._partition.first(half, high.offset)
            if between := between or self._partition.last(low.offset + 1, half):
                seen.append(middle := self._checked(between))
                spans += [(low, middle), (middle, high)]
            else:
                neighbours.add(high)
        furthest = self._furthest
        for record in sorted(seen, key=lambda record: record.offset):
            if not spans and record in neighbours and record.position > furthest.position + 1:
                raise self._unsafe(f"has a gap after event {furthest.position}")
            furthest = max(furthest, record)
        self._last, self._furthest = last, furthest

    def _is_still_there(self, known: Bookmark) -> bool:
        record = self._partition.first(known.offset, known.offset + 1)
        return record is not None and event_hash(record[1]) == known.hash

    def _checked(self, record: tuple[int, bytes]) -> Bookmark:
        """It must be one of this store's events."""
        offset, data = record
        if (header := header_of(data)) is None or header.position < 1:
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
        return UnsafeTopic(f"{self._name} {problem}: check --topic, or relay to a new one")
