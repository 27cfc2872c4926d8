"""The command vocabulary: each op's fields, and what makes them well formed.

A command's hash leaves out the fields that are at their defaults. So an optional field can be
added, but changing a default would turn old retries into conflicts.
"""

from datetime import date, datetime
from operator import attrgetter
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

TEXT_LENGTH_MAX = 4_096

type Name = Annotated[str, Meta(min_length=1, max_length=TEXT_LENGTH_MAX)]
type Text = Annotated[str, Meta(max_length=TEXT_LENGTH_MAX)]
type Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
type Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]
type Milliseconds = Annotated[int, Meta(ge=1, le=10**12)]
type Versions = dict[Name, str]
type ToolClass = Literal[
    "PURE_READ", "ISOLATED_COMPUTE", "DRY_RUN_VERIFIED", "BOUNDED_HOLD", "FORBIDDEN"
]
type NextState = Literal["RUNNING", "PREPARED", "VALIDATED", "PROMOTABLE"]
type Time = Annotated[datetime, Meta(tz=True)]
type SourceName = Annotated[str, Meta(pattern=r"\A[\w.-]{1,100}\Z")]
type BreakKind = Literal[
    "still_held",
    "unpromoted_effect",
    "failed_but_applied",
    "duplicate",
    "amount_mismatch",
    "unknown_to_ledger",
    "missing_downstream",
    "undo_missing",
    "unknown_refund",
    "chargeback",
    "stuck",
]

MAIN_STEP = "main"


