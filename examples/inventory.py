"""A little inventory service that speaks specledger's wire format, with its own SQLite database.

usage: python examples/inventory.py DATABASE [--port 8700]

Each resource starts with --stock units. The other options make it misbehave, for drills.
It needs only the standard library, and listens on loopback.
"""

import argparse
import json
import random
import sqlite3
import threading
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE_ENTRIES = 1_000
TABLES = """
CREATE TABLE IF NOT EXISTS stock (resource TEXT PRIMARY KEY, free INTEGER);
-- `sends` counts how often an effect or undo arrived. `effect` is the one that consumed a hold.
CREATE TABLE IF NOT EXISTS entries (
    id TEXT PRIMARY KEY, state TEXT, resource TEXT, amount INTEGER, unit TEXT, at TEXT,
    expires_at REAL, effect TEXT, tool TEXT, arguments TEXT, undone INTEGER DEFAULT 0,
    sends INTEGER DEFAULT 1);
CREATE INDEX IF NOT EXISTS expiring ON entries (expires_at) WHERE state = 'held';
CREATE TABLE IF NOT EXISTS refusals (id TEXT PRIMARY KEY, reason TEXT);
"""


class Refused(Exception):
    pass


class Inventory:
    def __init__(self, path: str, stock: int, never_expire: float) -> None:
        self.stock, self.never_expire = stock, never_expire
        self.lock = threading.Lock()
        self.db = sqlite3.connect(path, check_same_thread=False)
        self.db.row_factory = sqlite3.Row
        self.db.executescript(f"PRAGMA journal_mode = WAL; {TABLES}")

    def handle(self, path: str, body: dict) -> tuple[int, dict]:
        routes = {
            "/place": self.place,
            "/look-up": lambda body: {"entry": self.entry(body["id"])},
            "/release": self.release,
            "/apply": lambda call: self.once(call, self.apply),
            "/undo": lambda call: self.once(call, self.undo),
            "/list": self.list,
        }
        if path not in routes:
            return 404, {"error": "no such path"}
        with self.lock, self.db:
            self.expire()
            try:
                return 200, routes[path](body)
            except Refused as refusal:
                return 409, {"refused": str(refusal)}

    def place(self, hold: dict) -> dict:
        id, resource, amount = hold["id"], hold["resource"], hold["amount"]
        if row := self.row(id):
            if row["state"] != "held":
                raise Refused(f"this id was {row['state']}")
            return self.entry(id)
        self.db.execute("INSERT OR IGNORE INTO stock VALUES (?, ?)", (resource, self.stock))
        take = "UPDATE stock SET free = free - ? WHERE resource = ? AND free >= ?"
        if not self.db.execute(take, (amount, resource, amount)).rowcount:
            raise Refused("out of stock")
        is_faulty = zlib.crc32(id.encode()) % 1000 < self.never_expire * 1000
        expiry = None if is_faulty else datetime.fromisoformat(hold["expires_at"]).timestamp()
        return self.add(
            id, "held", resource=resource, amount=amount, unit=hold["unit"], expires_at=expiry
        )

    def release(self, body: dict) -> dict:
        row = self.row(body["id"])
        if row is None:
            return self.add(body["id"], "released")  # So that a late `place` is refused.
        if row["state"] == "held":
            self.end_hold(row, "released", returned=row["amount"])
        return self.entry(row["id"])

    def apply(self, call: dict) -> dict:
        if call["hold"] is None:
            return {}
        hold = self.row(call["hold"])
        if hold is None or hold["state"] != "held" or call["amount"] > hold["amount"]:
            raise Refused("there is no such hold, or it has ended")
        self.end_hold(hold, "applied", returned=hold["amount"] - call["amount"], effect=call["id"])
        return {"resource": hold["resource"]}

    def undo(self, call: dict) -> dict:
        done, amount = self.row(call["undoes"]), call["amount"] or 1
        if done is not None and done["effect"]:
            done = self.row(done["effect"])
        if done is None or done["state"] != "applied":
            raise Refused("nothing was applied under that id")
        if done["undone"] + amount > (done["amount"] or 1):
            raise Refused("that is more than is left")
        self.db.execute("UPDATE entries SET undone = undone + ? WHERE id = ?", (amount, done["id"]))
        self.give_back(done["resource"], amount)
        return {}

    def once(self, call: dict, act) -> dict:
        """An id gets one answer for ever, whether that was yes or no."""
        id = call["id"]
        if self.db.execute("UPDATE entries SET sends = sends + 1 WHERE id = ?", (id,)).rowcount:
            return self.entry(id)
        if refusal := self.db.execute("SELECT reason FROM refusals WHERE id = ?", (id,)).fetchone():
            raise Refused(refusal["reason"])
        try:
            more = act(call)
        except Refused as refusal:
            self.db.execute("INSERT INTO refusals VALUES (?, ?)", (id, str(refusal)))
            raise
        terms = {name: call[name] for name in ("amount", "unit", "tool")}
        return self.add(id, "applied", arguments=json.dumps(call["arguments"]), **terms, **more)

    def list(self, body: dict) -> dict:
        query = "SELECT id FROM entries WHERE effect IS NULL AND id > ? ORDER BY id LIMIT ?"
        ids = [id for (id,) in self.db.execute(query, (body["cursor"] or "", PAGE_ENTRIES))]
        more = len(ids) == PAGE_ENTRIES
        return {"entries": list(map(self.entry, ids)), "next": ids[-1] if more else None}

    def expire(self) -> None:
        query = "SELECT * FROM entries WHERE state = 'held' AND expires_at <= ?"
        for row in self.db.execute(query, (datetime.now(UTC).timestamp(),)).fetchall():
            self.end_hold(row, "released", returned=row["amount"])

    def end_hold(self, row: sqlite3.Row, state: str, returned: int, effect=None) -> None:
        update = "UPDATE entries SET state = ?, effect = ?, at = ? WHERE id = ?"
        self.db.execute(update, (state, effect, datetime.now(UTC).isoformat(), row["id"]))
        self.give_back(row["resource"], returned)

    def give_back(self, resource: str | None, amount: int) -> None:
        self.db.execute("UPDATE stock SET free = free + ? WHERE resource = ?", (amount, resource))

    def add(self, id: str, state: str, **fields: object) -> dict:
        fields.update(id=id, state=state, at=datetime.now(UTC).isoformat())
        marks = ", ".join(f":{name}" for name in fields)
        self.db.execute(f"INSERT INTO entries ({', '.join(fields)}) VALUES ({marks})", fields)
        return self.entry(id)

    def row(self, id: str) -> sqlite3.Row | None:
        return self.db.execute("SELECT rowid, * FROM entries WHERE id = ?", (id,)).fetchone()

    def entry(self, id: str) -> dict | None:
        if (row := self.row(id)) is None:
            return None
        fields = {name: row[name] for name in ("id", "state", "amount", "unit", "at")}
        return {**fields, "ref": f"inventory-{row['rowid']}"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        server = self.server
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            if server.dice.random() < server.options.fail:
                status, answer = 503, {"error": "a planned failure"}
            else:
                status, answer = server.inventory.handle(self.path, json.loads(request))
        except (KeyError, TypeError, ValueError) as error:
            status, answer = 400, {"error": repr(error)}
        if server.dice.random() < server.options.lose_answers:
            self.close_connection = True
            return
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def handle(self) -> None:
        with suppress(ConnectionError):  # A caller that was killed is not our fault.
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(("127.0.0.1", options.port), Handler)
        self.options, self.dice = options, random.Random(options.seed)
        self.inventory = Inventory(options.database, options.stock, options.never_expire)


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="A little inventory service.")
    parser.add_argument("database")
    parser.add_argument("--port", type=int, default=8700, help="0 picks a free one")
    parser.add_argument("--stock", type=int, default=10**9)
    parser.add_argument("--fail", type=float, default=0, help="the share of calls that get 503")
    parser.add_argument("--lose-answers", type=float, default=0, help="the share never answered")
    parser.add_argument("--never-expire", type=float, default=0, help="the share of holds")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args(arguments)


if __name__ == "__main__":
    with Server(parse_options()) as server, suppress(KeyboardInterrupt):
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
