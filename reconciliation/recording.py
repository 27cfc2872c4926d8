"""Turning a comparison into commands."""

from collections import Counter
from typing import Any

import msgspec

from ledger import Ledger
from ledger.model.ids import new_id
from ledger.model.results import Result, require_answers, require_ok
from ledger.reads import lookups
from reconciliation.comparison import Fix, Found, Leak, Terms

_SHOWN = ("key", "kind", "id", "detail", "ticket", "excess", "unit", "first_seen_at", "age_seconds")


class Report(msgspec.Struct):
    ok: bool
    # None if nothing was recorded.
    reconciliation: str | None
    source: str
    statement_digest: str
    rows: int
    ledger_position: int
    complete: bool
    breaks: list[dict[str, Any]]
    accepted: list[dict[str, Any]] = []
    closed: list[str] = []
    violations: list[str] = []
    # The tools that those shut, or that a run which is recorded would shut.
    shuts: list[str] = []
    # The keys of the open breaks that this statement neither shows nor proves gone.
    carried_over: list[str] = []
    # By kind of fix: those that were made, and those that `--fix` would make.
    fixed: dict[str, int] = {}
    fixable: dict[str, int] = {}


def apply_fixes(ledger: Ledger, fixes: list[Fix], reconciliation: str) -> Counter[str]:
    def command(fix: Fix) -> dict[str, object]:
        match fix.fix:
            case "settle":
                outcome = {"outcome": "applied", "attempt": fix.attempts, "ref": reconciliation}
                return {"op": "record_effect", "effect": fix.id, **outcome}
            case "confirm":
                return {"op": "confirm_release", "hold": fix.id, "ref": reconciliation}
            case "ask_again":
                reason = f"{reconciliation} found it still held"
                return {"op": "release_hold", "receipt": fix.id, "reason": reason, "again": True}

    results = _apply(ledger, [{"id": new_id("fix"), **command(fix)} for fix in fixes])
    # A refusal means that someone else got there first.
    return Counter(fix.fix for fix, result in zip(fixes, results, strict=True) if result["ok"])


def record(
    ledger: Ledger,
    report: Report,
    terms: Terms,
    found: list[Found],
    leaks: list[Leak],
    known: dict[str, dict[str, Any]],
) -> None:
    """Record the run and what changed, and fill in the report's breaks."""
    run = {"reconciliation": report.reconciliation}
    # First, since a break that is recorded is no longer new.
    changes = list(map(_violation, leaks))
    report.violations = [str(violation["id"]) for violation in changes]
    for key in report.closed:
        changes.append({"op": "close_break", "id": new_id("close"), "key": key, **run})
        del known[key]
    first_sight = {"first_seen_at": None, "age_seconds": 0}
    for new in found:
        old = known.get(new.key)
        if old is None or (old["detail"], old["excess"]) != (new.detail, new.excess):
            fields = msgspec.structs.asdict(new)
            known[new.key] = {**(old or first_sight), **fields, "state": "open"}
            del fields["key"]
            fields.update(id=new_id("break"), subject=new.id, source=terms.source, **run)
            changes.append({"op": "report_break", **fields})

    for row in known.values():
        shown = {name: row[name] for name in _SHOWN}
        if row["state"] == "open":
            report.breaks.append(shown)
        else:
            report.accepted.append({**shown, "accepted_until": row["accepted_until"]})
    report.ok = not report.breaks
    seen = {new.key for new in found}
    report.carried_over = [row["key"] for row in report.breaks if row["key"] not in seen]
    summary: dict[str, object] = {
        "op": "record_reconciliation",
        "id": report.reconciliation,
        "source": terms.source,
        "statement_digest": report.statement_digest,
        "rows": report.rows,
        "ledger_position": report.ledger_position,
        "taken_at": terms.taken_at,
        "since": terms.since,
        "until": terms.until,
        "zone": terms.zone,
        "grace_seconds": int(terms.grace.total_seconds()),
        "complete": report.complete,
        "tools": terms.tools,
        "open_breaks": len(report.breaks),
    }
    # The run goes last, so that one which is recorded has all its breaks recorded.
    for result in _apply(ledger, [*changes, summary]):
        require_ok(result)

    first_sights = ledger.look_up(lookups.first_sights, source=terms.source)
    for row in report.breaks:
        row["first_seen_at"] = first_sights.get(row["key"], row["first_seen_at"])


def _violation(leak: Leak) -> dict[str, object]:
    terms = {"tool_digest": leak.digest, "kind": "unpromoted_effect", "detail": leak.detail}
    return {"op": "report_violation", "id": new_id("violation"), **terms}


def _apply(ledger: Ledger, commands: list[dict[str, object]]) -> list[Result]:
    results = ledger.apply_many(commands)
    require_answers(results)
    return results
