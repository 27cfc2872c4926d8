"""Reading the one partition of a ledger's topic, record by record and unchecked.

A transaction's markers and aborted records take offsets too, so some offsets have no record.
"""

from collections.abc import Iterator
from functools import partial

from kafka import errors
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest

from ledger.errors import BrokenLog
from ledger.kafka import batches
from ledger.kafka.client import Client
from ledger.kafka.connection import check
from ledger.kafka.framing import unframed
from ledger.log.source import Page

_EARLIEST, _LATEST = -2, -1
_UNCOMMITTED, _COMMITTED = 0, 1
_PAGE_BYTES = 4 * 2**20
_ONE_BATCH = 1  # A broker sends the first batch whatever its size.


class Partition:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._topic = client.address.topic

    def end(self) -> int:
        """The offset up to which readers can read."""
        return self._client.attempt("Describe", partial(self._offset, _LATEST, _COMMITTED))

    def settled_end(self) -> int:
        """The offset that the next record will get, once all before it can be read."""

        def step() -> int:
            end = self._offset(_LATEST, _UNCOMMITTED)
            if (readable := self._offset(_LATEST, _COMMITTED)) < end:
                raise errors.RetriableError(f"a transaction is open at offset {readable}")
            return end

        return self._client.attempt("Describe", step)

    def check_beginning(self) -> None:
        if lost := self._client.attempt("Describe", partial(self._offset, _EARLIEST, _COMMITTED)):
            raise BrokenLog(
                1,
                f"{self._client.address} has lost its beginning: "
                f"the records before offset {lost} are gone",
            )

    def records(self, offset: int, end: int, size: int = _PAGE_BYTES) -> Iterator[Page]:
        """From that offset up to the end, out of their frames. No page is empty."""
        while offset < end:
            records, reached = self._client.attempt("Read", partial(self._fetch, offset, size))
            if page := [(at, unframed(value)) for at, value in records if offset <= at < end]:
                yield page
            offset = reached

    def first(self, offset: int, end: int) -> tuple[int, bytes] | None:
        return next((page[0] for page in self.records(offset, end, _ONE_BATCH)), None)

    def last(self, offset: int, end: int) -> tuple[int, bytes] | None:
        found, width = None, 1
        while found is None and end > offset:
            for page in self.records(start := max(end - width, offset), end, _ONE_BATCH):
                found = page[-1]
            end, width = start, width * 2
        return found

    def _offset(self, which: int, isolation: int) -> int:
        topic = ListOffsetsRequest.ListOffsetsTopic
        partition = topic.ListOffsetsPartition(partition_index=0, timestamp=which)
        request = ListOffsetsRequest(
            replica_id=-1,
            isolation_level=isolation,
            topics=[topic(name=self._topic, partitions=[partition])],
            min_version=2,
            max_version=7,
        )
        answer = self._client.ask_leader(request).topics[0].partitions[0]
        check(answer.error_code)
        return int(answer.offset)

    def _fetch(self, offset: int, size: int) -> tuple[Page, int]:
        topic = FetchRequest.FetchTopic
        partition = topic.FetchPartition(partition=0, fetch_offset=offset, partition_max_bytes=size)
        request = FetchRequest(
            max_wait_ms=0,
            min_bytes=1,
            max_bytes=size,
            isolation_level=_COMMITTED,
            topics=[topic(topic=self._topic, partitions=[partition])],
            min_version=4,
            max_version=12,
        )
        whole = self._client.ask_leader(request)
        check(whole.error_code)
        if not whole.responses:
            raise errors.RetriableError("a quota holds this client back")
        answer = whole.responses[0].partitions[0]
        try:
            check(answer.error_code)
        except errors.OffsetOutOfRangeError:  # The topic may have been deleted just now.
            raise errors.RetriableError(f"offset {offset} is no longer in the topic") from None
        try:
            records, reached = batches.committed(
                bytes(answer.records or b""), answer.aborted_transactions or ()
            )
        except errors.CorruptRecordError as error:
            raise BrokenLog(offset + 1, f"{self._client.address}: {error.args[0]}") from None
        if reached <= offset:
            raise errors.RetriableError(f"nothing came from offset {offset}")
        return records, reached
