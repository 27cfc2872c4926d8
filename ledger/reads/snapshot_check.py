"""Comparing the writer's snapshot with what the log gives."""

import apsw
import msgspec

from ledger.home import Home
from ledger.reads.inspection import folded_afresh, read_snapshot
from ledger.state import snapshot_file
from ledger.state.snapshot import Snapshot
from ledger.stores import server_of
from ledger.stores.stored_log import StoredLog


def snapshot_fault(home: Home) -> str | None:
    """What is wrong with the snapshot. One that no writer would use, or none, is no fault."""
    if server_of(home) is not None or not home.snapshot.exists():
        return None
    log = StoredLog(home)
    # The long fold comes first, so that the snapshot is held open only briefly.
    with folded_afresh(log) as truth:

        def compare(database: apsw.Connection) -> str | None:
            stored = Snapshot(database, log.events)
            if not stored.attach():
                return None
            end = log.reader.end()
            stored.catch_up(write_behind=False, until=end)
            truth.catch_up(write_behind=True, until=end)
            if (verdict := database.pragma("integrity_check", 1)) != "ok":
                return str(verdict)
            return _difference(stored, truth)

        try:
            return read_snapshot(home, compare)
        except snapshot_file.Unchecked, apsw.CantOpenError:
            return None
        except (apsw.Error, msgspec.DecodeError) as error:
            if (damage := snapshot_file.damage_in(error)) is None:
                raise
            return damage


def _difference(stored: Snapshot, truth: Snapshot) -> str | None:
    if stored.state.head != truth.state.head:
        return "its totals differ from the log's"
    for ours, right in zip(stored.state.tables, truth.state.tables, strict=True):
        if sum(map(hash, ours.contents())) != sum(map(hash, right.contents())):
            return f"its {ours.name} differ from the log's"
    return None
