"""What the rules need to remember. All of it can be rebuilt from the log."""

from typing import Literal

from msgspec import Struct

from ledger.model.events import Downstream, HoldState, ProposedUndo, PublishedTool, Sweep
from ledger.model.instants import Instant

# Raise this when a record or the fold changes: snapshots of another layout are rebuilt.
LAYOUT = 15

type TicketState = Literal[
    "ISSUED", "RUNNING", "PREPARED", "VALIDATED", "PROMOTABLE", "PROMOTED", "DISCARDED", "EXPIRED"
]
type EffectState = Literal["pending", "withheld", "unknown", "applied", "failed"]
type Owner = Literal["run", "principal"]

LIVE_STATES = ("ISSUED", "RUNNING", "PREPARED", "VALIDATED", "PROMOTABLE")


class Record(Struct, array_like=True, gc=False):
    pass


class Head(Record):
    """The end of the log, and the few facts that belong to no key."""

    position: int = 0
    hash: bytes = bytes(32)
    log_bytes: int = 0
    time: Instant | None = None
    ledger_id: str | None = None
    import_closed: bool = False
    schemas: set[str] = set()
    leases_ended_position: int = 0
    expiries_since_command: int = 0
    live_tickets: int = 0
    unverified_holds: int = 0
    holds_by_state: dict[str, int] = {}
    effects_by_state: dict[str, int] = {}
    refusals_by_code: dict[str, int] = {}
    restored_position: int = 0
    # The id of the latest restore. Two restores of one backup have the same position.
    restore: str | None = None
    last_imported_position: int = 0
    # The latest `CommandPaused`.
    paused_position: int | None = None
    paused_sweeps: list[Sweep] = []
    paused_op: str | None = None


class Policy(Record):
    generation: int
    digest: str
    tools_by_digest: dict[str, PublishedTool]


class Decision(Record):
    id: str
    position: int
    branch: str
    approval: str | None


class Run(Record):
    principal: str
    revision: int
    has_earlier_revision: bool
    # Each branch's steps in this revision, in the order first issued, and their newest tickets.
    branches: dict[str, dict[str, str]] = {}
    decision: Decision | None = None
    promotion: str | None = None

    def newest_ticket(self, branch: str, step: str) -> str | None:
        steps = self.branches.get(branch)
        return None if steps is None else steps.get(step)


class Hold(Record):
    resource: str
    amount: int
    unit: str
    issued_at: Instant
    # When it expires: with its ticket, or later if its provider keeps its own schedule.
    held_until: Instant
    arguments_digest: str | None
    is_direct: bool
    ref: str | None = None
    state: HoldState = "outstanding"
    downstream: Downstream = "held"
    receipt: str | None = None
    effect_failed: bool = False


class Ticket(Record):
    id: str
    position: int
    run: str
    revision: int
    branch: str
    step: str
    generation: int
    tool: str
    tool_digest: str
    commits_with: str
    base_versions: dict[str, str]
    budget: dict[str, int]
    expires_at: Instant
    hold: Hold | None = None
    state: TicketState = "ISSUED"
    dropped: bool = False
    intent_digest: str | None = None
    prepared_position: int = 0
    has_result: bool = False
    fresh_until: Instant | None = None
    effect: str | None = None
    erased: bool = False
    has_call_ended: bool = False
    # The total of its undos that failed after the downstream had accepted them.
    undone_in_vain: int = 0
    # The ticket that stored a body before this one did, for its run and for its principal.
    earlier_bodies: dict[Owner, str | None] | None = None
    discarded_by: str | None = None

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_STATES

    @property
    def keeps_bodies(self) -> bool:
        was_deleted = self.erased or self.state in ("DISCARDED", "EXPIRED")
        return self.earlier_bodies is not None and not was_deleted

    @property
    def deadline(self) -> Instant | None:
        """When the ticket or its hold will expire, or None if neither still can."""
        if self.is_live:
            return self.expires_at
        hold = self.hold
        return hold.held_until if hold is not None and hold.state == "outstanding" else None

    @property
    def is_direct(self) -> bool:
        return self.hold is not None and self.hold.is_direct


class DirectCall(Record):
    principal: str
    has_ended: bool = False


class Proposal(Record):
    actor: str
    reason: str
    undos: list[ProposedUndo]
    is_open: bool = True


class Outstanding(Record):
    count: int
    amount: int


class ReportedVersion(Record):
    version: str
    # Of the latest report, and of the latest that gave a different version, or 0.
    position: int
    other_position: int

    def last_against(self, version: str) -> int:
        """The position of the latest report of any other version, or 0."""
        return self.other_position if version == self.version else self.position


class Release(Record):
    """The outbox's entry for a hold."""

    hold: str
    position: int
    imported: bool
    is_open: bool = True


class Break(Record):
    key: str
    position: int
    kind: str
    subject: str
    detail: str
    first_seen_at: Instant
    ticket: str | None
    excess: int | None
    unit: str | None
    doubt: str | None
    is_open: bool = True
    accepted_until: Instant | None = None


class FailedUndos(Record):
    """A ticket's undos that the downstream did not carry out. Someone may be owed money."""

    position: int
    # What later undos have not made up for, by the failed undo's id, oldest first.
    owed: dict[str, int]

    @property
    def is_open(self) -> bool:
        return bool(self.owed)


class Shortfall(Record):
    """The files that a source lacked at its latest reconciliation."""

    source: str
    position: int
    missing_days: list[str]
    stale: bool

    @property
    def is_open(self) -> bool:
        return bool(self.missing_days) or self.stale


class JobRun(Record):
    position: int
    scheduled_at: Instant
    finished_at: Instant
    exit_status: int


class Effect(Record):
    id: str
    position: int
    ticket: str
    tool: str
    # The most that a hold's effect may take, or what an undo gives back.
    amount: int | None
    unit: str | None
    imported: bool
    undoes: str | None = None
    is_for_break: bool = False
    changed_position: int = 0
    state: EffectState = "pending"
    # The promotion's next effect, and whether an earlier effect is not yet applied.
    next: str | None = None
    must_wait: bool = False
    attempts: int = 0
    claim_position: int = 0
    lease_ends_at: Instant = 0
    taken: int | None = None
    ref: str | None = None
    is_pending: bool = False
    # It was applied, and failed afterwards.
    is_reversed: bool = False
    undos: list[str] = []
    next_undo: int = 1
    # For an undo: how much of it stands in for earlier ones that failed.
    makes_up: int = 0
    # What the undos that have not failed add up to. With no hold, the whole counts as 1.
    undone: int = 0

    @property
    def has_ended(self) -> bool:
        return self.state in ("applied", "failed")

    @property
    def is_running(self) -> bool:
        return self.state in ("pending", "unknown")

    @property
    def is_holds_own(self) -> bool:
        return self.amount is not None and self.undoes is None
