"""A ledger whose first quarter of 2026 has one of everything that an auditor asks about."""

from datetime import UTC, datetime

import scenario as s
from ledger import Ledger

BREAK = "bank/unpromoted_effect/rival"
SMALLER = {**s.TERMS, "limits": {"EUR": {"max_amount": 400, "max_outstanding": 1000}}}
LONG = {"max_ttl_ms": 10**11}
SEAT, PAY = (
    s.tool("seat", "BOUNDED_HOLD", commits_with="book", **LONG),
    s.tool("pay", needs_approval=True),
)


def run(name, principal="ann"):
    return {"run": name, "principal": principal}


def booking(name, amount, **fields):
    """A run whose one hold, `<name>-hold`, is promoted by `<name>-won`."""
    return [
        s.plan(**run(name, **fields)),
        *s.ready(s.hold(f"{name}-hold", amount=amount, **run(name, **fields))),
        s.decide(f"{name}-choice", **run(name, **fields)),
        s.promote(
            f"{name}-hold", id=f"{name}-won", decision=f"{name}-choice", **run(name, **fields)
        ),
    ]


def job(scheduled_at, missed=0, exit_status=0):
    times = {"scheduled_at": scheduled_at, "started_at": scheduled_at}
    schedule = {"job": "weekly", "cron": "0 3 * * 1", "zone": "UTC"}
    return s.command("record_job", **schedule, **times, missed=missed, exit_status=exit_status)


HISTORY = [
    s.policy(SEAT, PAY, id="first-policy"),
    s.plan(**run("old")),
    s.hold("carried", amount=10, ttl_ms=10**10, **run("old")),  # Until 2026-03-26.
    s.hold("kept", amount=20, branch="b", ttl_ms=10**11, **run("old")),
]
STEPS = [
    ("2026-01-01T00:00:00", "agent", [
        s.plan("trip-plan", **run("trip")),
        *s.ready(s.hold("seat", step="seat", **run("trip")), intent={"card": "4111"}),
        *s.ready(s.ticket("fee", tool_digest="#pay", **run("trip")), intent={}),
        *s.ready(s.hold("rival", branch="b", amount=50, **run("trip"))),
    ]),
    ("2026-01-01T00:10:00", "sam", [
        s.decide("choice", approval="case-7", **run("trip")),
        s.promote("seat", "fee", id="won", decision="choice", **run("trip")),
        {**s.promote("rival", decision="choice", **run("trip")), "id": "too-late"},
    ]),
    ("2026-01-01T00:11:30", "worker", [
        s.confirm("rival", "freed"),
        s.claim("won/seat"),
        s.record("won/seat", "applied", amount=80, ref="booking-1", attempt=1),
        s.claim("won/fee"),
    ]),
    ("2026-01-05T03:01:00", "worker", [job("2026-01-05T03:00:00Z")]),
    ("2026-01-26T03:01:00", "worker", [job("2026-01-26T03:00:00Z", missed=2, exit_status=3)]),
    ("2026-02-01T00:00:00", "agent", [
        *booking("second", 200, principal="bob"),
        *booking("third", 300, principal="bob"),
        s.hold("too-big", amount=501, **run("old")),
    ]),
    ("2026-02-02T00:00:00", "olga", [
        s.violation("seat", "leak"),
        s.resume("second-won/second-hold"),
        s.record("second-won/second-hold", "applied"),
        s.record("third-won/third-hold", "failed", ref="not wanted"),
        s.compensate("won/seat", amount=30),
        s.record("won/seat/undo/1", "applied"),
        s.report_break("rival", ticket="rival", excess=50, unit="EUR"),
        s.command("accept_break", key=BREAK, reason="disputed", until="2026-05-01T00:00:00Z"),
        s.release("kept"),
    ]),
    ("2026-03-01T00:00:00", "adam", [
        s.policy({**SEAT, "reinstate": ["leak"], "hold": SMALLER}, id="fixed-policy"),
    ]),
    ("2026-04-01T00:00:00", "agent", booking("spring", 400)),
]  # fmt: skip


def write_quarter(home):
    with Ledger.open(home, actor="importer") as ledger:
        results = ledger.import_many([{**c, "at": "2025-12-01T00:00:00Z"} for c in HISTORY])
    for time, actor, commands in STEPS:
        clock = s.Clock(datetime.fromisoformat(time).replace(tzinfo=UTC))
        with Ledger.open(home, clock, actor=actor) as ledger:
            results += ledger.apply_many(commands)
    assert [result["id"] for result in results if not result["ok"]] == ["too-late", "too-big"]
    return home
