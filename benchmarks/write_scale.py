"""How writing holds up on a long log, under many holds, and in a wave of endings.

usage: write_scale.py [FOLDER]

It shares the ledger of 10M events with reading_scale.py, and works on a copy of it.
"""

import itertools
import os
import shutil
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median

import callers
from harness import SPECLEDGER, in_process, measure, timed
from histories import POLICY, build, made_up_holds
from reading_scale import HOLDS

from ledger import Ledger
from ledger.reads import questions

WAYS = {"one_caller": 3_000, "async_callers": 10_000, "threads": 6_000, "batches": 30_000}
ROUNDS = 3
DAY_MS = 86_400_000


def issue(home: Path, count: int, seed: int) -> list[str]:
    """Gives the ids of the first few."""
    commands = (step for steps in made_up_holds(count, seed, DAY_MS) for step in steps[:2])
    with Ledger.open(home) as ledger:
        ledger.apply(POLICY)
        while batch := list(itertools.islice(commands, 10_000)):
            assert all(result["ok"] for result in ledger.apply_many(batch))
    return [steps[1]["id"] for steps in made_up_holds(min(count, 9), seed)]


def rates(homes: dict[str, Path]) -> None:
    def rate(way: str, home: Path) -> tuple[float, float]:
        def write() -> float:
            holds = list(made_up_holds(WAYS[way], seed))
            return sum(map(len, holds)) / callers.seconds_for(way, home, holds)

        seed = next(seeds)
        os.sync()  # Or our flushes would wait for what the last run, or a copy, left unwritten.
        return in_process(write)

    seeds = itertools.count(10)
    for way in WAYS:
        runs = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as empty:
                runs.append([rate(way, home) for home in (Path(empty), *homes.values())])
        base, *others = zip(*runs, strict=True)
        for name, figures in zip(homes, others, strict=True):
            found, megabytes = median(r for r, _ in figures), max(size for _, size in figures)
            share = found / median(r for r, _ in base)
            print(f"{way:14}{name:9}{found:8,.0f}/s: {share:.2f}x, {megabytes:.0f} MB", flush=True)


def whole_processes(empty: Path, long: Path) -> None:
    seconds: dict[tuple[str, Path], list[float]] = {}
    ids = [in_process(partial(issue, home, 9, 2))[0] for home in (empty, long)]
    for id in ids[0]:
        for words in (["status"], ["holds", "release", id, "--reason", "a trial"]):
            for home in (empty, long):
                taken = measure(SPECLEDGER, "--home", str(home), *words)[0]
                seconds.setdefault((words[0], home), []).append(taken)
    for name in ("status", "holds"):
        small, large = (median(seconds[name, home]) for home in (empty, long))
        print(f"{name:7}{small:.2f} s, and {large:.2f} s at 10M events: {large / small:.2f}x")
    pairs = [
        (measure(SPECLEDGER, "--help")[0], measure(sys.executable, "-c", "import typer")[0])
        for _ in range(9)
    ]
    ours, bare = map(median, zip(*pairs, strict=True))
    print(f"--help {ours:.2f} s: {ours / bare:.2f}x importing typer")


def wave(count: int, is_expiry: bool) -> tuple[float, int]:
    later = datetime.now(UTC) + timedelta(days=2 * is_expiry, minutes=10)
    with tempfile.TemporaryDirectory() as folder:
        in_process(partial(issue, Path(folder), count, 3))
        with Ledger.open(folder, lambda: later) as ledger:
            before = ledger.ask(questions.position)
            end = partial(ledger.report_violation, "seat", "drill", "")
            seconds = timed(ledger.expire if is_expiry else end)
            after = ledger.ask(questions.summary)
    assert (after.live_tickets, after.unverified) == (0, count)
    return seconds, after.position - before


def main(kept: Path, scratch: Path) -> None:
    build(kept / "10M", HOLDS["10M"])
    long = shutil.copytree(kept / "10M", scratch / "long", ignore=lambda *_: ["projections"])
    in_process(partial(issue, scratch / "held", 1_000_000, 4))
    rates({"10M": long, "1M held": scratch / "held"})
    whole_processes(scratch / "empty", long)
    for name, is_expiry in (("kill switch", False), ("expiry", True)):
        for count in (10_000, 300_000):
            (seconds, events), megabytes = in_process(partial(wave, count, is_expiry))
            rate = f"{events / seconds:,.0f} events a second"
            print(f"{name:12}{count:8,} holds: {seconds:.2f} s, {rate}, {megabytes:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1] if sys.argv[1:] else folder), Path(folder))
