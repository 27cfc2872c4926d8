"""Turning a comparison into commands."""

from collections import Counter
from datetime import date
from typing import Any

import msgspec

from ledger import Ledger
from ledger.errors import Code
from ledger.model.ids import new_id
from ledger.model.results import Result, require_answers, require_ok
from ledger.reads import lookups
from reconciliation.comparison import Fix, Found, Leak
from reconciliation.terms import Terms

_FIGURES = ("detail", "excess", "doubt")
_SHOWN = (
    "key", "kind", "id", "detail", "ticket", "excess", "unit", "doubt", "first_seen_at",
    "age_seconds",
)  # fmt: skip


class Report(msgspec.Struct, kw_only=True):
    ok: bool = True
    # None if nothing was recorded.
    reconciliation: str | None = None
    source: str
    statement_digest: str
    rows: int
    ledger_position: int
    complete: bool
    breaks: list[dict[str, Any]] = []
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
    # All the rows that were read, skipped ones too, by kind and unit.
    totals: list[dict[str, Any]] = []
    # By unit, the rows of direct holds that an earlier release took with no record.
    unrecorded: list[dict[str, Any]] = []
    # The rest is for a journal. First the names of the files that were taken, and passed over.
    files: list[str] = []
    already_read: list[str] = []
    # The rows that were known already, and the foreign ones that `skip_unmatched` passes over.
    repeated_rows: int = 0
    unmatched_skipped: int = 0
    missing_days: list[date] = []
    # The run read nothing new. It is `stale` if something new was due.
    nothing_new: bool = False
    stale: bool = False
    settings_digest: str | None = None

    @property
    def is_clean(self) -> bool:
        return not (self.breaks or self.missing_days or self.nothing_new)


def apply_fixes(ledger: Ledger, fixes: list[Fix], reconciliation: str) -> Counter[str]:
    def command(fix: Fix) -> dict[str, object]:
        match fix.fix:
            case "settle":
                outcome = {"outcome": "applied", "attempt": fix.attempts, "ref": reconciliation}
                return {"op": "record_effect", "effect": fix.id, **outcome}
            case "reverse":
                reason = f"{reconciliation} found that it had failed"
                return {"op": "reverse_effect", "effect": fix.id, "reason": reason}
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
    files: list[dict[str, object]],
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
        if old is None or any(old[name] != getattr(new, name) for name in _FIGURES):
            fields = msgspec.structs.asdict(new)
            known[new.key] = {**(old or first_sight), **fields, "state": "open"}
            del fields["key"], fields["name"]
            fields.update(id=new_id("break"), subject=new.id, source=terms.source, **run)
            changes.append({"op": "report_break", **fields})
        known[new.key]["id"] = new.name

    for row in known.values():
        shown = {name: row[name] for name in _SHOWN}
        if row["state"] == "open":
            report.breaks.append(shown)
        else:
            report.accepted.append({**shown, "accepted_until": row["accepted_until"]})
    report.ok = report.is_clean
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
        "lag_seconds": None if terms.lag is None else int(terms.lag.total_seconds()),
        "settings_digest": report.settings_digest,
        "missing_days": report.missing_days,
        "stale": report.stale,
        "live": terms.live,
    }
    # The run goes last, so that one which is recorded has all its breaks and files recorded.
    for result in _apply(ledger, [*changes, *files]):
        if result.get("code") != Code.BREAK_CLOSED:  # Someone has just closed it by hand.
            require_ok(result)
    require_ok(*_apply(ledger, [summary]))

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
