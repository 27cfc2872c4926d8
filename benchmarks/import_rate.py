"""`specledger import` beside stock `eventsourcing` aggregates, on the same file.

usage: import_rate.py [HISTORY.jsonl]

With no file it makes a history of 100,000 holds with random ids. Each side runs as a whole
process on an empty SQLite store with `synchronous=FULL`, and its final state is checked.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from harness import SPECLEDGER, measure
from histories import made_up_history

ROUNDS = 3
HOLDS = 100_000
STOCK = str(Path(__file__).with_name("stock_eventsourcing.py"))


def write_history(path: Path) -> None:
    with path.open("w") as file:
        for command in made_up_history(HOLDS):
            print(json.dumps(command), file=file)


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
