"""What the reference model remembers. Times are microseconds."""

from dataclasses import dataclass, field
from typing import Any

# A command, a result or a policy's entry, as it is on the wire.
type Json = dict[str, Any]
# A row of `tickets`, `holds` or `effects`, by its table and its id.
type Rows = dict[tuple[str, str], tuple[object, ...]]

LIVE = ("ISSUED", "RUNNING", "PREPARED", "VALIDATED", "PROMOTABLE")


class Refused(Exception):
    """A refusal by the model. Its one argument is the refusal's code."""


def found[T](records: dict[str, T], id: str) -> T:
    refuse_if(id not in records, "not_found")
    return records[id]


def refuse_if(condition: object, code: str) -> None:
    if condition:
        raise Refused(code)


@dataclass
class Run:
    principal: str
    revision: int
    decision: Json | None = None
    tickets_before_decision: int = 0
    is_promoted: bool = False


@dataclass
class Hold:
    resource: str
    amount: int
    unit: str
    held_until: int
    is_direct: bool = False
    ref: str | None = None
    state: str = "outstanding"
    downstream: str = "held"
    receipt: str | None = None

    def ask_for_release(self) -> None:
        if self.downstream != "clear":
            self.downstream = "asked"


@dataclass(eq=False)
class Ticket:
    id: str
    number: int
    run: str
    revision: int
    branch: str
    step: str
    generation: int
    tool: Json
    base_versions: dict[str, str]
    budget: dict[str, int]
    expires_at: int
    hold: Hold | None
    state: str = "ISSUED"
    has_intent: bool = False
    is_dropped: bool = False
    is_replaced: bool = False
    has_base_moved: bool = False

    @property
    def is_direct(self) -> bool:
        return self.hold is not None and self.hold.is_direct

    @property
    def is_live(self) -> bool:
        return self.state in LIVE

    @property
    def is_outstanding(self) -> bool:
        return self.hold is not None and self.hold.state == "outstanding"

    def discard(self) -> None:
        if self.is_live:
            self.state = "DISCARDED"
            if self.hold:
                self.hold.ask_for_release()


@dataclass(eq=False)
class Effect:
    id: str
    ticket: Ticket
    earlier: list[Effect] = field(default_factory=list)
    is_undo: bool = False
    # What was taken, or what an undo gives back. Without a hold, 1 stands for the whole.
    amount: int = 1
    state: str = "pending"
    attempts: int = 0
    lease_end: int = 0
    was_applied: bool = False
    was_accepted: bool = False
    undos: list[Effect] = field(default_factory=list)

    @property
    def has_ended(self) -> bool:
        return self.state in ("applied", "failed")

    @property
    def hold(self) -> Hold | None:
        return None if self.is_undo else self.ticket.hold

    @property
    def left(self) -> int:
        return self.amount - sum(undo.amount for undo in self.undos if undo.state != "failed")


@dataclass
class Proposal:
    actor: str
    # Each effect, what to give back of it, and what was then left.
    undos: list[tuple[Effect, int, int]]
    is_open: bool = True


@dataclass
class World:
    policy_generation: int
    now: int = 0
    clock: int = 0
    actor: str = "ann"
    authorizer: str = "yes"  # Or "no", or "down".
    tools: dict[str, Json] = field(default_factory=dict)  # In force, by digest.
    aliases: dict[str, str] = field(default_factory=dict)  # The last alias of each digest.
    # The latest report against each name.
    shut: dict[tuple[str, str], str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    runs: dict[str, Run] = field(default_factory=dict)
    tickets: dict[str, Ticket] = field(default_factory=dict)
    effects: dict[str, Effect] = field(default_factory=dict)
    proposals: dict[str, Proposal] = field(default_factory=dict)
    calls: set[str] = field(default_factory=set)
    ended_calls: set[str] = field(default_factory=set)
    upsets: set[str] = field(default_factory=set)

    def discard_live(self, run: str | None = None) -> None:
        for ticket in self.tickets.values():
            if run is None or (run == ticket.run and not ticket.is_direct):
                ticket.discard()

    def steps(self, run: str, branch: str) -> dict[str, Ticket]:
        """The newest ticket of each step in this revision, in the order of first issue."""
        place = (run, self.runs[run].revision, branch)
        tickets = (t for t in self.tickets.values() if not t.is_direct)
        return {t.step: t for t in tickets if (t.run, t.revision, t.branch) == place}

    def outstanding(self, resource: str, unit: str) -> int:
        holds = (t.hold for t in self.tickets.values() if t.hold and t.is_outstanding)
        return sum(hold.amount for hold in holds if (hold.resource, hold.unit) == (resource, unit))

    def rows(self) -> Rows:
        rows: Rows = {}
        for effect in self.effects.values():
            tool = effect.ticket.tool.get("commits_with", effect.ticket.tool["tool"])
            rows["effects", effect.id] = (effect.state, effect.attempts, tool)
        for t in self.tickets.values():
            rows["tickets", t.id] = (t.state, t.generation, t.run, t.branch)
            if h := t.hold:
                rows["holds", t.id] = (
                    h.state,
                    h.amount,
                    h.unit,
                    h.downstream,
                    h.receipt,
                    h.ref,
                    h.is_direct,
                )
        return rows
