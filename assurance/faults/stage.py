"""A scratch ledger with a clock and a provider of its own, and the moves that faults share."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from assurance.faults.world import Provider
from ledger import Ledger
from ledger.delivery.courier import Courier
from ledger.downstream import Hold
from ledger.home import Home
from ledger.model.results import Result
from ledger.reads import questions
from ledger.typed import Ticket
from ledger.write.judge import Authorizer
from speculation import Branch, HoldTool, Speculation, Tool, speculate
from speculation.commits import link_to
from speculation.recorder import Command, command

TTL = timedelta(minutes=10)
# Long enough that a loaded machine is not taken for an outage.
PATIENCE = timedelta(minutes=1)
_EVIDENCE = dict.fromkeys(("contract", "interception"), "the fault suite")


class Breach(Exception):
    """The world shows harm, or lacks what should have happened. Its text is the evidence."""


def require(is_so: object, seen: str) -> None:
    if not is_so:
        raise Breach(seen)


def outcome_of(result: Result) -> str:
    return "ok" if result["ok"] else str(result["code"])


class Seat(NamedTuple):
    """A seat's name also names its branch and its resource."""

    name: str
    amount: int
    unit: str


class Stage:
    def __init__(self, folder: Path, seed: str) -> None:
        self.folder, self.random = folder, random.Random(seed)
        # The clock moves only when told. It starts in the past, since reconciliation uses the real
        # clock.
        self.now = datetime.now(UTC) - timedelta(hours=2)
        # A staged home takes no settings, so nothing can point it at the user's store.
        self.home = Home(folder / "home", is_staged=True)
        self.provider = Provider(lambda: self.now)
        self.seat_tool = HoldTool(f"{self.name('seat')}@1", self.provider, timeout=PATIENCE)
        self.unit = self.random.choice(("EUR", "JPY", "USD"))
        self.plan: dict[str, Any] = {
            "run": self.name("run"),
            "principal": self.name("user"),
            "revision": 1,
        }
        self.ledger = self.open_ledger()

    def name(self, stem: str) -> str:
        return f"{stem}-{self.random.getrandbits(32):08x}"

    def seats(self, count: int) -> list[Seat]:
        amounts = self.random.sample(range(1, 100_000), count)
        return [Seat(self.name("seat"), amount, self.unit) for amount in amounts]

    def open_ledger(self, authorizer: Authorizer | None = None) -> Ledger:
        return Ledger.open(self.home, lambda: self.now, actor="faults", authorizer=authorizer)

    def allow(self, *tools: Tool) -> None:
        limits = {self.unit: {"max_amount": 100_000, "max_outstanding": 1_000_000}}
        seat = self.seat_tool.policy(_EVIDENCE, max_ttl=TTL, limits=limits)
        self.ledger.publish_policy([seat, *(tool.policy(_EVIDENCE, max_ttl=TTL) for tool in tools)])

    def speculate(self) -> Speculation:
        run, principal = self.plan["run"], self.plan["principal"]
        return speculate(self.ledger, run=run, principal=principal, ttl=TTL, patience=PATIENCE)

    async def hold_in(self, branch: Branch, seat: Seat) -> None:
        await branch.hold(self.seat_tool, seat.name, amount=seat.amount, unit=seat.unit)

    def start(self, seat: Seat) -> Ticket:
        """The first half of a worker's job: get the ticket, and place the hold."""
        self.ledger.set_plan(**self.plan)
        ticket = self.ledger.issue_hold(
            **self.plan,
            branch=seat.name,
            tool_digest=self.seat_tool.digest,
            input_digest=seat.name,
            sandbox="in-process",
            ttl_ms=TTL // timedelta(milliseconds=1),
            resource=seat.name,
            amount=seat.amount,
            unit=seat.unit,
        )
        self.ledger.advance(ticket.id, ticket.generation, "RUNNING")
        self.provider.place(Hold(ticket.id, seat.name, seat.amount, seat.unit, ticket.expires_at))
        return ticket

    def finish(self, ticket: Ticket) -> list[Result]:
        """The second half of a worker's job: advance to PROMOTABLE, whatever the ledger says."""
        steps = [{"to": "PREPARED", "result_digest": "held"}, {"to": "VALIDATED"}]
        return self.ledger.apply_many(
            command("advance", ticket=ticket.id, generation=ticket.generation, **step)
            for step in (*steps, {"to": "PROMOTABLE"})
        )

    def prepare(self, seat: Seat) -> Ticket:
        self.finish(ticket := self.start(seat))
        return ticket

    def decision(self, seat: Seat) -> Command:
        return command("decide", **self.plan, branch=seat.name)

    def promotion(self, decision: Command, ticket: Ticket) -> Command:
        tickets = {ticket.id: ticket.generation}
        return command("promote", **self.plan, decision=decision["id"], tickets=tickets)

    def choose(self, seat: Seat, ticket: Ticket) -> Result:
        decision = self.decision(seat)
        return self.ledger.apply_many([decision, self.promotion(decision, ticket)])[-1]

    def deliver(self) -> None:
        """Deliver whatever is in the outbox, as a worker would."""
        courier = Courier(self.ledger, link_to("provider", self.provider, PATIENCE))
        for task in self.ledger.ask(questions.outbox_news, 0).tasks:
            courier.deliver(task)

    def require_only_booked(self, winner: Seat) -> str:
        booked, held = self.provider.booked, self.provider.held()
        seen = (
            f"the provider booked {len(booked)} of {len(self.provider.placed)} "
            f"and still holds {len(held)}"
        )
        require(set(booked) <= {winner.name}, f"{seen}: a loser was booked")
        require(booked == [winner.name], f"{seen}: the winner was not booked once")
        require(not held, f"{seen}: a loser is still held")
        return seen


@contextmanager
def open_stage(seed: str) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="specledger-fault-") as folder:
        stage = Stage(Path(folder).resolve(), seed)
        with stage.ledger:
            yield stage
