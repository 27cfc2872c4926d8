"""The state as the rules see it."""

from collections.abc import Iterator
from operator import attrgetter

import apsw

from ledger.model import instants
from ledger.model.bodies import AHEAD
from ledger.model.instants import BEFORE_ALL, Instant
from ledger.state.deadlines import Deadlines
from ledger.state.receipts import Receipts
from ledger.state.records import (
    Break,
    DirectCall,
    Effect,
    FailedUndos,
    Head,
    JobRun,
    Outstanding,
    Owner,
    Policy,
    Proposal,
    Release,
    ReportedVersion,
    Run,
    Shortfall,
    Ticket,
)
from ledger.state.table import Table, Weight, compound

POLICY_KEY = "in force"

# Both count rows by their encoded size. As objects they take up to 17 times as much.
CACHED_BYTES_MAX = 6 * 2**20
LOADED_BYTES_MAX = 4 * 2**20


def _position_if_open(row: Release | Break | Shortfall | FailedUndos) -> int | None:
    return row.position if row.is_open else None


def _change_if_running(effect: Effect) -> int | None:
    return effect.changed_position if effect.is_running else None


def owner_key(owner: Owner, name: str) -> bytes:
    return compound(owner, name.removesuffix(AHEAD) if owner == "run" else name)


class State:
    def __init__(self, database: apsw.Connection) -> None:
        self.weight = Weight()
        shared = database, self.weight
        self.head = Head()
        self.receipts = Receipts(database)
        self.policies = Table(*shared, "policies", Policy)
        self.aliases = Table(*shared, "aliases", str)  # Each digest's alias, as last published.
        # The latest report against each name, or "" once the name is reinstated.
        self.shutdowns = Table(*shared, "shutdowns", str)
        self.runs = Table(*shared, "runs", Run)
        self.earlier_generations = Table(*shared, "earlier_generations", int)
        self.versions = Table(*shared, "versions", ReportedVersion)
        # Reports that count for one principal only.
        self.own_versions = Table(*shared, "own_versions", ReportedVersion)
        self.totals = Table(*shared, "totals", Outstanding)
        self.tickets = Table(
            *shared, "tickets", Ticket, attrgetter("deadline"), attrgetter("is_live")
        )
        self.effects = Table(
            *shared, "effects", Effect, _change_if_running, attrgetter("is_running")
        )
        self.releases = Table(*shared, "releases", Release, mark=_position_if_open)
        self.breaks = Table(*shared, "breaks", Break, mark=_position_if_open)
        # The total of the undos of each ticket's breaks. It is kept by ticket, since two sources
        # can report one fault.
        self.excess_undone = Table(*shared, "excess_undone", int)
        # The newest ticket that stored a body, for each run and each principal.
        self.latest_bodies = Table(*shared, "latest_bodies", str)
        self.shortfalls = Table(*shared, "shortfalls", Shortfall, mark=_position_if_open)
        self.failed_undos = Table(*shared, "failed_undos", FailedUndos, mark=_position_if_open)
        self.calls = Table(*shared, "calls", DirectCall)
        self.proposals = Table(*shared, "proposals", Proposal)
        # The receipts that can leave a finding: restores, resets, and holds that came late.
        self.upsets = Table(*shared, "upsets", int)
        self.jobs = Table(*shared, "jobs", JobRun)
        self.tables = [t for t in vars(self).values() if isinstance(t, Table | Receipts)]
        self.deadlines = Deadlines(self.tickets)

    @property
    def is_paused(self) -> bool:
        """The log ends inside a command, which must be finished before any other is judged."""
        return self.head.paused_position == self.head.position

    @property
    def is_in_wave(self) -> bool:
        return self.is_paused or self.head.expiries_since_command > 0

    @property
    def is_heavy(self) -> bool:
        """So many rows were read that the changes should be saved, and the memory freed."""
        return self.weight.loaded_bytes > LOADED_BYTES_MAX

    def trim(self) -> None:
        """Only between commands: a rule expects the rows that it holds to show later edits."""
        if self.weight.cached_bytes > CACHED_BYTES_MAX:
            self.weight.cached_bytes = 0
            for table in self.tables:
                if isinstance(table, Table):
                    table.empty_cache()

    @property
    def policy(self) -> Policy:
        return self.policies.get(POLICY_KEY) or Policy(0, "", {})

    def shut_by(self, *, alias: str, digest: str) -> tuple[str | None, str | None]:
        """The latest report against each of the two names, where that name is still shut."""
        return (
            self.shutdowns.get(compound("alias", alias)) or None,
            self.shutdowns.get(compound("digest", digest)) or None,
        )

    def generation(self, run_name: str, branch: str, step: str) -> int:
        """The generation of the step's newest ticket, or 0."""
        run = self.runs[run_name]
        if (newest := run.newest_ticket(branch, step)) is not None:
            return self.tickets[newest].generation
        if not run.has_earlier_revision:
            return 0
        return self.earlier_generations.get(compound(run_name, branch, step)) or 0

    def reports_of(self, resource: str, principal: str) -> list[ReportedVersion]:
        """What was last reported for everyone, and for this principal alone, the newer first."""
        both = self.versions.get(resource), self.own_versions.get(compound(principal, resource))
        return sorted(filter(None, both), key=attrgetter("position"), reverse=True)

    def outstanding(self, resource: str, unit: str) -> Outstanding:
        return self.totals.get(compound(resource, unit)) or Outstanding(0, 0)

    def live_tickets(self, position: int = 0) -> Iterator[Ticket]:
        """Those that were issued from that position on, oldest first."""
        return self.tickets.active_from(position) if self.head.live_tickets else iter(())

    def live_tickets_of(self, run: Run) -> Iterator[Ticket]:
        for steps in run.branches.values():
            for id in steps.values():
                if (ticket := self.tickets.peek(id)).is_live:
                    yield ticket

    def latest_with_bodies(self, owner: Owner, name: str) -> str | None:
        return self.latest_bodies.get(owner_key(owner, name)) or None

    def tickets_with_bodies(self, owner: Owner, id: str | None) -> Iterator[Ticket]:
        """The tickets of a run or a principal that still have stored bodies, back from that one."""
        while id:
            ticket = self.tickets.peek(id)
            assert ticket.earlier_bodies is not None
            if ticket.keeps_bodies:
                yield ticket
            id = ticket.earlier_bodies[owner]

    def is_failed_undo(self, id: str) -> bool:
        """It failed there, and since then nobody has made up for it or settled it."""
        undo = self.effects.get(id)
        failed = None if undo is None else self.failed_undos.get(undo.ticket)
        return failed is not None and id in failed.owed

    def attempts(self, effect: Effect) -> int:
        """If it was open at a restore, the events that were lost may have made one attempt."""
        was_restored = effect.position < self.head.restored_position
        return effect.attempts or int(was_restored and not (effect.has_ended or effect.imported))

    def lease_end(self, effect: Effect) -> Instant:
        was_ended = effect.claim_position <= self.head.leases_ended_position
        return BEFORE_ALL if was_ended else effect.lease_ends_at

    def now(self) -> Instant:
        """The ledger's time by the system's clock, for readers. Rules are passed their `now`."""
        return max(instants.now(), self.head.time or 0)

    def has_due(self, now: Instant) -> bool:
        """Whether the next write would first record something that is owed."""
        return self.is_paused or self.deadlines.first_due(now) is not None
