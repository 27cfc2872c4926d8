"""The ways in which callers write to a ledger, and the seconds that each takes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from harness import in_processes, timed
from histories import POLICY, Command

from ledger import Ledger
from ledger.reads import questions

CALLERS, BATCH = 16, 1_000

Holds = list[list[Command]]


def shares(holds: list) -> list[list]:
    return [list(chain.from_iterable(holds[n::CALLERS])) for n in range(CALLERS)]


def one_caller(ledger: Ledger, holds: Holds) -> None:
    for command in chain.from_iterable(holds):
        assert ledger.apply(command)["ok"]


def async_callers(ledger: Ledger, holds: Holds) -> None:
    async def caller(commands: list[Command]) -> None:
        for command in commands:
            assert (await ledger.apply_async(command))["ok"]

    async def all_at_once() -> None:
        await asyncio.gather(*map(caller, shares(holds)))

    asyncio.run(all_at_once())


def threads(ledger: Ledger, holds: Holds) -> None:
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(lambda share: one_caller(ledger, [share]), shares(holds)))


def batches(ledger: Ledger, holds: Holds) -> None:
    commands = list(chain.from_iterable(holds))
    for start in range(0, len(commands), BATCH):
        assert all(result["ok"] for result in ledger.apply_many(commands[start : start + BATCH]))


# In these, the callers share one `Ledger`. In "processes", each has its own.
SHARING = {way.__name__: way for way in (one_caller, async_callers, threads, batches)}


def unchecked_seconds(way: str, home: Path, holds: Holds) -> float:
    """Closing writes what is left of the snapshot, which is part of the work."""

    def opened() -> Ledger:
        ledger = Ledger.open(home)
        ledger.expire()
        return ledger

    if way == "processes":
        return in_processes(opened, lambda ledger, own: one_caller(ledger, [own]), shares(holds))
    with opened() as ledger:
        return timed(lambda: SHARING[way](ledger, holds)) + timed(ledger.close)


def seconds_for(way: str, home: Path, holds: Holds) -> float:
    def counts() -> list[int]:
        with Ledger.open(home) as ledger:
            ledger.apply_many([POLICY])
            ledger.expire()
            by_state = ledger.ask(questions.summary).holds
        return [by_state[state] for state in ("outstanding", "promoted", "released")]

    outstanding, promoted, released = counts()
    seconds = unchecked_seconds(way, home, holds)
    won = sum(steps[-1]["op"] == "promote" for steps in holds)
    assert counts() == [outstanding, promoted + won, released + len(holds) - won]
    return seconds
