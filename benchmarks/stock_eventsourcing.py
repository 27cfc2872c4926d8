"""The peer: one stock aggregate with one event for each line, saved in batches of 1,000.

It has no rules, no retries and no hash chain. usage: stock_eventsourcing.py HISTORY DATABASE
"""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate

SYNCHRONOUS_FULL = 2


class Command(Aggregate):
    def __init__(self, fields: dict[str, object]) -> None:
        self.fields = fields


def save_all(commands: Iterator[dict[str, object]], database: str) -> int:
    app = Application(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": database})
    with app.recorder.datastore.transaction(commit=False) as cursor:
        cursor.execute("PRAGMA synchronous")
        if cursor.fetchone()[0] != SYNCHRONOUS_FULL:
            sys.exit("this SQLite does not flush each commit by default")
    while batch := [Command(fields) for fields in islice(commands, 1_000)]:
        app.save(*batch)
    return app.recorder.max_notification_id()


if __name__ == "__main__":
    with Path(sys.argv[1]).open(encoding="utf-8-sig") as file:
        print(save_all(map(json.loads, filter(str.strip, file)), sys.argv[2]))