class Fields(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class Command(Fields, tag_field="op"):
    id: str

    @property
    def op(self) -> str:
        return str(self.__struct_config__.tag)


class Evidence(Fields):
    kind: Name
    ref: Name


class Limit(Fields):
    max_amount: Count
    max_outstanding: Count


class HoldTerms(Fields):
    auto_expiry: bool
    query_by_id: bool
    idempotent_release: bool
    limits: dict[Name, Limit]
    provider_ttl_ms: Milliseconds | None = None


class PolicyEntry(Fields, kw_only=True):
    tool: Name
    digest: Name
    tool_class: ToolClass = field(name="class")
    traffic: Annotated[int, Meta(ge=0, le=100)]
    max_ttl_ms: Milliseconds
    evidence: list[Evidence]
    hold: HoldTerms | None = None
    commits_with: Name | None = None
    needs_approval: bool = False
    reinstate: list[Name] = []
    second_person_above: dict[Name, Count] = {}

    def __post_init__(self) -> None:
        if self.commits_with == self.tool:
            self.commits_with = None  # The default, spelled out.


class PublishPolicy(Command, tag="publish_policy"):
    tools: list[PolicyEntry]
    expected_generation: Count | None = None

    def __post_init__(self) -> None:
        for attribute in ("tool", "digest"):
            seen = set()
            for index, tool in enumerate(self.tools):
                name = getattr(tool, attribute)
                if name in seen:
                    raise ValueError(
                        f"{name!r} is listed twice - at `$.tools[{index}].{attribute}`"
                    )
                seen.add(name)


class ReportViolation(Command, tag="report_violation"):
    tool_digest: Name
    kind: Name
    detail: Text
    forbid_all: bool = False


class SetPlan(Command, tag="set_plan"):
    run: Name
    principal: Name
    revision: Positive


class SetVersions(Command, tag="set_versions"):
    versions: Versions


class IssueTicket(Command, tag="issue_ticket", kw_only=True):
    run: Name
    revision: Positive
    branch: Name
    step: Name = MAIN_STEP
    principal: Name
    tool_digest: Name
    input_digest: Name
    base_versions: Versions = {}
    sandbox: Name
    budget: dict[Name, Count] = {}
    ttl_ms: Milliseconds

    def __post_init__(self) -> None:
        if self.step == MAIN_STEP:
            self.step = MAIN_STEP  # msgspec knows a default by identity.


class IssueHold(IssueTicket, tag="issue_hold", kw_only=True):
    resource: Name
    amount: Positive
    unit: Name
    arguments: dict[str, Any] | None = None
    provider_ttl_ms: Milliseconds | None = None


class IssueDirectHold(Command, tag="issue_direct_hold", kw_only=True):
    run: Name
    revision: Positive
    branch: Name
    principal: Name
    tool: Name
    tool_digest: Name
    commits_with: Name
    input_digest: Name
    sandbox: Name
    ttl_ms: Milliseconds
    resource: Name
    amount: Positive
    unit: Name
    arguments: dict[str, Any] | None = None
    provider_ttl_ms: Milliseconds | None = None
    approval: Name | None = None
    made_at: Time | None = None

    def __post_init__(self) -> None:
        _check_years(self)


AnyHold = IssueHold | IssueDirectHold


class TakeHold(Command, tag="take_hold"):
    hold: Name
    lease_ms: Milliseconds


class RecordPlacement(Command, tag="record_placement"):
    hold: Name
    ref: Name


class StoredResult(Fields):
    value: Any
    provenance: dict[str, Any] = {}


_PREPARED_FIELDS = ("result_digest", "intent", "spent", "result", "fresh_ms")
_prepared_fields = attrgetter(*_PREPARED_FIELDS)
_NONE_GIVEN = (None,) * len(_PREPARED_FIELDS)


class Advance(Command, tag="advance"):
    ticket: Name
    generation: Positive
    to: NextState
    result_digest: Name | None = None
    intent: dict[str, Any] | None = None
    spent: dict[Name, Count] | None = None
    result: StoredResult | None = None
    fresh_ms: Milliseconds | None = None

    def __post_init__(self) -> None:
        if self.to == "PREPARED":
            if self.result_digest is None and self.result is None:
                raise ValueError("required when going to PREPARED - at `$.result_digest`")
            if self.result_digest is not None and self.result is not None:
                raise ValueError("give a result or its digest, not both - at `$.result`")
            if self.fresh_ms is not None and self.result is None:
                raise ValueError("it needs a result - at `$.fresh_ms`")
            self.spent = self.spent or None
            return
        if _prepared_fields(self) != _NONE_GIVEN:
            name = next(name for name in _PREPARED_FIELDS if getattr(self, name) is not None)
            raise ValueError(f"only the step to PREPARED takes it - at `$.{name}`")


class Discard(Command, tag="discard"):
    ticket: Name
    reason: Name


class Decide(Command, tag="decide"):
    run: Name
    revision: Positive
    principal: Name
    branch: Name
    approval: Name | None = None


class Promote(Command, tag="promote"):
    run: Name
    revision: Positive
    principal: Name
    decision: Name
    tickets: dict[Name, Positive]
    base_versions: Versions = {}


class ReleaseHold(Command, tag="release_hold"):
    receipt: Name
    reason: Name
    again: bool = False


class ConfirmRelease(Command, tag="confirm_release"):
    hold: Name
    ref: Name


class Expire(Command, tag="expire"):
    pass


class ResetClock(Command, tag="reset_clock"):
    reason: Name


class ClaimEffect(Command, tag="claim_effect"):
    effect: Name
    lease_ms: Milliseconds


class RecordEffect(Command, tag="record_effect"):
    effect: Name
    outcome: Literal["applied", "failed"]
    ref: Name | None = None
    attempt: Positive | None = None
    amount: Positive | None = None


class RecordPending(Command, tag="record_pending"):
    effect: Name
    ref: Name | None = None


class ReverseEffect(Command, tag="reverse_effect"):
    effect: Name
    reason: Name


class ResumeEffect(Command, tag="resume_effect"):
    effect: Name
    reason: Name


class Compensate(Command, tag="compensate"):
    effect: Name
    reason: Name
    amount: Positive | None = None
    expected_left: Positive | None = None


class PlannedUndo(Fields):
    effect: Name | None = None
    key: Name | None = None
    amount: Positive | None = None
    expected_left: Positive | None = None

    def __post_init__(self) -> None:
        if (self.effect is None) == (self.key is None):
            raise ValueError("name an effect or a break's key, and not both")


class ProposeUndos(Command, tag="propose_undos"):
    reason: Name
    undos: Annotated[list[PlannedUndo], Meta(min_length=1)]


class ApproveUndos(Command, tag="approve_undos"):
    proposal: Name


class RejectUndos(Command, tag="reject_undos"):
    proposal: Name
    reason: Name


class Erase(Command, tag="erase"):
    reason: Name
    run: Name | None = None
    principal: Name | None = None
    force: bool = False

    def __post_init__(self) -> None:
        if (self.run is None) == (self.principal is None):
            raise ValueError("name a run or a principal, and not both - at `$.run`")


class RecordRestore(Command, tag="record_restore"):
    source: Name


class SettleFinding(Command, tag="settle_finding"):
    receipt: Name
    reason: Name


class RotateKey(Command, tag="rotate_key"):
    verifier_key: Annotated[str, Meta(pattern=r"\A[\w/]{1,100}\+[0-9a-f]{8}\+[A-Za-z0-9+/]{44}\Z")]
    reason: Name


def _check_years(fields: Fields) -> None:
    for name in fields.__struct_fields__:
        value = getattr(fields, name)
        if isinstance(value, datetime) and not 1 < value.year < 9999:
            raise ValueError(f"the year is out of range - at `$.{name}`")


class ToolUse(Fields):
    calls: Count
    wasted: Count


class Observation(Fields, kw_only=True):
    run: Name
    kind: Literal["branches", "run_ahead", "session"]
    mode: Literal["speculated", "control", "normal", "shadow", "silent"]
    outcome: Literal["hit", "miss", "aborted", "none"]
    started_at: Time
    ended_at: Time
    completed_at: Time | None = None
    accepted_at: Time | None = None
    reason: Name | None = None
    boundary: Name | None = None
    pipelined: bool = False
    tools: dict[Name, ToolUse] = {}
    tokens: Count = 0
    wasted_tokens: Count = 0

    def __post_init__(self) -> None:
        _check_years(self)


class RecordObservations(Command, tag="record_observations"):
    observations: Annotated[list[Observation], Meta(min_length=1)]


class RecordTrace(Command, tag="record_trace"):
    run: Name
    revision: Positive
    principal: Name
    trace_id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]


