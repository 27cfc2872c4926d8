"""Builders for commands, and a ledger whose clock the test moves."""

import itertools
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg

from fork_server import run_forked
from ledger import Ledger
from ledger.home import Home
from ledger.log import codec
from ledger.log.chain import GENESIS, event_hash
from ledger.settings import load_settings
from ledger.stores.stored_log import StoredLog
from ledgerd.status import status
from projections.audit import audit
from projections.books import open_books
from projections.questions.query import _parseable, answer_to
from speculation.file_state import version_of

SPECLEDGER = str(Path(sys.executable).with_name("specledger"))
ROOT = Path(__file__).resolve().parents[2]
HOUR_MS = 3_600_000
PLAN = {"run": "trip", "revision": 1, "principal": "user"}
TERMS = {
    "auto_expiry": True,
    "query_by_id": True,
    "idempotent_release": True,
    "limits": {"EUR": {"max_amount": 500, "max_outstanding": 1000}},
}

_ids = itertools.count(1)


def tool(name, kind="DRY_RUN_VERIFIED", **fields):
    evidence = "contract" if kind == "BOUNDED_HOLD" else "interception"
    return {
        "tool": name,
        "digest": f"#{name}",
        "class": kind,
        "traffic": 100,
        "max_ttl_ms": HOUR_MS,
        "evidence": [{"kind": evidence, "ref": "a run"}],
        **({"hold": TERMS} if kind == "BOUNDED_HOLD" else {}),
        **fields,
    }


TOOLS = [
    tool("edit"),
    tool("search", "PURE_READ"),
    tool("seat", "BOUNDED_HOLD", commits_with="book"),
    tool("pay", needs_approval=True),
    tool("shadow", traffic=0),
    tool("wipe", "FORBIDDEN", evidence=[]),
]


def command(op, id=None, **fields):
    return {"op": op, "id": id or f"{op}-{next(_ids)}", **fields}


def policy(*tools, id=None):
    return command("publish_policy", id, tools=list(tools or TOOLS))


def violation(name, id=None):
    return command("report_violation", id, tool_digest=f"#{name}", kind="egress", detail="a call")


def plan(id=None, **fields):
    return command("set_plan", id, **{**PLAN, **fields})


def versions(**versions):
    return command("set_versions", versions=versions)


def ticket(id, **fields):
    usual = {"branch": "a", "tool_digest": "#edit", "input_digest": "in", "sandbox": "box"}
    return command("issue_ticket", id, **{**PLAN, **usual, "ttl_ms": HOUR_MS, **fields})


def hold(id, **fields):
    usual = {"tool_digest": "#seat", "resource": "seats", "amount": 100, "unit": "EUR"}
    return {**ticket(id, **{**usual, **fields}), "op": "issue_hold"}


def direct_hold(id, **fields):
    return {
        **hold(id, **{"tool": "seat", "commits_with": "book", **fields}),
        "op": "issue_direct_hold",
    }


def taken(id, **fields):
    """A direct hold, up to its effect `take-<id>/<id>`."""
    take = command("take_hold", f"take-{id}", hold=id, lease_ms=1000)
    return [*ready(direct_hold(id, **fields)), take]


def start_call(id, **fields):
    usual = {"tool": "cancel", "input_digest": "in", "started_at": "2026-01-01T00:00:00Z"}
    return command("start_call", id, **{**PLAN, **usual, **fields})


def end_call(call, outcome="returned", **fields):
    return command(
        "end_call", call=call, outcome=outcome, ended_at="2026-01-01T00:00:01Z", **fields
    )


def advance(ticket, to, generation=1, **fields):
    result = {"result_digest": "out"} if to == "PREPARED" else {}
    return command("advance", ticket=ticket, generation=generation, to=to, **{**result, **fields})


def ready(issue, generation=1, **prepared):
    """Issue a ticket, and take it to PROMOTABLE."""
    id = issue["id"]
    return [
        issue,
        advance(id, "RUNNING", generation),
        advance(id, "PREPARED", generation, **prepared),
        advance(id, "VALIDATED", generation),
        advance(id, "PROMOTABLE", generation),
    ]


def discard(ticket):
    return command("discard", ticket=ticket, reason="not needed")


def decide(id="d", **fields):
    return command("decide", id, **{**PLAN, "branch": "a", **fields})


def promote(*tickets, id=None, **fields):
    usual = {"decision": "d", "tickets": dict.fromkeys(tickets, 1)}
    return command("promote", id, **{**PLAN, **usual, **fields})


def release(receipt, **fields):
    return command("release_hold", receipt=receipt, reason="asked to", **fields)


def confirm(hold, id=None):
    return command("confirm_release", id, hold=hold, ref="gone")


def claim(effect, lease_ms=1000):
    return command("claim_effect", effect=effect, lease_ms=lease_ms)


def record(effect, outcome, **fields):
    return command("record_effect", effect=effect, outcome=outcome, **fields)


