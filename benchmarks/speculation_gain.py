"""What speculating on two candidates gains over thinking first and then calling one tool.

usage: speculation_gain.py [PLOT.svg]

Thinking is a sleep. The tool is a real command that compresses a file, sized to take 200 ms, and
each answer is checked. The ledger is on, flushes every commit, and is audited at the end. On a hit
the choice is one of the two candidates. On a miss it is a third, which then runs normally.
"""

import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from harness import SPECLEDGER, measure
from line_plot import Panel, write_plot

from ledger import Ledger
from speculation import ReadTool, Workspace, speculate

TOOL_SECONDS = 0.2
ROUNDS = 60
PLOT_ROUNDS = 15
THINKING_MS = (0, 50, 100, 200, 400, 800)
HIT_RATES = (0, 0.25, 0.5, 0.75, 1)
COMMAND = "gzip -c < {name}.txt | cksum"
EDIT = COMMAND + " | tee {name}.sum"


def shell(folder: Path, script: str) -> str:
    return subprocess.check_output(["sh", "-c", script], cwd=folder, text=True)


def make_inputs(folder: Path) -> dict[str, str]:
    """Three files, and the right answer for each."""
    rng = random.Random(1)
    words = [rng.randbytes(3).hex() for _ in range(5_000)]
    size = 300_000
    for _ in range(3):
        for name in "abc":
            (folder / f"{name}.txt").write_text(" ".join(rng.choices(words, k=size)))
        seconds = []
        for _ in range(5):
            start = time.perf_counter()
            shell(folder, COMMAND.format(name="a"))
            seconds.append(time.perf_counter() - start)
        size = int(size * TOOL_SECONDS / statistics.median(seconds))
    return {name: shell(folder, COMMAND.format(name=name)) for name in "abc"}


class Agent:
    def __init__(self, ledger: Ledger, folder: Path) -> None:
        self.ledger, self.folder, self.answers = ledger, folder, make_inputs(folder)
        self.tool = ReadTool("compress", lambda name: shell(folder, COMMAND.format(name=name)))
        self.workspace = Workspace(folder, journal=folder.with_name("journal"))
        ledger.publish_policy(
            [t.policy({"test": "benchmark"}) for t in (self.tool, self.workspace)]
        )

    async def in_sequence(self, thinking: float, choice: str, sandboxed: bool) -> str:
        await asyncio.sleep(thinking)
        script = (EDIT if sandboxed else COMMAND).format(name=choice)
        return await asyncio.to_thread(shell, self.folder, script)

    async def speculating(self, thinking: float, choice: str, sandboxed: bool) -> str:
        async def candidate(branch, name):
            if not sandboxed:
                return await branch.call(self.tool, name)
            script = EDIT.format(name=name)
            return (await branch.sandbox(self.workspace).run(["sh", "-c", script])).stdout

        async with speculate(self.ledger, run=random.randbytes(16).hex(), principal="user") as spec:
            branches = {name: spec.branch(name, candidate, name) for name in "ab"}
            await asyncio.sleep(thinking)
            receipt = await spec.promote(branches.get(choice))
        return receipt.result or await self.in_sequence(0, choice, sandboxed)

    async def compare(
        self, rounds: int, thinking: float, *, hit: bool = True, sandboxed: bool = False
    ) -> tuple[list[float], list[float]]:
        """The latencies in sequence and speculating, taken in turns."""

        async def timed(way: Callable[..., Awaitable[str]], choice: str) -> float:
            await asyncio.sleep(0.02 if hit else TOOL_SECONDS)  # An abandoned command runs on.
            start = time.perf_counter()
            answer = await way(thinking, choice, sandboxed)
            seconds = time.perf_counter() - start
            assert answer == self.answers[choice]
            if sandboxed:
                [written] = self.folder.glob("*.sum")
                assert written.read_text() == answer
                written.unlink()
            return seconds

        pairs = []
        for _ in range(rounds):
            choice = random.choice("ab") if hit else "c"
            pairs.append([await timed(way, choice) for way in (self.in_sequence, self.speculating)])
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def p95(seconds: list[float]) -> float:
    return statistics.quantiles(seconds, n=20, method="inclusive")[-1]


async def headline(agent: Agent) -> None:
    for name, sandboxed in (("A read tool", False), ("A sandbox, and its patch applied", True)):
        plain, early = await agent.compare(ROUNDS, TOOL_SECONDS, sandboxed=sandboxed)
        print(name)
        for label, figure in (("p50", statistics.median), ("p95", p95)):
            before, after = figure(plain), figure(early)
            times = f"{before * 1000:.0f} ms, then {after * 1000:.0f}"
            print(f"  {label}: {times}: down {1 - after / before:.1%}")


async def plot(agent: Agent, path: Path) -> None:
    gains = {}
    for ms in THINKING_MS:
        for hit in (True, False):
            plain, early = map(
                statistics.fmean, await agent.compare(PLOT_ROUNDS, ms / 1000, hit=hit)
            )
            gains[ms, hit] = 100 * (1 - early / plain)
            print(f"Thinking {ms} ms, {'hit' if hit else 'miss'}: {(early - plain) * 1000:+.0f} ms")
    tool_ms = TOOL_SECONDS * 1000
    by_thinking = {
        "ideal": [100 * min(ms, tool_ms) / (ms + tool_ms) for ms in THINKING_MS],
        "a hit": [gains[ms, True] for ms in THINKING_MS],
        "a miss": [gains[ms, False] for ms in THINKING_MS],
    }
    by_rate = {
        f"thinking {ms} ms": [r * gains[ms, True] + (1 - r) * gains[ms, False] for r in HIT_RATES]
        for ms in (50, 200, 800)
    }
    percentages = [100 * rate for rate in HIT_RATES]
    panels = [
        Panel("Thinking time, ms", THINKING_MS, by_thinking),
        Panel("Hit rate, %", percentages, by_rate),
    ]
    write_plot(path, "Mean latency saved, %, with two candidates and a tool of 200 ms", panels)


async def main(folder: Path) -> None:
    (folder / "files").mkdir()
    with Ledger.open(folder / "ledger") as ledger:
        agent = Agent(ledger, folder / "files")
        await headline(agent)
        if sys.argv[1:]:
            await plot(agent, Path(sys.argv[1]))
    measure(SPECLEDGER, "--home", str(folder / "ledger"), "audit")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
