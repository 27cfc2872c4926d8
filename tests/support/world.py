"""The example inventory service, run in the test's process, and what its own database says."""

import json
import sqlite3
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import inventory

TOOLS = ["seat", "edit"]


def write_settings(home, section, **settings):
    """Add a section to the settings. Dicts become dotted keys."""

    def lines(prefix, values):
        for name, value in values.items():
            if isinstance(value, dict):
                yield from lines(f"{prefix}{name}.", value)
            else:
                yield f"{prefix}{name} = {json.dumps(value)}\n"

    with (home / "specledger.toml").open("a") as file:
        file.writelines([f"[{section}]\n", *lines("", settings)])


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class World:
    def __init__(self, database, *arguments):
        self.database = database
        self.server = inventory.Server(
            inventory.parse_options([str(database), "--port", "0", *arguments])
        )
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.options = self.server.options
        self.calls = []
        # A test can put a function here, to answer a call in the service's stead.
        self.intercept = lambda path, body, handle: handle()
        self.handle = self.server.inventory.handle
        self.server.inventory.handle = self._watched
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def _watched(self, path, body):
        self.calls.append((path, body))
        return self.intercept(path, body, lambda: self.handle(path, body))

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    def bind(self, home, name="inventory", *, alone=True, **settings):
        if alone:
            (home / "specledger.toml").unlink(missing_ok=True)
        usual = {"url": self.url, "tools": TOOLS, "timeout_ms": 1000, "calls_per_second": 10_000}
        write_settings(home, f"downstreams.{name}", **{**usual, **settings})

    def place(self, *ids, amount=100, expires_at=None):
        expiry = expires_at or (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        for id in ids:
            hold = {"id": id, "resource": "seats", "amount": amount, "unit": "EUR"}
            assert self.handle("/place", {**hold, "expires_at": expiry})[0] == 200

    def rows(self, sql):
        with closing(sqlite3.connect(self.database)) as database:
            return database.execute(sql).fetchall()

    def states(self):
        return dict(self.rows("SELECT id, state FROM entries"))

    def paths(self):
        return [path for path, _ in self.calls]
