"""`Ledger.habits`: counters that all of a ledger's processes share, outside the log."""

from collections.abc import Mapping

from ledger.errors import BadInput
from ledger.model.habits import HabitCounts, checked_counts, checked_stamp
from ledger.stores.interfaces import HabitTable


class Habits:
    """Each method blocks, and raises Unavailable on a fault. None waits for the log's writer."""

    def __init__(self, table: HabitTable) -> None:
        self._table = table
        self._is_closed = False

    def add(self, counts: Mapping[str, tuple[int, int]]) -> None:
        """Add `(tried, right)` to each key's pair."""
        if checked := checked_counts(counts):
            self._open_table().add(checked)

    def read(self, since: int = 0) -> HabitCounts:
        """The totals of the keys that changed after the stamp `since`."""
        return self._open_table().read(checked_stamp(since))

    def forget(self) -> None:
        self._open_table().forget()

    def close(self) -> None:
        self._is_closed = True
        self._table.close()

    def _open_table(self) -> HabitTable:
        if self._is_closed:
            raise BadInput("this Ledger is closed")
        return self._table
