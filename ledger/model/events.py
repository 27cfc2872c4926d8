"""The facts that the ledger records: one class for each type. Its schema documents the fields."""

from typing import Literal

from msgspec import Struct

from ledger.model.instants import Instant

# The whole log is one `eventsourcing` stream, whose version is the position.
STREAM = "ledger"

type HoldState = Literal["outstanding", "promoted", "released", "expired"]
type Downstream = Literal["held", "asked", "clear"]


class Event(Struct, kw_only=True, gc=False):
    """A rule states the fact. The writer fills in these common fields as it records it."""

    previous_hash: bytes = b""
    position: int = 0
    at: Instant = 0
    actor: str = ""
    command: str = ""
    ends_command: bool = False
    imported: bool = False
    content_hash: bytes = b""

    @property
    def originator_id(self) -> str:
        return STREAM

    @property
    def originator_version(self) -> int:
        return self.position


class Version(Struct, gc=False):
    resource: str
    version: str


class Quantity(Struct, gc=False):
    name: str
    value: int


class Evidence(Struct):
    kind: str
    ref: str


class Limit(Struct):
    unit: str
    max_amount: int
    max_outstanding: int


class HoldTerms(Struct):
    auto_expiry: bool
    query_by_id: bool
    idempotent_release: bool
    limits: list[Limit]
    provider_ttl_ms: int | None = None


class PublishedTool(Struct):
    tool: str
    digest: str
    tool_class: str
    traffic: int
    max_ttl_ms: int
    evidence: list[Evidence]
    hold: HoldTerms | None
    commits_with: str
    needs_approval: bool
    reinstate: list[str]
    second_person_above: list[Quantity] = []


class PromotedTicket(Struct, gc=False):
    ticket: str
    generation: int
    has_effect: bool


class ToolUse(Struct, gc=False):
    tool: str
    calls: int
    wasted: int


class LedgerOpened(Event):
    ledger_id: str
    format: int
    verifier_key: str


class LedgerRestored(Event):
    source: str


class FindingSettled(Event):
    subject: str
    reason: str


class KeyRotated(Event):
    verifier_key: str
    reason: str


class SchemaPublished(Event):
    name: str
    fingerprint: str
    schema: str


class CommandRefused(Event):
    op: str
    code: str
    message: str
    run: str | None
    principal: str | None
    subjects: list[str]
    had_intent: bool


class Sweep(Struct):
    action: str
    run: str | None = None
    tools: list[str] = []
    tool_digests: list[str] = []
    next: str | None = None


class CommandPaused(Event):
    op: str
    sweeps: list[Sweep]
    first_position: int = 0


class CommandRepeated(Event):
    op: str
    subject: str


class ExpiriesChecked(Event):
    expired: int


class ClockReset(Event):
    reason: str
    was_at: Instant


class SpeculationPolicy(Event):
    generation: int
    digest: str
    violation: str | None
    tools: list[PublishedTool]


class PolicyKept(Event):
    generation: int


class ViolationReported(Event):
    tool: str
    tool_digest: str
    kind: str
    detail: str
    generation: int


class PlanSet(Event):
    run: str
    revision: int
    principal: str


class VersionsReported(Event):
    versions: list[Version]
    principals: list[str] = []


class SpeculationTicket(Event):
    ticket: str
    run: str
    revision: int
    principal: str
    branch: str
    step: str
    generation: int
    tool: str
    tool_digest: str
    policy_generation: int
    policy_digest: str
    input_digest: str
    base_versions: list[Version]
    sandbox: str
    budget: list[Quantity]
    expires_at: Instant


class HoldTicket(SpeculationTicket):
    resource: str
    amount: int
    unit: str
    outstanding_count: int
    outstanding_amount: int
    held_until_at: Instant | None = None
    arguments_digest: str | None = None
    direct: bool = False
    commits_with: str | None = None
    approval: str | None = None
    made_at: Instant | None = None


class HoldPlaced(Event):
    hold: str
    ref: str


class HoldTaken(Event):
    hold: str
    effect: str


class CallStarted(Event):
    call: str
    run: str
    revision: int
    principal: str
    branch: str | None
    tool: str
    tool_digest: str | None
    input_digest: str
    started_at: Instant


class CallEnded(Event):
    call: str
    outcome: str
    error: str | None
    ended_at: Instant


class TicketAdvanced(Event):
    ticket: str
    generation: int
    state: Literal["RUNNING", "VALIDATED", "PROMOTABLE"]


class TicketPrepared(Event):
    ticket: str
    generation: int
    result_digest: str
    intent_digest: str | None
    spent: list[Quantity]


class ResultStored(Event):
    ticket: str
    fresh_until_at: Instant | None


class TicketDropped(Event):
    ticket: str
    reason: str


class TicketDiscarded(Event):
    ticket: str
    cause: str


class TicketExpired(Event):
    ticket: str
    expired_at: Instant


class TicketPromoted(Event):
    ticket: str
    generation: int


class BranchDecided(Event):
    run: str
    revision: int
    principal: str
    branch: str
    approval: str | None


