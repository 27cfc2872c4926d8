"""An airline's tools, over the example inventory service."""

from dataclasses import dataclass

from ledger import Ledger
from scenario import TERMS, rows
from speculation import DryRunTool, HoldTool, ReadTool, speculating

WHO = {"run": "trip", "principal": "user"}


@dataclass
class Quote:
    cents: int
    note: str


class Airline:
    def __init__(self, scene, world):
        self.home, self.world, self.fare, self.log = scene.home, world, 1, []
        self.ledger = Ledger.open(scene.home)
        versions = lambda flight: {"fares": self.fare}  # noqa: E731
        self.quote = ReadTool("quote", self._quote, versions=versions, returns=Quote)
        self.seat = HoldTool("seat", "inventory", commits_with="book")
        self.mail = DryRunTool("mail", lambda to: f"would mail {to}", self._mail)
        self.echo = ReadTool("echo", lambda value: value)
        self.publish()

    def publish(self, **changes):
        entries = [
            self.quote.policy({"test": "ours"}),
            self.echo.policy({"test": "ours"}),
            self.seat.policy({"contract": "terms"}, limits=TERMS["limits"]),
            self.mail.policy({"interception": "a run"}),
        ]
        self.ledger.publish_policy([{**e, **changes.get(e["tool"], {})} for e in entries])

    def _quote(self, flight):
        self.log.append(("quote", flight, speculating()))
        return Quote(100 * len(flight), f"secret-{flight}-")

    async def _mail(self, to):
        self.log.append(("mail", to, speculating()))

    async def option(self, branch, flight):
        quote = await branch.call(self.quote, flight)
        await branch.hold(
            self.seat, flight, amount=quote.cents, unit="EUR", then={"who": f"secret-{flight}-"}
        )
        await branch.call(self.mail, to=flight)
        return quote

    def downstream(self):
        return self.world.rows(
            "SELECT state, amount FROM entries WHERE id NOT LIKE '%/%' ORDER BY amount"
        )

    def sent(self):
        return [entry[1] for entry in self.log if entry[0] == "mail"]

    def observed(self, columns):
        self.ledger.close()
        return rows(self.home, f"SELECT {columns} FROM observations ORDER BY position")
