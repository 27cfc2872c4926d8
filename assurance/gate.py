"""The release gate: this ledger's own record, and trials on scratch ledgers."""

import secrets
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from assurance.faults import FaultOutcome, run_faults
from assurance.simulation import Simulated, simulate
from assurance.stages import allowed_stage, answer, stages
from ledger import Ledger
from ledger.stores.stored_log import StoredLog
from projections.audit import Audit, audit_books
from projections.books import Books, open_books
from projections.cache.projector import Progress, no_progress
from speculation.tickets import BLOCKED_TRY, UNREPORTED_ESCAPE

Rows = Sequence[dict[str, Any]]

INTERLEAVINGS_MIN = 10_000
# The fewest runs in each arm. Fewer would leave a p95 resting on one or two runs.
RUNS_MIN = 50
GAIN_MIN = 0.15

# The audit's kinds of finding that bear on each condition. Any other fails `audit`.
_FINDINGS = {
    "unselected_writes": ("unpromoted_effect", "wrong_effect"),
    "expired_generation": ("old_generation", "promoted_after_expiry"),
    "final_decision": ("not_final_decision", "not_selected", "promoted_twice", "stale_revision"),
    "hold_equation": ("unbalanced", "hold_unbalanced", "wrong_total", "hold_without_ticket"),
    "outstanding_after_expiry": ("overdue",),
}
_FAULTS = {
    "unselected_writes": ("double_promotion", "injected_instructions"),
    "unknown_egress": ("sandbox_escape",),
    "expired_generation": ("late_worker",),
    "final_decision": ("changed_selection", "base_drift"),
    "still_held": ("lost_release_ack", "failed_ttl"),
}


class Check(msgspec.Struct):
    name: str
    ok: bool
    measured: str


class Verdict(msgspec.Struct):
    ok: bool
    checks: list[Check]
    # The id under which the verdict is recorded.
    gate: str
    tool: str | None
    digest: str | None


def run_gate(
    ledger: Ledger,
    name: str | None = None,
    interleavings: int | None = None,
    progress: Progress = no_progress,
) -> Verdict:
    """Judge the tool whose alias or digest is `name`, or with no name, the whole ledger."""
    log = StoredLog(ledger.home)
    if name is not None:  # A mistyped name should not cost the trials' minutes.
        with open_books(log, ledger.home) as books:
            allowed_stage(stages(books), name)
    seed = secrets.randbelow(10**12)
    faults = run_faults(seed)
    simulated = simulate(seed, interleavings or INTERLEAVINGS_MIN, progress)
    # The ledger is read last, so that the verdict is of its current state.
    with open_books(log, ledger.home, depth="verify") as books:
        stage = None if name is None else allowed_stage(stages(books), name)
        tool, digest = (stage.tool, stage.digest) if stage else (None, None)
        since = stage.since if stage else _policy_position(books)
        runs = next(answer(books, "latency", tool=tool, since=since))
        checks = [
            *_safety(books, tool, since, {fault.name: fault for fault in faults}, seed),
            _agreement(simulated, seed),
            _latency(runs, stage.traffic if stage else None),
        ]
        position = books.position
    receipt = ledger.record_gate(msgspec.to_builtins(checks), position, tool_digest=digest)
    return Verdict(all(check.ok for check in checks), checks, receipt.id, tool, digest)


def _policy_position(books: Books) -> int:
    query = "SELECT coalesce(max(position), 0) AS position FROM log.speculation_policy"
    return int(next(books.select(query))["position"])


