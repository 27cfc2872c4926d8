"""The state as the rules see it."""

import heapq
import sqlite3
import sys
from itertools import chain
from operator import attrgetter

from ledger.model import instants
from ledger.model.bodies import AHEAD
from ledger.model.instants import Instant
from ledger.state.receipts import Receipts
from ledger.state.records import (
    Break,
    DirectCall,
    Effect,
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
from ledger.state.table import Table, compound

POLICY_KEY = "in force"

_BEFORE_ALL = -(2**63)
_by_position = attrgetter("position")


def _position_if_open(row: Release | Break | Shortfall) -> int | None:
    return row.position if row.is_open else None


def owner_key(owner: Owner, name: str) -> bytes:
    return compound(owner, name.removesuffix(AHEAD) if owner == "run" else name)


class State:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.head = Head()
        self.receipts = Receipts(database)
        self.policies = Table(database, "policies", Policy)
        self.aliases = Table(database, "aliases", str)  # Each digest's alias, as last published.
        # The latest report against each name, or "" once the name is reinstated.
        self.shutdowns = Table(database, "shutdowns", str)
        self.runs = Table(database, "runs", Run)
        self.earlier_generations = Table(database, "earlier_generations", int)
        self.versions = Table(database, "versions", ReportedVersion)
        self.totals = Table(database, "totals", Outstanding)
        self.tickets = Table(database, "tickets", Ticket, mark=attrgetter("deadline"))
        self.effects = Table(
            database, "effects", Effect, mark=lambda e: None if e.has_ended else e.changed_position
        )
        self.releases = Table(database, "releases", Release, mark=_position_if_open)
        self.breaks = Table(database, "breaks", Break, mark=_position_if_open)
        # The total of the undos of each ticket's breaks. It is kept by ticket, since two sources
        # can report one fault.
        self.excess_undone = Table(database, "excess_undone", int)
        # The newest ticket that stored a body, for each run and each principal.
        self.latest_bodies = Table(database, "latest_bodies", str)
        self.shortfalls = Table(database, "shortfalls", Shortfall, mark=_position_if_open)
        self.calls = Table(database, "calls", DirectCall)
        self.proposals = Table(database, "proposals", Proposal)
        # The receipts that can leave a finding: restores, resets, and holds that came late.
        self.upsets = Table(database, "upsets", int)
        self.jobs = Table(database, "jobs", JobRun)
        self.tables = [t for t in vars(self).values() if isinstance(t, Table | Receipts)]
        self._new_deadlines: list[tuple[Instant, str, int]] = []
        self.forget_deadlines()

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

    def outstanding(self, resource: str, unit: str) -> Outstanding:
        return self.totals.get(compound(resource, unit)) or Outstanding(0, 0)

    def live_tickets(self) -> list[Ticket]:
        if not self.head.live_tickets:
            return []
        return sorted(self.tickets.marked(attrgetter("is_live")), key=_by_position)

    def live_tickets_of(self, run: Run) -> list[Ticket]:
        newest = (self.tickets[id] for steps in run.branches.values() for id in steps.values())
        return [ticket for ticket in newest if ticket.is_live]

    def running_effects_of(self, *, aliases: set[str], digests: set[str]) -> list[Effect]:
        """The pending and unknown effects of tickets issued under these aliases or digests."""

        def matches(effect: Effect) -> bool:
            ticket = self.tickets[effect.ticket]
            is_named = ticket.tool in aliases or ticket.tool_digest in digests
            return is_named and effect.state != "withheld"

        if not any(map(self.head.effects_by_state.get, ("pending", "unknown"))):
            return []
        return sorted(self.effects.marked(matches), key=_by_position)

    def tickets_with_bodies(self, owner: Owner, name: str) -> list[Ticket]:
        """The tickets of a run or a principal that still have stored bodies, oldest first."""
        found = []
        id = self.latest_bodies.get(owner_key(owner, name))
        while id:
            ticket = self.tickets[id]
            assert ticket.earlier_bodies is not None
            found.append(ticket)
            id = ticket.earlier_bodies[owner]
        return [ticket for ticket in reversed(found) if ticket.keeps_bodies]

    def lease_end(self, effect: Effect) -> Instant:
        was_ended = effect.claim_position <= self.head.leases_ended_position
        return _BEFORE_ALL if was_ended else effect.lease_ends_at

    def now(self) -> Instant:
        """The ledger's time by the system's clock, for readers. Rules are passed their `now`."""
        return max(instants.now(), self.head.time or 0)

    def watch_deadline(self, ticket: str, deadline: Instant) -> None:
        heapq.heappush(self._new_deadlines, (deadline, ticket, self.head.position))

    def forget_deadlines(self, until: int = sys.maxsize) -> None:
        """Call this whenever the snapshot has saved the tickets up to the position `until`."""
        self._new_deadlines = sorted(entry for entry in self._new_deadlines if entry[2] > until)
        self._next_stored_deadline: Instant | None = _BEFORE_ALL

    def has_due(self, now: Instant) -> bool:
        new = (id for deadline, id, _ in self._new_deadlines if deadline <= now)
        ids = chain(new, self.tickets.stored_keys_marked(_BEFORE_ALL, now))
        return any(_expiries(self.tickets[id], now) for id in ids)

    def take_due(self, now: Instant) -> list[tuple[Instant, Ticket]]:
        """The expiries that are due by `now`, earliest first. Each is handed out once."""
        ids = []
        while self._new_deadlines and self._new_deadlines[0][0] <= now:
            ids.append(heapq.heappop(self._new_deadlines)[1])
        if self._next_stored_deadline is not None and self._next_stored_deadline <= now:
            ids += self.tickets.stored_keys_marked(self._next_stored_deadline, now)
            self._next_stored_deadline = self.tickets.stored_mark_above(now)
        if not ids:
            return []
        # A save that has just ended can have put a new deadline among the stored ones too.
        tickets = (self.tickets[id] for id in set(ids))
        due = ((at, ticket) for ticket in tickets for at in _expiries(ticket, now))
        return sorted(due, key=lambda expiry: (expiry[0], expiry[1].position))


def _expiries(ticket: Ticket, now: Instant) -> set[Instant]:
    if (deadline := ticket.deadline) is None or deadline > now:
        return set()
    hold = ticket.hold
    return {deadline} if hold is None or hold.held_until > now else {deadline, hold.held_until}