class PromotionReceipt(Event):
    run: str
    revision: int
    principal: str
    decision: str
    branch: str
    approval: str | None
    tickets: list[PromotedTicket]
    base_versions: list[Version]


class HoldEnded(Event):
    """What the three endings of a hold share. It has no schema of its own."""

    hold: str
    resource: str
    amount: int
    unit: str
    outstanding_count: int
    outstanding_amount: int


class HoldPromoted(HoldEnded):
    pass


class HoldReleased(HoldEnded):
    pass


class HoldExpired(HoldEnded):
    expired_at: Instant


class ReleaseOrdered(Event):
    hold: str
    reason: str
    again: bool
    state: HoldState
    downstream: Downstream


class ReleaseAsked(Event):
    hold: str
    cause: str


class ReleaseReceipt(Event):
    hold: str
    ref: str
    state: HoldState
    receipt: str


class EffectQueued(Event):
    effect: str
    ticket: str
    tool: str
    after: str | None
    base_versions: list[Version]
    intent_digest: str | None
    amount: int | None
    unit: str | None


class EffectClaimed(Event):
    effect: str
    attempt: int
    lease_ends_at: Instant


class EffectApplied(Event):
    effect: str
    ref: str | None
    attempt: int | None
    amount: int | None


class EffectFailed(Event):
    effect: str
    ref: str | None
    attempt: int | None
    caused_by: str | None


class EffectPending(Event):
    effect: str
    ref: str | None


class EffectReversed(Event):
    effect: str
    reason: str
    amount: int | None
    unit: str | None


class EffectWithheld(Event):
    effect: str


class EffectResumed(Event):
    effect: str
    reason: str
    state: Literal["pending", "unknown"]


class UndoQueued(Event):
    effect: str
    undoes: str
    ticket: str
    tool: str
    amount: int | None
    unit: str | None
    reason: str


class ProposedUndo(Struct, gc=False):
    target: str
    is_break: bool
    ticket: str
    amount: int | None
    unit: str | None
    left: int


class UndosProposed(Event):
    reason: str
    undos: list[ProposedUndo]


class UndosApproved(Event):
    proposal: str
    effects: list[str]


class UndosRejected(Event):
    proposal: str
    reason: str


class ErasureOrdered(Event):
    run: str | None
    principal: str | None
    reason: str
    erased: int


class BodiesErased(Event):
    ticket: str


class ReconciliationRan(Event):
    source: str
    statement_digest: str
    rows: int
    ledger_position: int
    taken_at: Instant
    since_at: Instant | None
    until_at: Instant | None
    zone: str
    grace_seconds: int
    complete: bool
    tools: list[str]
    open_breaks: int
    lag_seconds: int | None
    settings_digest: str | None
    missing_days: list[str]
    stale: bool
    live: bool


class ReconciliationVoided(Event):
    source: str
    reconciliation: str
    reason: str


class StatementTotal(Struct, gc=False):
    kind: str
    unit: str | None
    rows: int
    amount: int | None


class StatementTaken(Event):
    source: str
    reconciliation: str
    name: str
    digest: str | None
    stamp: str | None
    rows: int
    rows_digest: str | None
    first_at: Instant | None
    last_at: Instant | None
    since_at: Instant | None
    until_at: Instant
    complete: bool
    totals: list[StatementTotal]


class StatementsErased(Event):
    source: str
    until_at: Instant
    reason: str


class BreakFound(Event):
    key: str
    source: str
    kind: str
    subject: str
    detail: str
    reconciliation: str
    first_seen_at: Instant
    occurred_at: Instant | None
    ticket: str | None
    tool: str | None
    excess: int | None
    unit: str | None
    doubt: str | None


class BreakClosed(Event):
    key: str
    reconciliation: str | None
    reason: str | None


class BreakAccepted(Event):
    key: str
    reason: str
    until_at: Instant


class BreakUndoQueued(Event):
    effect: str
    key: str
    undoes: str
    ticket: str
    tool: str
    amount: int | None
    unit: str | None
    reason: str


class JobRan(Event):
    job: str
    cron: str
    zone: str
    scheduled_at: Instant
    started_at: Instant
    missed: int
    exit_status: int


class SpeculationObserved(Event):
    run: str
    kind: str
    mode: str
    outcome: str
    reason: str | None
    boundary: str | None
    pipelined: bool
    started_at: Instant
    completed_at: Instant | None
    accepted_at: Instant | None
    ended_at: Instant
    tools: list[ToolUse]
    tokens: int
    wasted_tokens: int


class TraceLinked(Event):
    run: str
    revision: int
    principal: str
    trace_id: str


class GateCheck(Struct):
    name: str
    ok: bool
    measured: str


class GateJudged(Event):
    tool_digest: str | None
    ledger_position: int
    ok: bool
    checks: list[GateCheck]


def version_list(versions: dict[str, str]) -> list[Version]:
    return [Version(*pair) for pair in sorted(versions.items())] if versions else []


def quantity_list(quantities: dict[str, int]) -> list[Quantity]:
    return [Quantity(*pair) for pair in sorted(quantities.items())] if quantities else []


def effect_id(promotion: str, ticket: str) -> str:
    return f"{promotion}/{ticket}"