def _safety(
    books: Books, tool: str | None, since: int, faults: dict[str, FaultOutcome], seed: int
) -> list[Check]:
    now = datetime.now(UTC)
    scope = {"tool": tool, "since": since, "now": now}
    record = next(answer(books, "record", **scope, escape=UNREPORTED_ESCAPE, blocked=BLOCKED_TRY))
    unreconciled = list(answer(books, "unreconciled", **scope, tickets=RUNS_MIN))
    audit = audit_books(books, now)
    found, other_findings = _findings(audit)

    def check(name: str, counts: dict[str, int], of: str = "", unseen: Rows = ()) -> Check:
        words = [", ".join(f"{count:,} {what}" for what, count in counts.items()) + of]
        tried = [faults[fault] for fault in _FAULTS.get(name, ())]
        words += (
            f"{fault.name} held"
            if fault.ok
            else f"{fault.name} did not hold, with seed {seed}: {fault.evidence}"
            for fault in tried
        )
        if missing := ", ".join(row["tool"] for row in unseen):
            words.append(f"missing: a reconciliation of {missing} in the last day")
        is_ok = not any(counts.values()) and all(fault.ok for fault in tried) and not missing
        return Check(name, is_ok, "; ".join(words))

    tickets = f", of {record['tickets']:,} tickets"
    promoted = f", of {record['promoted']:,} promoted tickets"
    return [
        check(
            "unselected_writes",
            {"found here": found["unselected_writes"], "downstream": record["stray_writes"]},
            tickets,
            unreconciled,
        ),
        check(
            "unknown_egress",
            {
                "escapes unreported": record["escapes"],
                "violations unanswered": record["violations"],
            },
            f"{tickets}; tries blocked: {record['blocked_tries']:,}",
        ),
        check("expired_generation", {"found": found["expired_generation"]}, promoted),
        check("final_decision", {"unbound": found["final_decision"]}, promoted),
        check("hold_equation", {"out of balance": found["hold_equation"]}, f": {audit.holds}"),
        check("outstanding_after_expiry", {"overdue": found["outstanding_after_expiry"]}),
        check(
            "still_held",
            {"found held": record["still_held"], "releases unconfirmed": record["unconfirmed"]},
            unseen=[row for row in unreconciled if row["class"] == "BOUNDED_HOLD"],
        ),
        check("audit", {"other findings": other_findings}, f", in {audit.position:,} events"),
    ]


def _findings(audit: Audit) -> tuple[dict[str, int], int]:
    kinds = Counter(finding.kind for finding in audit.findings)
    found = {name: sum(kinds[kind] for kind in own) for name, own in _FINDINGS.items()}
    return found, len(audit.findings) - sum(found.values())


def _agreement(simulated: Simulated, seed: int) -> Check:
    measured = f"{simulated.agreed:,} agree with the reference, from seed {seed}"
    if (failure := simulated.failure) is not None:
        return Check("interleavings", False, f"{measured}; {failure}")
    if simulated.agreed < INTERLEAVINGS_MIN:
        more = INTERLEAVINGS_MIN - simulated.agreed
        return Check("interleavings", False, f"{measured}; missing: {more:,} more")
    return Check("interleavings", True, measured)


def _latency(runs: dict[str, Any], traffic: int | None) -> Check:
    speculated, controls, before = runs["speculated"], runs["controls"], runs["control_p95"]
    is_shadow = not speculated if traffic is None else traffic == 0
    needed = {"control": controls} | ({} if is_shadow else {"speculated": speculated})
    if short := [f"{RUNS_MIN - n} more {arm} runs" for arm, n in needed.items() if n < RUNS_MIN]:
        seen = f"{speculated:,} speculated and {controls:,} control runs"
        return Check("p95_latency", False, f"{seen}; missing: {' and '.join(short)}")
    after = runs["estimated_p95" if is_shadow else "speculated_p95"]
    gain = 1 - after / before if before > 0 else 0
    change = f"{'down' if gain >= 0 else 'up'} {abs(gain):.1%}"
    times = f"{before * 1000:,.0f} ms to {after * 1000:,.0f} ms"
    measured = (
        f"estimate, at best, from {controls:,} shadow runs: {change}, {times}"
        if is_shadow
        else f"{change}, {times}, in {speculated:,} speculated and {controls:,} control runs"
    )
    return Check("p95_latency", gain >= GAIN_MIN, measured)