class Timed(Command):
    """A command with times in it. It is not an op itself."""

    def __post_init__(self) -> None:
        _check_years(self)


class StartCall(Timed, tag="start_call"):
    run: Name
    principal: Name
    tool: Name
    input_digest: Name
    started_at: Time
    revision: Positive = 1
    branch: Name | None = None
    tool_digest: Name | None = None


class EndCall(Timed, tag="end_call"):
    call: Name
    outcome: Literal["returned", "raised", "cancelled"]
    ended_at: Time
    error: Name | None = None


class RecordReconciliation(Timed, tag="record_reconciliation"):
    source: SourceName
    statement_digest: Name
    rows: Count
    ledger_position: Count
    taken_at: Time
    zone: Name
    grace_seconds: Count
    complete: bool
    open_breaks: Count
    since: Time | None = None
    until: Time | None = None
    tools: list[Name] = []
    lag_seconds: Count | None = None
    settings_digest: Name | None = None
    missing_days: list[date] = []
    stale: bool = False
    live: bool = False


class VoidReconciliation(Command, tag="void_reconciliation"):
    source: SourceName
    reconciliation: Name
    reason: Name


class RowTotal(Fields):
    kind: Name
    rows: Count
    unit: Name | None = None
    amount: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None


class RecordStatement(Timed, tag="record_statement"):
    source: SourceName
    reconciliation: Name
    name: Name
    rows: Count
    until: Time
    complete: bool
    since: Time | None = None
    digest: Name | None = None
    stamp: Name | None = None
    rows_digest: Name | None = None
    first_at: Time | None = None
    last_at: Time | None = None
    totals: list[RowTotal] = []


class EraseStatements(Timed, tag="erase_statements"):
    source: SourceName
    until: Time
    reason: Name


class ReportBreak(Timed, tag="report_break"):
    source: SourceName
    kind: BreakKind
    subject: Name
    detail: Name
    reconciliation: Name
    occurred_at: Time | None = None
    ticket: Name | None = None
    excess: Positive | None = None
    unit: Name | None = None
    doubt: Name | None = None


class CloseBreak(Command, tag="close_break"):
    key: Name
    reconciliation: Name | None = None
    reason: Name | None = None

    def __post_init__(self) -> None:
        if self.reconciliation is None and self.reason is None:
            raise ValueError("give a reconciliation or a reason - at `$.reason`")


class AcceptBreak(Timed, tag="accept_break"):
    key: Name
    reason: Name
    until: Time


class CompensateBreak(Command, tag="compensate_break"):
    key: Name
    reason: Name
    amount: Positive | None = None
    expected_left: Positive | None = None


class RecordJob(Timed, tag="record_job"):
    job: Name
    cron: Name
    zone: Name
    scheduled_at: Time
    started_at: Time
    missed: Count
    exit_status: Count


class GateCheck(Fields):
    name: Name
    ok: bool
    measured: Text


class RecordGate(Command, tag="record_gate"):
    checks: Annotated[list[GateCheck], Meta(min_length=1)]
    ledger_position: Count
    tool_digest: Name | None = None


_KINDS: list[type[Command]] = [
    *Command.__subclasses__(),
    *Timed.__subclasses__(),
    IssueHold,
    IssueDirectHold,
]
OPS = {str(kind.__struct_config__.tag): kind for kind in _KINDS if kind is not Timed}