def resume(effect):
    return command("resume_effect", effect=effect, reason="checked")


def compensate(effect, **fields):
    return command("compensate", effect=effect, reason="a mistake", **fields)


def propose(*undos, id=None):
    return command("propose_undos", id, reason="a mistake", undos=list(undos))


def reverse(effect):
    return command("reverse_effect", effect=effect, reason="it bounced")


def erase(**fields):
    return command("erase", reason="they asked", **fields)


def report_break(subject, kind="unpromoted_effect", **fields):
    usual = {"source": "bank", "detail": "applied there", "reconciliation": "r"}
    return command("report_break", kind=kind, subject=subject, **{**usual, **fields})


def wait(**duration):
    return timedelta(**duration)


class Clock:
    def __init__(self, now=None):
        self.now = now or datetime.now(UTC)

    def __call__(self):
        return self.now


class Scenario:
    """A ledger with the usual policy and one open run."""

    def __init__(self, home, now=None, **options):
        self.home = home
        self.clock = Clock(now)
        self.ledger = Ledger.open(home, self.clock, **options)
        self.given(policy(id="policy"), plan("plan"))

    def given(self, *steps):
        """Commands that must succeed, lists of them, and waits. Returns the last result."""
        result = None
        for step in steps:
            if isinstance(step, list):
                result = self.given(*step)
            elif isinstance(step, timedelta):
                self.clock.now += step
            else:
                result = self.ledger.apply(step)
                assert result["ok"], (step, result)
        return result

    def code(self, command):
        return self.ledger.apply(command).get("code")

    def rows(self, sql, as_of=None):
        return rows(self.home, sql, as_of)


def source(home):
    return StoredLog(Home(home)), Home(home)


def rows(home, sql, as_of=None):
    """Not confined as a user's query is, which would first make every view, at twice the cost."""
    with open_books(*source(home), as_of=as_of) as books:
        return list(answer_to(books, _parseable(sql)).rows)


def audit_of(home, as_of=None):
    return audit(*source(home), as_of)


def in_store(home, sql):
    """Run a statement behind the ledger's back."""
    if url := load_settings(Home(home)).store:
        connection = psycopg.connect(url)
    else:
        connection = sqlite3.connect(home / "ledger.sqlite")
    with closing(connection), connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else []


def stored_bytes(home):
    query = "SELECT state FROM stored_events ORDER BY originator_version"
    return [data for (data,) in in_store(home, query)]


def home_on(store, home):
    """A home whose settings name that store."""
    home.mkdir()
    (home / "specledger.toml").write_text(f'store = "{store}"\n')
    return home


def stored_events(home):
    return [codec.decode(data, n) for n, data in enumerate(stored_bytes(home), 1)]


def store_bytes(home, events):
    with closing(sqlite3.connect(home / "ledger.sqlite")) as database, database:
        database.execute("DELETE FROM stored_events")
        database.executemany(
            "INSERT INTO stored_events VALUES ('ledger', ?, '', ?)", enumerate(events, 1)
        )


def forge(home, events):
    """Replace the log as a forger would, with a flawless hash chain."""
    encoded, head = [], GENESIS
    for position, event in enumerate(events, 1):
        event.position, event.previous_hash = position, head
        event.ends_command |= position == len(events)
        encoded.append(codec.encode(event))
        head = event_hash(encoded[-1])
    store_bytes(home, encoded)


def secrets_in(home):
    # Through another process: closing a file here would drop this one's SQLite locks on it.
    found = subprocess.run(["grep", "-raoh", "secret-[a-z0-9]*-", home], capture_output=True)
    return set(re.findall(r"secret-(\w+)-", found.stdout.decode()))


def tree_of(folder):
    return {str(path.relative_to(folder)): version_of(path) for path in folder.rglob("*")}


def status_of(home):
    return status(Home(home))


def json_lines(commands):
    return "".join(json.dumps(command) + "\n" for command in commands)


def many_holds(count):
    """A whole input for an empty ledger: that many holds, issued and released."""
    commands = [policy(id="policy")]
    for n in range(count):
        run = f"run-{n}"
        commands += [plan(f"plan-{n}", run=run), hold(f"h{n}", run=run), confirm(f"h{n}", f"c{n}")]
    return commands


def cli(home, *arguments, status=0, input=None, **options):
    """It runs in a fork. Any option of `subprocess.run`, such as `env`, starts a new Python."""
    command = [SPECLEDGER, "--home", home, *map(str, arguments)]
    if options:
        done = subprocess.run(
            command, input=input, capture_output=True, text=True, timeout=300, **options
        )
    else:
        done = run_forked(command, input, timeout=300)
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (None, done.returncode), (done.stdout[-2000:], done.stderr)
    return done


def cli_json(home, *arguments, **options):
    return json.loads(cli(home, *arguments, "--json", **options).stdout)
