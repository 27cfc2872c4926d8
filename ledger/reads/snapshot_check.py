"""Comparing the writer's snapshot with the log."""

from typing import NamedTuple

import apsw
import msgspec

from ledger.home import Home
from ledger.reads.inspection import catch_up_in_memory, folded_afresh, read_snapshot
from ledger.state import snapshot_file
from ledger.state.snapshot import Snapshot
from ledger.stores import server_of
from ledger.stores.stored_log import StoredLog

# A fold takes three times as long as the rest of `verify`, so a long log is folded on request.
REFOLD_EVENTS_MAX = 20_000


class SnapshotCheck(NamedTuple):
    fault: str | None = None
    # Its pages and its last event were checked, and its rows were not worked out again.
    is_partial: bool = False


def check_snapshot(home: Home, *, always_refold: bool = False) -> SnapshotCheck:
    """A snapshot that no writer would use, or none at all, is no fault."""
    if server_of(home) is not None or not home.snapshot.exists():
        return SnapshotCheck()
    log = StoredLog(home)

    def is_in_use(database: apsw.Connection) -> bool:
        # SQLite checks each page that it reads, and this reads all that hold anything.
        if database.pragma("quick_check", 1) != "ok":
            raise snapshot_file.Damaged("a page does not match its checksum, or is malformed")
        return Snapshot(database, log.events).attach()

    try:
        if not read_snapshot(home, is_in_use):
            return SnapshotCheck()
        if log.reader.end() > REFOLD_EVENTS_MAX and not always_refold:
            return SnapshotCheck(is_partial=True)
        # The long fold comes first, so that the snapshot is held open only briefly.
        with folded_afresh(log) as truth:
            return SnapshotCheck(read_snapshot(home, lambda ours: _difference(ours, truth, log)))
    except snapshot_file.Unchecked, apsw.CantOpenError:
        return SnapshotCheck()
    except (apsw.Error, msgspec.DecodeError) as error:
        if (damage := snapshot_file.damage_in(error)) is None:
            raise
        return SnapshotCheck(damage)


def _difference(database: apsw.Connection, truth: Snapshot, log: StoredLog) -> str | None:
    stored = Snapshot(database, log.events)
    if not catch_up_in_memory(stored, log):
        return None
    truth.catch_up(write_behind=True, until=stored.state.head.position)
    if (verdict := database.pragma("integrity_check", 1)) != "ok":
        return str(verdict)
    if stored.state.head != truth.state.head:
        return "its totals differ from the log's"
    for ours, right in zip(stored.state.tables, truth.state.tables, strict=True):
        if sum(map(hash, ours.contents())) != sum(map(hash, right.contents())):
            return f"its {ours.name} differ from the log's"
    return None
