"""Write a fixture for a new schema: `python tests/support/make_fixture.py FOLDER`.

The ledger uses every event type. A fixture that was released is never written again.
"""

import json
import shutil
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

import msgspec

import scenario as s
from confined import apply_as
from ledger import Ledger
from ledger.home import Home
from ledger.log import catalog, codec
from ledger.proofs.notes import VerifierKey
from ledger.proofs.signing_key import new_key
from ledger.reads import questions
from ledger.rules import waves
from ledger.settings import load_settings
from ledger.stores import shelf_of
from ledger.stores.stored_log import StoredLog
from projections.books import open_books
from projections.cache.location import scratch_folder
from reconciliation.intake import Offer
from reconciliation.journal import Journal
from reconciliation.terms import Source, Terms

QUERIES = [
    "SELECT ticket, run, branch, state, generation FROM tickets ORDER BY ticket",
    "SELECT hold, state, downstream, amount, unit, receipt FROM holds ORDER BY hold",
    "SELECT effect, state FROM effects ORDER BY effect",
    "SELECT key, state, excess FROM breaks",
]
NOON = "2026-01-01T12:00:00Z"
KEY = "bank/unpromoted_effect/rival"
BOUND = {"base_versions": {"café.txt": "7"}}
ALONE = {"second_person_above": {"EUR": 500}}
RECONCILED = {
    **{"source": "bank", "statement_digest": "sha256:0", "rows": 1, "taken_at": NOON},
    **{"since": NOON, "zone": "UTC", "grace_seconds": 0, "complete": True},
    **{"tools": ["seat"], "open_breaks": 0},
}
SETTINGS = """
[downstreams.psp]
tools = ["seat"]
[downstreams.psp.statement]
columns = { ref = "ref", row_id = "row", time = "time" }
state = "applied"
unit = "EUR"
"""
# One row is known by its id, and one by its content.
STATEMENT = f"row,id,ref,amount,time\nt1,,booking-1,50,{NOON}\n,seat,,30,{NOON}\n"
HISTORY = [s.policy(), s.plan(), s.hold("imported", ttl_ms=1000)]
LIVE = [
    s.command("expire"),
    s.policy(),
    s.plan(),
    s.versions(**{"café.txt": 7}),
    CONFINED := s.versions(**{"café.txt": 8}),
    *s.ready(s.hold("seat", step="seat", **BOUND), intent={"name": "Ünï\n", "n": 2**70}),
    *s.ready(s.ticket("pay", tool_digest="#pay", budget={"tokens": 9}), 2, spent={"tokens": 3}),
    *s.ready(s.ticket("mail", step="mail"), intent={}),
    *s.ready(s.hold("rival", branch="b"), intent={"deleted": True}),
    s.ticket("spare", step="spare"),
    s.discard("spare"),
    s.decide(approval="approval-1"),
    s.promote(id="p", tickets={"seat": 1, "pay": 2, "mail": 1}, **BOUND),
    s.promote("rival"),
    s.release("rival"),
    s.confirm("rival"),
    s.claim("p/seat"),
    s.violation("seat", "v"),
    s.resume("p/seat"),
    s.record("p/seat", "applied", amount=80, ref="booking-1", attempt=1),
    s.record("p/mail", "failed"),
    s.compensate("p/seat", amount=30),
    s.policy(*({**tool, "reinstate": ["v"], **ALONE} for tool in s.TOOLS)),
    s.report_break("rival", ticket="rival", excess=100, unit="EUR", occurred_at=NOON),
    s.command("accept_break", key=KEY, reason="disputed", until="2026-02-01T00:00:00+01:00"),
    s.command("compensate_break", key=KEY, reason="never booked", expected_left=100),
    s.command("close_break", key=KEY, reconciliation="r"),
    s.command("record_reconciliation", "r", ledger_position=9, **RECONCILED),
    s.command("void_reconciliation", source="bank", reconciliation="r", reason="a wrong file"),
    s.command("erase_statements", source="bank", until=NOON, reason="too old"),
    s.command(
        "record_job",
        job="nightly",
        cron="0 12 * * *",
        zone="UTC",
        scheduled_at=NOON,
        started_at=NOON,
        missed=0,
        exit_status=1,
    ),
    s.direct_hold("direct", arguments={"card": "pm_1"}, provider_ttl_ms=1000, approval="a"),
    s.command("record_placement", hold="direct", ref="pi_1"),
    *s.ready(s.ticket("direct"))[1:],
    s.command("take_hold", "take", hold="direct", lease_ms=1000),
    s.command("record_pending", effect="take/direct", ref="pi_1"),
    s.record("take/direct", "applied"),
    *(s.propose({"effect": "take/direct", "amount": 10}, id=id) for id in ("one", "other")),
    s.command("reject_undos", proposal="other", reason="the same again"),
    APPROVAL := s.command("approve_undos", proposal="one"),
    s.record("take/direct/undo/1", "applied"),
    s.reverse("take/direct/undo/1"),
    s.start_call("call"),
    s.end_call("call", "raised", error="KeyError"),
    s.command("record_trace", run="trip", revision=1, principal="user", trace_id="4bf9" * 8),
    s.plan(run="gone", principal="leaver"),
    *s.ready(s.ticket("erased", run="gone", principal="leaver"), intent={"name": "Leaver"}),
    s.ticket("stored", step="read", run="gone", principal="leaver"),
    s.advance("stored", "RUNNING"),
    s.advance("stored", "PREPARED", result_digest=None, result={"value": [1]}, fresh_ms=1000),
    s.command(
        "record_observations",
        observations=[
            {
                **{"run": "gone", "kind": "branches", "mode": "speculated", "outcome": "hit"},
                **{"started_at": NOON, "accepted_at": NOON, "ended_at": NOON},
                "tools": {"edit": {"calls": 2, "wasted": 1}},
            }
        ],
    ),
    s.command(
        "record_gate",
        tool_digest="#seat",
        ledger_position=9,
        checks=[{"name": "p95_latency", "ok": False, "measured": "up 1%"}],
    ),
    s.command("erase", principal="leaver", reason="they asked"),
    s.ticket("unsure", step="unsure", run="gone", principal="leaver"),
    s.ticket("unsure-too", step="too", run="gone", principal="leaver"),
    s.command("record_restore", source="a backup"),
    timedelta(seconds=-30),
    s.command("reset_clock", "reset", reason="the clock ran ahead"),
    s.command("settle_finding", receipt="reset", reason="no period was reopened"),
]


