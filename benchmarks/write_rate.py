"""Writing, beside hand-written PostgreSQL and stock `eventsourcing`. All flush every commit."""

import tempfile
from functools import partial
from itertools import chain
from pathlib import Path

import callers
import hand_written
from harness import medians, timed
from histories import made_up_holds
from stock_eventsourcing import save_all

from postgres import Postgres

ROUNDS = 5
HOLDS = {
    "one_caller": 3_000,
    "async_callers": 5_000,
    "threads": 5_000,
    "processes": 2_000,
    "batches": 30_000,
}


def ours(way: str, holds: callers.Holds) -> float:
    with tempfile.TemporaryDirectory() as home:
        return callers.seconds_for(way, Path(home), holds)


def ours_on(server: Postgres, way: str, holds: callers.Holds) -> float:
    with tempfile.TemporaryDirectory() as home:
        Path(home, "specledger.toml").write_text(f'store = "{server.new_database()}"')
        return callers.seconds_for(way, Path(home), holds)


def floor(way: str, holds: callers.Holds) -> float:
    """The same ids on `expire`, which has no fields, no guards and one small event."""
    idle = [[{"op": "expire", "id": command["id"]} for command in steps] for steps in holds]
    with tempfile.TemporaryDirectory() as home:
        return callers.unchecked_seconds(way, Path(home), idle)


def stock(holds: callers.Holds) -> float:
    with tempfile.TemporaryDirectory() as folder:
        commands, saved = list(chain.from_iterable(holds)), []
        seconds = timed(lambda: saved.append(save_all(iter(commands), f"{folder}/stock.db")))
    assert saved == [len(commands)]
    return seconds


def main(server: Postgres) -> None:
    url = f"host={server.folder} port={server.port} user=ledger dbname=postgres"
    print(f"{'':28}{'commands/s':>11}{'holds/s':>9}  we do, in commands and in holds")
    for way, count in HOLDS.items():
        holds = list(made_up_holds(count))
        sides = {
            "specledger": partial(ours, way, holds),
            "ours, on PG": partial(ours_on, server, way, holds),
            "our floor": partial(floor, way, holds),
            "PostgreSQL": partial(hand_written.seconds_for, getattr(hand_written, way), url, holds),
        }
        if way == "batches":
            sides["eventsourcing"] = partial(stock, holds)
        seconds, commands = medians(sides, ROUNDS), sum(map(len, holds))
        own = seconds["specledger"]
        for side, taken in seconds.items():
            rate = (2 * count if side == "PostgreSQL" else commands) / taken
            ratios = f"{commands / own / rate:6.2f}x{taken / own:6.2f}x" * (side != "specledger")
            print(f"{way:14}{side:14}{rate:11,.0f}{count / taken:9,.0f}{ratios}", flush=True)


if __name__ == "__main__":
    server = Postgres()
    server.start()
    try:
        main(server)
    finally:
        server.remove()
