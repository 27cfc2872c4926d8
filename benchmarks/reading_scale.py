"""How reading grows with the log: a tiny ledger, a million events, and ten million.

usage: reading_scale.py [FOLDER]

The ledgers take 5 GB and about ten minutes to build. In FOLDER they are kept for the next run.
Each command is a whole process, with the projections current, and its answer is checked.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from harness import SPECLEDGER, measure
from histories import build

HOLDS = {"tiny": 6, "1M": 143_000, "10M": 1_430_000}
QUICK_ROUNDS = 7


def time_ledger(home: Path, holds: int) -> dict[str, tuple[float, float]]:
    def run(*arguments: str) -> tuple[float, float, object]:
        seconds, megabytes, output = measure(SPECLEDGER, "--home", str(home), *arguments, "--json")
        return seconds, megabytes, json.loads(output)

    events = run("project", "--once")[2]["position"]
    sql = f"SELECT receipt FROM promotions ORDER BY sha256(receipt) LIMIT {QUICK_ROUNDS}"
    receipts = [row["receipt"] for row in run("query", sql)[2]] * QUICK_ROUNDS
    shown = [run("show", receipt) for receipt in receipts[:QUICK_ROUNDS]]
    proved = [run("prove", receipt) for receipt in receipts[:QUICK_ROUNDS]]
    audited, verified = [run("audit")], [run("verify")]
    assert all(story["holds"][0]["state"] == "promoted" for _, _, story in shown)
    assert all(f"\n{events}\n" in proof["proof"] for _, _, proof in proved)
    assert (audited[0][2]["holds"]["issued"], verified[0][2]["signed"]) == (holds, events)
    print(f"{events:,} events")
    timed = {"show": shown, "prove": proved, "audit": audited, "verify": verified}
    return {
        name: (statistics.median(run[0] for run in runs), max(run[1] for run in runs))
        for name, runs in timed.items()
    }


def main(folder: Path) -> None:
    before = None
    for name, holds in HOLDS.items():
        build(home := folder / name, holds)
        figures = time_ledger(home, holds)
        if before is None:
            before = tiny = figures
        for command, (seconds, megabytes) in figures.items():
            print(
                f"  {command:7}{seconds:7.2f} s {megabytes:5.0f} MB"
                f"{seconds / tiny[command][0]:7.2f}x tiny"
                f"{seconds / before[command][0]:7.2f}x the size before"
            )
        before = figures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