def rotate_key(ledger, home):
    name = f"specledger/{ledger.ask(questions.ledger_id)}"
    key = VerifierKey(name, new_key(draft := home.path / "next.key"))
    draft.replace(home.signing_key)
    command = s.command("rotate_key", verifier_key=str(key), reason="a yearly change")
    return command, ledger.apply(command)


def take_statement(ledger, home, now):
    """As `reconcile` does, but by the fixture's clock."""
    home.settings.write_text(SETTINGS)
    (file := home.path / "statement.csv").write_text(STATEMENT)
    source = Source.named("psp", load_settings(home))
    terms = Terms("psp", now, timedelta(0), tools=["seat"], lag=timedelta(0))
    with scratch_folder() as scratch, open_books(StoredLog(home), home) as books:
        journal = Journal(source, terms, shelf_of(home), Offer(files=[str(file)]), scratch)
        journal.compare(books, terms, position := books.position)
        [taken] = msgspec.to_builtins(journal.keep("night"))
    run = {**RECONCILED, "source": "psp", "ledger_position": position, "lag_seconds": 0}
    commands = [taken, s.command("record_reconciliation", "night", **run)]
    return [(command, ledger.apply(command)) for command in commands]


def write_ledger(home):
    clock, trail = s.Clock(datetime(2026, 1, 1, 12, tzinfo=UTC)), []
    with Ledger.open(home, clock, actor="fixture") as ledger:
        imported = ledger.import_many([{**c, "at": "2025-01-01T00:00:00Z"} for c in HISTORY])
        trail += zip(HISTORY, imported, strict=True)
        for step in LIVE:
            if isinstance(step, timedelta):
                clock.now += step
            elif step is CONFINED:
                trail.append((step, apply_as(ledger, step, "leaver")))
            elif step is APPROVAL:
                with Ledger.open(home, clock, actor="second") as other:
                    trail.append((step, other.apply(step)))
            else:
                with patch.object(waves, "PART_ROWS_MAX", 1):
                    trail.append((step, ledger.apply(step)))
        end = len(s.stored_events(home))
        afterwards = s.command("record_reconciliation", ledger_position=end, **RECONCILED)
        trail.append((afterwards, ledger.apply(afterwards)))
        trail += take_statement(ledger, Home(home), clock.now)
        trail.append(rotate_key(ledger, Home(home)))
        intents = {effect: ledger.intent(effect) for effect in ("p/seat", "p/mail")}
    unused = set(codec.NAMES) - {type(event) for event in s.stored_events(home)}
    assert not unused, f"extend the story to use {unused}"
    return trail, intents


def main(folder):
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        trail, intents = write_ledger(home)
        shutil.copyfile(home / "ledger.sqlite", folder / "ledger.sqlite")
        shutil.copytree(home / "statements", folder / "journal/statements")
        for name in ("specledger.toml", "statement.csv"):
            shutil.copyfile(home / name, folder / "journal" / name)
        queries = {sql: s.cli_json(home, "query", sql) for sql in QUERIES}
        expected = {"audit": s.cli_json(home, "audit"), "queries": queries, "intents": intents}
        s.cli(home, "export", folder / "pack", "--period", "2026", "--size", 1)
        (folder / "verifier.key").write_text(s.cli(home, "key").stdout)
    schemas = {
        name: sha256((s.ROOT / f"schemas/{name}.avsc").read_bytes()).hexdigest()
        for name in catalog.names()
    }
    steps = ({"command": command, "result": result} for command, result in trail)
    (folder / "trail.jsonl").write_text(s.json_lines(steps))
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    (folder / "schemas.json").write_text(json.dumps(schemas, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
