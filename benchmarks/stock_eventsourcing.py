"""The peer: one stock aggregate with one event for each line, saved in batches of 1,000.

It has no rules, no retries and no hash chain. usage: stock_eventsourcing.py HISTORY DATABASE
"""

import json
import sys
from itertools import islice
from pathlib import Path

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate

SYNCHRONOUS_FULL = 2


class Command(Aggregate):
    def __init__(self, fields: dict[str, object]) -> None:
        self.fields = fields


def main(history: str, database: str) -> None:
    app = Application(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": database})
    with app.recorder.datastore.transaction(commit=False) as cursor:
        cursor.execute("PRAGMA synchronous")
        if cursor.fetchone()[0] != SYNCHRONOUS_FULL:
            sys.exit("this SQLite does not flush each commit by default")
    with Path(history).open(encoding="utf-8-sig") as file:
        lines = filter(str.strip, file)
        while batch := [Command(json.loads(line)) for line in islice(lines, 1_000)]:
            app.save(*batch)
    print(app.recorder.max_notification_id())


if __name__ == "__main__":
    main(*sys.argv[1:])
