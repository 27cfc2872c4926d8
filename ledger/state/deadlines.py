"""The deadlines of tickets and holds, earliest first. Stored ones are read a page at a time."""

import heapq
import sys

from ledger.model.instants import BEFORE_ALL, Instant
from ledger.state.records import Ticket
from ledger.state.table import Table

_PAGE_ROWS = 64
_AFTER_ALL = (sys.maxsize, 0)


class Deadlines:
    def __init__(self, tickets: Table[Ticket]) -> None:
        self._tickets = tickets
        # (deadline, the ticket's position, its id, the position that set it or 0 if it is stored).
        # An entry is out of date once its ticket has another deadline, or none.
        self._heap: list[tuple[Instant, int, str, int]] = []
        self.forget()

    def watch(self, ticket: Ticket, deadline: Instant, set_at: int) -> None:
        heapq.heappush(self._heap, (deadline, ticket.position, ticket.id, set_at))

    def forget(self, until: int = sys.maxsize) -> None:
        """Call this whenever the snapshot has saved the tickets up to the position `until`."""
        self._heap = sorted(entry for entry in self._heap if entry[3] > until)
        # The stored deadlines up to this (deadline, position) have been put on the heap.
        self._horizon = (BEFORE_ALL, 0)

    def first_due(self, now: Instant) -> Ticket | None:
        heap = self._heap
        while True:
            if self._horizon[0] <= now and not (heap and heap[0][:2] <= self._horizon):
                self._read_page()
            elif not heap or heap[0][0] > now:
                return None
            elif (ticket := self._tickets.peek(heap[0][2])).deadline == heap[0][0]:
                return ticket
            else:
                heapq.heappop(heap)

    def _read_page(self) -> None:
        page = self._tickets.stored_marks_after(*self._horizon, _PAGE_ROWS)
        for deadline, position, id in page:
            heapq.heappush(self._heap, (deadline, position, id, 0))
        self._horizon = page[-1][:2] if len(page) == _PAGE_ROWS else _AFTER_ALL
