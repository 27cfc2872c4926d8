"""A seed's interleaving: commands in commits, with clocks, crashes and the model's answers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

from assurance.simulation.actors import Actor, Cast
from assurance.simulation.late_actors import direct_caller, refunder
from assurance.simulation.model import CLOCK_LAG_MAX, Model
from assurance.simulation.records import Json, Rows

CRASH_POINTS = ("before_commit", "after_commit", "before_snapshot", "after_snapshot")

_COMMANDS = 100
_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_FIRST_DAY = 18_262  # 2020 begins.


@dataclass
class Commit:
    clock: int
    handle: int = 0
    actor: str = "ann"
    authorizer: str = "yes"
    reopens: bool = False
    writes_snapshot: bool = False
    crash: str | None = None  # A crashed commit has no results, and the next commit is its retry.
    commands: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)


@dataclass
class Script:
    seed: int
    commits: list[Commit]
    rows: Rows
    # A jump of the clock that expires all that is left, so that the next seed starts clean.
    drain: Commit
    drained_rows: Rows
    policy_generation: int


def scripts(seeds: range) -> Iterator[Script]:
    """The scripts for one new ledger.

    A seed's place among them shifts only its dates and policy generations.
    """
    generation = 0
    for day, seed in enumerate(seeds, _FIRST_DAY):
        script = _Director(seed, day * _DAY, generation).direct()
        generation = script.policy_generation
        yield script


def seed_of(name: str) -> int:
    return int(name.partition(":")[0])


class _Director:
    def __init__(self, seed: int, start: int, policy_generation: int) -> None:
        self._seed, self._start = seed, start
        self._random = random = Random(str(seed))
        self._model = Model(policy_generation)
        self._world = self._model.world
        self._cast = cast = Cast(random, self._world, f"{seed}:")
        self._actors: list[Actor] = [cast.selector(run) for run in cast.runs]
        self._sent: list[Json] = []
        # Calm seeds go deep, and stormy ones collide.
        self._unrest = random.choice((0.01, 0.04, 0.1))

    def direct(self) -> Script:
        random, cast = self._random, self._cast
        opening = Commit(self._start, writes_snapshot=True)
        commits = [self._fill(opening, [cast.command("publish_policy", tools=cast.policy)])]
        while len(self._sent) < _COMMANDS:
            commit = Commit(
                clock=self._next_clock(),
                handle=random.randrange(2),
                actor=random.choice(("ann", "bob")),
                authorizer=random.choices(("yes", "no", "down"), (18, 1, 1))[0],
                reopens=random.random() < 0.02,
                writes_snapshot=random.random() < 0.04,
            )
            self._fill(commit, self._commands(random.choice((1, 4, 8, 16, 28))))
            commits += self._crashed(commit) if random.random() < 0.04 else [commit]
        rows = self._world.rows()
        drain = self._fill(Commit(self._start + _DAY // 2), [cast.command("expire")])
        generation = self._world.policy_generation
        return Script(self._seed, commits, rows, drain, self._world.rows(), generation)

    def _fill(self, commit: Commit, commands: Iterator[Json] | list[Json]) -> Commit:
        self._world.clock, self._world.authorizer = commit.clock, commit.authorizer
        self._world.actor = commit.actor
        for command in commands:
            commit.commands.append(command)
            commit.results.append(self._model.apply(command))
        return commit

    def _crashed(self, commit: Commit) -> list[Commit]:
        point = self._random.choice(CRASH_POINTS)
        crash = replace(commit, crash=point, writes_snapshot=True, results=[])
        retry = replace(commit, handle=self._random.randrange(2))
        if point != "before_commit":
            retry = self._fill(replace(retry, commands=[], results=[]), commit.commands)
        return [crash, retry]

    def _next_clock(self) -> int:
        random, world, last = self._random, self._world, self._model.recorded_at
        if random.random() > 0.2 + 3 * self._unrest:
            return max(world.clock, last) + random.choice((0, 1, 1_000, _SECOND // 2))
        leases = [e.lease_end for e in world.effects.values() if e.lease_end > last]
        expiries = [
            t.hold.held_until if t.hold and not t.is_live else t.expires_at
            for t in world.tickets.values()
            if t.is_live or t.is_outstanding
        ]
        match random.randrange(6):
            case 0:
                return last - CLOCK_LAG_MAX - random.randrange(2)
            case 1:
                self._actors.append(self._cast.clock_resetter())
                return last - random.choice((0, 1, 30)) * _SECOND
            case 2:
                return last + random.choice((3, 25, 90)) * _SECOND
            case _:
                return min(leases or expiries or [last]) - random.randrange(2)

    def _commands(self, count: int) -> Iterator[Json]:
        for _ in range(count):
            is_retry = self._sent and self._random.random() < 0.05
            self._sent.append(self._retry() if is_retry else self._next_command())
            yield self._sent[-1]

    def _next_command(self) -> Json:
        random, cast, actors = self._random, self._cast, self._actors
        while True:
            actors += cast.workers
            cast.workers.clear()
            for start, chance in (
                (cast.operator, self._unrest),
                (cast.releaser, 0.03),
                (cast.executor, 0.15),
                (partial(direct_caller, cast), 0.015),
                (partial(refunder, cast), 0.04),
            ):
                if random.random() < chance:
                    actors.append(start())
            actor = random.choice(actors)
            if (command := next(actor, None)) is not None:
                return command
            actors.remove(actor)

    def _retry(self) -> Json:
        command = dict(reversed(self._random.choice(self._sent).items()))
        if command["op"] in ("issue_ticket", "issue_hold"):
            command.setdefault("step", "main")
        if self._random.random() < 0.6:
            return command
        if "intent" in command:
            return command | {"intent": {"seat": "1A"}}
        if "arguments" in command:
            return command | {"arguments": {"card": "other"}}
        if "revision" in command:
            return command | {"revision": command["revision"] + 1}
        return {"op": "expire", "id": command["id"]}
