"""The log as an `eventsourcing` notification log, for that library's followers."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from eventsourcing.application import NotificationLog, Section
from eventsourcing.domain import DomainEventProtocol
from eventsourcing.persistence import JSONTranscoder, Mapper, Notification, StoredEvent
from eventsourcing.utils import get_topic

from ledger.errors import BadInput, BrokenLog
from ledger.home import Home
from ledger.log import catalog, codec
from ledger.log.chain import event_hash
from ledger.log.source import START, Bookmark
from ledger.model.events import STREAM
from ledger.stores.stored_log import StoredLog

__all__ = ["LedgerMapper", "notification_log"]

# A follower asks for ten events at a time, and each read of a store or a server has a fixed cost.
_READ_AHEAD_EVENTS = 1_000
_TOPICS = {event_type: get_topic(kind) for event_type, kind in codec.CLASSES.items()}
_OUR_TOPICS = frozenset(_TOPICS.values())


def notification_log(
    home: str | os.PathLike[str] | Home, *, token: str | None = None
) -> NotificationLog:
    """The log of a home, or of a server's URL. Reading it needs no right to write.

    A notification's id is its event's position, and its state is the event's Avro bytes. A server
    needs an auditor's `token`, which is by default that in SPECLEDGER_TOKEN.
    """
    return _LedgerLog(StoredLog(home if isinstance(home, Home) else Home(home), token))


class LedgerMapper(Mapper[Any]):
    """Gives the ledger's events as the classes of `ledger.events`.

    It maps any other event as the library does, so it can be an application's only mapper.
    """

    def __init__(self, transcoder: Any = None, *arguments: Any, **options: Any) -> None:
        super().__init__(transcoder or JSONTranscoder(), *arguments, **options)

    def to_domain_event(self, stored_event: StoredEvent) -> DomainEventProtocol[Any]:
        if stored_event.topic not in _OUR_TOPICS:
            return super().to_domain_event(stored_event)
        return codec.decode(stored_event.state, stored_event.originator_version)


class _Stretch(NamedTuple):
    after: int
    events: list[bytes]


class _Search(NamedTuple):
    """No event of these topics comes after `after` and up to `until`."""

    topics: frozenset[str]
    after: int
    until: int


class _LedgerLog(NotificationLog):
    """Threads can share it: what it remembers is replaced whole, and never changed."""

    def __init__(self, log: StoredLog) -> None:
        self._log = log
        self._ahead = _Stretch(0, [])
        self._fruitless = _Search(frozenset(), 0, 0)

    def __getitem__(self, section_id: str) -> Section:
        first, last = map(int, section_id.split(","))
        first = max(first, 1)
        size = max(last - first + 1, 0)
        if not (items := self.select(first, size)):
            return Section(None, [], None)
        last = items[-1].id
        # A section that a fault cut short has a next one, which raises that fault.
        has_next = len(items) == size or last < self._log.whole_end()
        return Section(f"{first},{last}", items, f"{last + 1},{last + size}" if has_next else None)

    def select(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
    ) -> Sequence[Notification]:
        """At a fault in the log it gives the events before it, and the next call raises."""
        _check_topics(topics)
        after = max((start or 0) - inclusive_of_start, 0)
        found: list[Notification] = []
        try:
            for each in islice(self._matching(after, stop, frozenset(topics)), max(limit, 0)):
                found.append(each)
        except BrokenLog:
            if not found:
                raise
        if not (found or inclusive_of_start) and after > (end := self._log.whole_end()):
            raise BrokenLog(
                end + 1,
                f"the follower has had event {after}, and {self._log.name} ends at {end}: it is "
                "another ledger, or was restored. Start the follower afresh.",
            )
        return found

    def _matching(
        self, after: int, stop: int | None, topics: frozenset[str]
    ) -> Iterator[Notification]:
        # A follower's position moves only at a match, so each poll would search the same events.
        known = self._fruitless
        is_known = known.topics == topics and known.after <= after <= known.until
        position = known.until if is_known else after
        for data in self._events_after(position):
            if stop is not None and position >= stop:
                break
            position += 1
            topic = _TOPICS[catalog.type_at(data, position)]
            if not topics or topic in topics:
                yield Notification(STREAM, position, topic, data, id=position)
                after = position
        self._fruitless = _Search(topics, after, position)

    def _events_after(self, position: int) -> Iterator[bytes]:
        while True:
            ahead = self._ahead
            if not 0 <= position - ahead.after < len(ahead.events):
                ahead = self._ahead = _Stretch(position, self._read(position))
            if not ahead.events:
                return
            yield from ahead.events[position - ahead.after :]
            position = ahead.after + len(ahead.events)

    def _read(self, after: int) -> list[bytes]:
        """Some of the events that follow, with the chain checked from the event before them."""
        if (end := self._log.whole_end()) <= after:
            return []
        bookmark = START
        if after:
            bookmark = Bookmark(after, event_hash(b"".join(self._log.events(after - 1, 1))), after)
        pages = self._log.read(bookmark, min(after + _READ_AHEAD_EVENTS, end))
        return [data for _, data in next(pages, [])]


def _check_topics(topics: Sequence[str]) -> None:
    """A follower may name other applications' topics too, so only near misses are refused."""
    for topic in topics:
        if (kind := codec.CLASSES.get(catalog.type_of(topic))) is not None and ":" not in topic:
            raise BadInput(f"{topic!r} is no topic: give get_topic(events.{kind.__name__})")
