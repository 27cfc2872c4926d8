"""Reading the log from a Kafka topic, with no store at hand."""

from collections.abc import Iterator

from ledger.errors import BadInput, BrokenLog
from ledger.kafka.address import TopicAddress
from ledger.kafka.client import Client, TopicGone
from ledger.kafka.partition import Partition
from ledger.log.chain import event_hash, header_of
from ledger.log.source import Bookmark, Page, checked


class TopicLog:
    def __init__(self, address: TopicAddress) -> None:
        self.name = str(address)
        self._client = Client(address)
        self._partition = Partition(self._client)
        self._has_records = False
        # Where the check of duplicates has got to: the position that its iterator gives next.
        self._originals: tuple[int, Iterator[bytes]] = (0, iter(()))
        try:
            self._client.attempt("Describe", self._client.describe)
        except TopicGone as error:
            self.close()
            raise BadInput(f"{error}: check --topic, or run `specledger relay`") from None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._client.close()

    def end(self) -> int:
        """The offset after the last record. It is 0 if transactions have left only markers."""
        end = self._partition.end()
        if not self._has_records:
            try:
                self._partition.check_beginning()
            except BrokenLog:
                return end  # Reading will report it.
            self._has_records = self._partition.first(0, end) is not None
        return end if self._has_records else 0

    def has(self, bookmark: Bookmark) -> bool:
        self._partition.check_beginning()
        end = min(bookmark.offset + 1, self._partition.end())
        record = self._partition.first(max(bookmark.offset, 0), end)
        return record is not None and event_hash(record[1]) == bookmark.hash

    def read(self, after: Bookmark, last_offset: int | None = None) -> Iterator[Page]:
        self._partition.check_beginning()
        self._originals = 0, iter(())
        end = self._partition.end() if last_offset is None else last_offset + 1
        records = self._partition.records(after.offset + 1, end)
        yield from checked(records, after, self._is_duplicate)

    def _is_duplicate(self, data: bytes, reached: int) -> bool:
        """A relay that was killed or frozen may send events again. They must be the same ones."""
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
        # Duplicates and markers only push an event later, so it is never before position - 1.
        for page in self._partition.records(position - 1, self._partition.end()):
            for _, data in page:
                if (header := header_of(data)) and header.position == position:
                    yield data
                    position += 1
