"""Selectors, workers, executors and operators. Each sees the model, and is sometimes wrong."""

from collections.abc import Iterator
from random import Random

from assurance.simulation.policies import TTL_MS_MAX, first_policy, next_policy
from assurance.simulation.records import LIVE, Json, Ticket, World

# An actor is suspended after each command, so others act between what it saw and what it does.
type Actor = Iterator[Json]

SOME_TIME = "2020-01-01T00:00:00Z"
_BRANCHES = ("a", "b")
_TTLS_MS = (2_000, 20_000, 40_000, *[TTL_MS_MAX] * 3)
_STEPS = ("main", "second", "third")


class Cast:
    """Every name starts with `prefix`, so seeds can share a ledger."""

    def __init__(self, random: Random, world: World, prefix: str) -> None:
        self.random, self.world, self.prefix = random, world, prefix
        self.runs = [f"{prefix}run{number}" for number in range(random.choice((1, 1, 2, 3)))]
        self.policy = first_policy(random, prefix, self.runs[0])
        self.workers: list[Actor] = []
        self._error_rate = random.choice((0.01, 0.03, 0.08))
        self._reports: list[str] = []
        self._count = 0

    def command(self, op: str, **fields: object) -> Json:
        self._count += 1
        given = {name: value for name, value in fields.items() if value is not None}
        return {"op": op, "id": f"{self.prefix}{self._count}", **given}

    def selector(self, run: str) -> Actor:
        while True:
            known = self.world.runs.get(run)
            if known is None or known.is_promoted or self.chance(0.4):
                revision = known.revision + 1 if known else 1
                yield self.command("set_plan", **self.about(run, revision))
            if run not in self.world.runs:
                continue
            branch = self.random.choice(_BRANCHES)
            if self.chance(0.4):
                self.workers.append(self.worker(run, self.random.choice(_BRANCHES), "main"))
            steps = self.random.sample(_STEPS, self.random.choice((1, 2, 2, 3)))
            for step in steps:
                yield from self.worker(run, branch, step)
            if self.chance(0.2):
                yield from self.worker(run, branch, steps[0])
            for ticket in self.world.steps(run, branch).values():
                if not ticket.is_live and self.chance(0.6):
                    yield from self.worker(run, branch, ticket.step)
            yield from self._choose(run, branch)

    def _choose(self, run: str, branch: str) -> Actor:
        for ticket in self.world.steps(run, branch).values():
            if self.chance(0.03 if ticket.state == "PROMOTABLE" else 0.7):
                yield self.command("discard", ticket=ticket.id, reason="not needed")
        approval = "approved" if self.chance(0.75) else None
        decision = self.command("decide", **self.about(run), branch=branch, approval=approval)
        if not self.errs():
            yield decision
        if self.errs():
            other = self.random.choice(_BRANCHES)
            yield self.command("decide", **self.about(run), branch=other)
        if self.errs():
            yield from self.worker(run, branch, self.random.choice(_STEPS))
        if self.chance(0.15):
            yield from self._move_base()
        # A refusal changes nothing, so near misses are cheapest just before the real thing.
        for _ in range(self.random.choice((0, 1, 3))):
            yield self._miss(self._promotion(run, branch, decision["id"]))
        for _ in range(self.random.choice((1, 1, 2))):
            yield self._promotion(run, branch, decision["id"])

    def _promotion(self, run: str, branch: str, decision: str) -> Json:
        tickets = [t for t in self.world.steps(run, branch).values() if not t.is_dropped]
        self.random.shuffle(tickets)
        return self.command(
            "promote",
            **self.about(run),
            decision=decision,
            tickets={ticket.id: ticket.generation for ticket in tickets},
            base_versions={k: v for ticket in tickets for k, v in ticket.base_versions.items()},
        )

    def _miss(self, promotion: Json) -> Json:
        named = promotion["tickets"]
        match self.random.randrange(7):
            case 0 if named:
                named.popitem()
            case 1 if named:
                named[self.random.choice(list(named))] += 1
            case 2:
                named[f"{self.prefix}nothing"] = 1
            case 3:
                read = promotion["base_versions"]
                promotion["base_versions"] = dict.fromkeys(read, "0") if self.chance(0.5) else {}
            case _ if self.world.tickets:
                other = self.random.choice(list(self.world.tickets.values()))
                named[other.id] = other.generation
        return promotion

    def worker(self, run: str, branch: str, step: str) -> Actor:
        for _ in range(2):
            issue = self._issue(run, branch, step)
            yield issue
            if ticket := self.world.tickets.get(issue["id"]):
                for to in LIVE[1:]:
                    if to == "PREPARED" and self.chance(0.1):
                        yield from self.reporter(ticket.id)
                    if self.errs():
                        yield self.advance(ticket, self.random.choice(LIVE[1:]))
                    if to == "PROMOTABLE" and self.errs():
                        return
                    yield self.advance(ticket, to)
                    if not ticket.is_live:
                        return
                return

    def reporter(self, call: str) -> Actor:
        """It tells how a call ended, and what the downstream named its hold."""
        for _ in range(self.random.choice((1, 1, 2))):
            id = self.usually(call, f"{self.prefix}nothing")
            if self.chance(0.5):
                yield self.command("record_placement", hold=id, ref=self.random.choice("aab"))
            else:
                yield self.command("end_call", call=id, outcome="returned", ended_at=SOME_TIME)

    def clock_resetter(self) -> Actor:
        yield (reset := self.command("reset_clock", reason="ran ahead"))
        receipt = reset["id"] if self.chance(0.7) else f"{self.prefix}1"
        yield self.command("settle_finding", receipt=receipt, reason="checked")

    def _issue(self, run: str, branch: str, step: str) -> Json:
        random = self.random
        tool = random.choice(self.policy if self.errs() else list(self.world.tools.values()))
        base = f"{self.prefix}base{random.randrange(2)}"
        version = self.world.versions.get(base, "1") if self.chance(0.85) else "2"
        command = self.command(
            "issue_ticket",
            **self.about(run),
            branch=branch,
            step=None if step == "main" else step,
            tool_digest=self.usually(tool["digest"], f"{self.prefix}unlisted"),
            input_digest="input",
            sandbox="none",
            base_versions={base: version} if self.chance(0.4) else None,
            budget={"tokens": 5} if self.chance(0.4) else None,
            ttl_ms=self.usually(random.choice(_TTLS_MS), TTL_MS_MAX + 1),
        )
        if ("hold" in tool) == self.errs():
            return command
        resource = f"{self.prefix}stock{random.choice((0, 0, 1))}"
        unit = self.usually(random.choice(("EUR", "EUR", "USD")), "JPY")
        amount = self.usually(random.choice((1, 3, 6, 10)), 11)
        if limit := tool.get("hold", {}).get("limits", {}).get(unit):
            room = limit["max_outstanding"] - self.world.outstanding(resource, unit)
            if 0 < room < 10 and self.chance(0.5):
                amount = room + random.randrange(2)
        command |= {"op": "issue_hold", "resource": resource, "unit": unit, "amount": amount}
        extras: list[Json] = [{"arguments": {"card": "visa"}}, {"provider_ttl_ms": 10_000}]
        return command | random.choice([{}, {}, {}, *extras])

    def advance(self, ticket: Ticket, to: str) -> Json:
        generation = self.usually(ticket.generation, ticket.generation + 1)
        id = self.usually(ticket.id, f"{self.prefix}nothing")
        command = self.command("advance", ticket=id, generation=generation, to=to)
        if to == "PREPARED":
            command["result_digest"] = "result"
            if self.chance(0.05 if ticket.tool["class"] == "PURE_READ" else 0.7):
                command["intent"] = self.random.choice(({}, {"seat": "12A"}))
            if self.chance(0.5):
                command["spent"] = {"tokens": self.usually(5, 6), "calls": 9}
        return command

    def executor(self) -> Actor:
        """An executor, which ends at once if there are no effects."""
        random = self.random
        if not (effects := list(self.world.effects.values())):
            return
        open_effects = [effect for effect in effects if not effect.has_ended]
        effect = random.choice(open_effects if open_effects and self.chance(0.7) else effects)
        id = effect.id if self.chance(0.96) else f"{self.prefix}nothing"
        whole = effect.hold.amount if effect.hold else 1
        if self.chance(0.05):
            yield from self._incident()
        if self.chance(0.6 if effect.state == "withheld" else 0.1):
            yield self.command("resume_effect", effect=id, reason="cleared")
        for _ in range(random.choice((0, 0, 0, 1) if effect.has_ended else (0, 1, 1, 2))):
            yield self.command("claim_effect", effect=id, lease_ms=random.choice((1, 3_000)))
        if self.chance(0.1):
            yield self.command("record_pending", effect=id)
        if self.chance(0.6):
            yield self.command(
                "record_effect",
                effect=id,
                outcome="applied" if self.chance(0.65) else "failed",
                attempt=random.choice((effect.attempts, effect.attempts, 1, 0)) or None,
                amount=random.choice((None, None, 1, whole, whole + 1)),
            )
        while self.chance(0.5 if effect.state == "applied" else 0.05):
            amount = random.choice((None, None, 1, effect.left or 1, effect.left + 1))
            yield self.command("compensate", effect=id, reason="refund", amount=amount)
        if self.chance(0.15 if effect.was_applied else 0.02):
            yield self.command("reverse_effect", effect=id, reason="bounced")
        if effect.hold and self.chance(0.5 if effect.state == "failed" else 0.1):
            yield from self._release(effect.ticket.id)

    def releaser(self) -> Actor:
        tickets = self.world.tickets.values()
        if ids := [t.id for t in tickets if (t.hold and not t.is_live) or self.chance(0.15)]:
            yield from self._release(self.usually(self.random.choice(ids), f"{self.prefix}nothing"))

    def _release(self, hold: str) -> Actor:
        for _ in range(self.random.choice((1, 1, 2, 3))):
            if self.chance(0.5):
                yield self.command("confirm_release", hold=hold, ref="gone")
            else:
                again = self.random.choice((None, False, True))
                yield self.command("release_hold", receipt=hold, reason="lost", again=again)

    def operator(self) -> Actor:
        random = self.random
        match random.randrange(9):
            case 0 | 1:
                yield from self._move_base()
            case 2:
                yield self.command("expire")
            case 3:
                id = self.random.choice([*self.world.tickets, f"{self.prefix}nothing"])
                yield self.command("discard", ticket=id, reason="by hand")
            case 4:
                run = self.random.choice(self.runs)
                yield self.command("set_plan", **self.about(run, random.randint(1, 3)))
            case 5 | 6:
                yield self._publish()
            case _ if self.world.effects or self.chance(0.3):
                yield from self._incident()

    def _move_base(self) -> Actor:
        base = f"{self.prefix}base{self.random.randrange(2)}"
        for version in self.random.choice(("1", "2", "21")):  # "21" changes, and changes back.
            yield self.command("set_versions", versions={base: version})

    def _incident(self) -> Actor:
        used = [effect.ticket.tool["digest"] for effect in self.world.effects.values()]
        digest = self.random.choice([*used, *used, self.random.choice(list(self.world.aliases))])
        if self.chance(0.3):  # The report comes after an upgrade, so only the alias is in force.
            upgrade = {"digest": f"{digest}.{self._count}"}
            tools = [t | upgrade if t["digest"] == digest else t for t in self.world.tools.values()]
            yield self.command("publish_policy", tools=tools)
        for _ in range(self.random.choice((1, 1, 2))):
            named = self.usually(digest, f"{self.prefix}unlisted")
            report = self.command("report_violation", tool_digest=named, kind="egress", detail="x")
            self._reports.append(report["id"])
            yield report
        for _ in range(self.random.randrange(3)):
            yield self._publish()

    def _publish(self) -> Json:
        tools = next_policy(self.random, self.world, self.policy, self._reports)
        return self.command("publish_policy", tools=tools)

    def about(self, run: str, revision: int | None = None) -> Json:
        revision = revision or self.world.runs[run].revision
        about = {"run": run, "revision": revision, "principal": "ada"}
        if self.errs():
            about |= self.random.choice(
                (
                    {"run": f"{self.prefix}nowhere"},
                    {"principal": "eve"},
                    {"revision": revision + 1},
                    {"revision": max(revision - 1, 1)},
                )
            )
        return about

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def errs(self) -> bool:
        return self.random.random() < self._error_rate

    def usually[T](self, right: T, wrong: T) -> T:
        return wrong if self.random.random() < self._error_rate / 2 else right
