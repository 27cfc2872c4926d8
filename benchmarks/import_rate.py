"""`specledger import` beside stock `eventsourcing` aggregates, on the same file.

usage: import_rate.py [HISTORY.jsonl]

With no file it makes a history of 100,000 holds with random ids. Each side runs as a whole
process on an empty SQLite store with `synchronous=FULL`, and its final state is checked.
"""

import json
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness import SEAT_TOOL, SPECLEDGER, measure

ROUNDS = 3
HOLDS = 100_000
STOCK = str(Path(__file__).with_name("stock_eventsourcing.py"))


def made_up_commands(holds: int) -> Iterator[dict[str, object]]:
    """Two holds in three are released, and the third is promoted with all its steps."""
    rng = random.Random(1)

    def command(op: str, **fields: object) -> dict[str, object]:
        return {"op": op, "id": rng.randbytes(16).hex(), **fields}

    yield command("publish_policy", tools=[SEAT_TOOL])
    for n in range(holds):
        plan = {"run": rng.randbytes(16).hex(), "revision": 1, "principal": "user"}
        call = {"branch": "a", "tool_digest": "seat", "input_digest": "in", "sandbox": "holds"}
        amount = {"resource": "seats", "amount": rng.randint(1, 10**5), "unit": "EUR"}
        hold = command("issue_hold", **plan, **call, **amount, ttl_ms=60_000)
        yield from (command("set_plan", **plan), hold)
        if n % 3:
            yield command("confirm_release", hold=hold["id"], ref="released")
            continue
        for state in ("RUNNING", "PREPARED", "VALIDATED", "PROMOTABLE"):
            result = {"result_digest": "out"} if state == "PREPARED" else {}
            yield command("advance", ticket=hold["id"], generation=1, to=state, **result)
        yield (decision := command("decide", **plan, branch="a"))
        yield command("promote", **plan, decision=decision["id"], tickets={hold["id"]: 1})


def write_history(path: Path) -> None:
    start = datetime(2020, 1, 1, tzinfo=UTC)
    with path.open("w") as file:
        for n, command in enumerate(made_up_commands(HOLDS)):
            at = start + timedelta(seconds=n)
            print(json.dumps({"at": at.isoformat(), **command}), file=file)


def run_ours(history: Path, folder: str) -> tuple[float, float, int]:
    ledger = (SPECLEDGER, "--home", folder)
    seconds, megabytes, _ = measure(*ledger, "import", str(history))
    measure(*ledger, "audit")
    sql = "SELECT count(*) AS commands FROM events WHERE is_main"
    return (
        seconds,
        megabytes,
        json.loads(measure(*ledger, "query", "--json", sql)[2])[0]["commands"],
    )


def run_stock(history: Path, folder: str) -> tuple[float, float, int]:
    seconds, megabytes, output = measure(sys.executable, STOCK, str(history), f"{folder}/stock.db")
    return seconds, megabytes, int(output)


def compare(history: Path) -> None:
    with history.open("rb") as file:
        commands = sum(1 for line in file if line.strip())
    sides = {"specledger import": run_ours, "stock eventsourcing": run_stock}
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, run in sides.items():
            with tempfile.TemporaryDirectory() as folder:
                seconds, megabytes, stored = run(history, folder)
            if stored != commands:
                sys.exit(f"{name} stored {stored:,} of {commands:,} commands")
            runs[name].append((commands / seconds, megabytes))

    print(f"{commands:,} commands, median of {ROUNDS} alternating runs")
    medians = []
    for name, results in runs.items():
        rates, peaks = zip(*results, strict=True)
        medians.append(statistics.median(rates))
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"{name:20} {medians[-1]:8,.0f} a second ({spread}), peak {max(peaks):.0f} MB")
    print(f"ratio: {medians[0] / medians[1]:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        given = Path(sys.argv[1]) if len(sys.argv) > 1 else None
        if given is None:
            write_history(given := Path(scratch, "history.jsonl"))
        compare(given)
