"""The habits' tables and statements, which are the same in SQLite and PostgreSQL.

Each change takes the next stamp from the one row of `habits_head`. That row's lock puts the
changes in order, so a reader that has seen a stamp has seen all the earlier ones.
"""

import time
from collections.abc import Callable, Sequence
from hashlib import sha256
from itertools import batched, chain
from typing import Any

from ledger.model.habits import KEYS_MAX, TRIED_MAX, Counts, HabitCounts

# Runs a statement, with `?` for each value and `@ledger.` before each table.
type Run = Callable[[str, Sequence[object]], list[tuple[Any, ...]]]

_TABLES = (
    # A key is bytes, since the database's encoding may not have its letters. It is found by its
    # digest, since it can be too long for PostgreSQL's index.
    "CREATE TABLE @ledger.habits (digest bytea PRIMARY KEY, key bytea NOT NULL, "
    "tried bigint NOT NULL, hits bigint NOT NULL, stamp bigint NOT NULL)",
    "CREATE INDEX habits_by_stamp ON @ledger.habits (stamp)",
    "CREATE TABLE @ledger.habits_head (stamp bigint NOT NULL, keys bigint NOT NULL)",
    "INSERT INTO @ledger.habits_head VALUES (0, 0)",
)
_NEXT_STAMP = (
    "UPDATE @ledger.habits_head SET stamp = CASE WHEN stamp < ? THEN ? ELSE stamp + 1 END "
    "RETURNING stamp"
)
_ADD = (
    "INSERT INTO @ledger.habits AS kept VALUES {} ON CONFLICT (digest) DO UPDATE SET "
    "tried = kept.tried + excluded.tried, hits = kept.hits + excluded.hits, stamp = excluded.stamp"
)
_HALVE = (
    "UPDATE @ledger.habits SET tried = tried / 2, hits = hits / 2 "
    "WHERE stamp = ? AND tried > ? RETURNING 1"
)
_DROP_OLDEST = (
    "DELETE FROM @ledger.habits "
    "WHERE digest IN (SELECT digest FROM @ledger.habits ORDER BY stamp LIMIT ?)"
)
# One statement, so that the head and the rows are of one moment.
_READ = (
    "SELECT NULL, stamp, keys FROM @ledger.habits_head "
    "UNION ALL SELECT key, tried, hits FROM @ledger.habits WHERE stamp > ?"
)
_ROWS_AT_ONCE = 500


def create(run: Run) -> None:
    for statement in _TABLES:
        run(statement, ())


def add(run: Run, counts: Counts) -> None:
    """Call it in a transaction."""
    stamp = _next_stamp(run)
    encoded = ((key.encode(), pair) for key, pair in counts.items())
    rows = ((sha256(key).digest()[:16], key, *pair, stamp) for key, pair in encoded)
    for some in batched(rows, _ROWS_AT_ONCE, strict=False):
        run(_ADD.format(", ".join(["(?, ?, ?, ?, ?)"] * len(some))), [*chain(*some)])
    while run(_HALVE, (stamp, TRIED_MAX)):
        pass
    [(keys,)] = run("SELECT count(*) FROM @ledger.habits", ())
    if keys > KEYS_MAX:
        run(_DROP_OLDEST, (keys - KEYS_MAX,))
    run("UPDATE @ledger.habits_head SET keys = ?", (min(keys, KEYS_MAX),))


def forget(run: Run) -> None:
    """Call it in a transaction."""
    _next_stamp(run)
    run("DELETE FROM @ledger.habits", ())
    run("UPDATE @ledger.habits_head SET keys = 0", ())


def read(run: Run, since: int) -> HabitCounts:
    found = HabitCounts({}, since, 0)
    for key, first, second in run(_READ, (since,)):
        if key is None:
            found.stamp, found.keys = max(first, since), second
        else:
            found.counts[key.decode()] = first, second
    return found


def _next_stamp(run: Run) -> int:
    """It keeps up with the clock, so that a table that starts afresh goes on from the lost one."""
    now_us = time.time_ns() // 1_000
    return int(run(_NEXT_STAMP, (now_us, now_us))[0][0])
