"""`specledger reconcile` beside bare DuckDB, on a statement with every kind of break planted in it.

usage: reconcile_rate.py [HOLDS [FOLDER]]

The ledger has 1,000,000 holds with random ids: two in three released, and one in three promoted
and applied. Both peers read the same CSV and join it once: one to the ledger's own Parquet events,
and one to a ready-made table of what the ledger expects, which is the floor. They only count the
rows that differ. Last come statements in which every row disagrees. A FOLDER keeps the ledger for
the next run.
"""

import csv
import json
import multiprocessing
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from pathlib import Path

import duckdb
from harness import SEAT_TOOL, SPECLEDGER, measure

from ledger import Ledger

ROUNDS = 5
HOLDS_PER_RUN = 30
PLANTED_PER_KIND = 100
RELEASED_FAULTS = ["still_held", "unpromoted_effect", "unknown_to_ledger", "stuck"]
PROMOTED_FAULTS = [
    "failed_but_applied", "duplicate", "amount_mismatch", "missing_downstream", "undo_missing",
]  # fmt: skip
PEER = "import sys, duckdb; print(duckdb.execute(sys.argv[1]).fetchall()[0][0])"
PEER_JOIN = """
    SELECT count(*) FROM read_csv('{folder}/statement.csv') AS theirs FULL JOIN ({ours}) AS ours
    USING (id) WHERE theirs.state IS DISTINCT FROM ours.state OR theirs.amount != ours.amount
    OR theirs.unit != ours.unit"""
PEERS = {
    "DuckDB, on the events": """
        SELECT hold AS id, 'released' AS state, amount, unit
        FROM '{folder}/home/projections/*/holdReleased.v1.parquet'
        UNION ALL
        SELECT effect, 'applied', applied.amount, unit
        FROM '{folder}/home/projections/*/effectApplied.v1.parquet' AS applied
        JOIN '{folder}/home/projections/*/effectQueued.v1.parquet' USING (effect)""",
    "DuckDB, on one table": "FROM '{folder}/expected.parquet'",
}
DISAGREEMENTS = {
    "foreign ids": lambda id, *rest: (f"x-{id[-32:]}", *rest),
    "wrong amounts": lambda id, _, amount, unit: (id, "applied", amount + 1, unit),
}

Row = tuple[str, str, int, str]


class History:
    """Commands, the rows that the ledger expects, the statement's rows, and the breaks."""

    def __init__(self, holds: int) -> None:
        self.runs = holds // HOLDS_PER_RUN
        self.expected: list[Row] = []
        self.stated: list[Row] = []
        self.planted: list[tuple[str, str]] = []
        self._rng = random.Random(1)

    def commands(self) -> Iterator[dict[str, object]]:
        yield self._command("publish_policy", tools=[SEAT_TOOL])
        faulty = set(self._rng.sample(range(self.runs), min(PLANTED_PER_KIND, self.runs)))
        for run in range(self.runs):
            yield from self._run(is_faulty=run in faulty)

    def _run(self, is_faulty: bool) -> Iterator[dict[str, object]]:
        plan = {"run": self._rng.randbytes(16).hex(), "revision": 1, "principal": "user"}
        yield self._command("set_plan", **plan)
        holds = []
        for n in range(HOLDS_PER_RUN):
            call = {"tool_digest": "seat", "input_digest": "in", "sandbox": "holds", "step": str(n)}
            amount = {"resource": "seats", "amount": self._rng.randint(2, 10**5), "unit": "EUR"}
            branch = "lost" if n % 3 else "won"
            holds.append(
                self._command("issue_hold", **plan, **call, **amount, branch=branch, ttl_ms=10**12)
            )
        yield from holds
        winners = [hold for hold in holds if hold["branch"] == "won"]
        for hold in winners:
            for state in ("RUNNING", "PREPARED", "VALIDATED", "PROMOTABLE"):
                result = {"result_digest": "out"} if state == "PREPARED" else {}
                yield self._command("advance", ticket=hold["id"], generation=1, to=state, **result)
        yield (decision := self._command("decide", **plan, branch="won"))
        tickets = {hold["id"]: 1 for hold in winners}
        yield (won := self._command("promote", **plan, decision=decision["id"], tickets=tickets))

        # Last first, so that the failure spreads to no other effect.
        faults = dict(enumerate(PROMOTED_FAULTS if is_faulty else []))
        for n, hold in enumerate(reversed(winners)):
            yield from self._settle(hold, f"{won['id']}/{hold['id']}", faults.get(n))
        faults = dict(enumerate(RELEASED_FAULTS if is_faulty else []))
        for n, hold in enumerate(hold for hold in holds if hold["branch"] == "lost"):
            yield from self._release(hold, faults.get(n))

    def _settle(self, hold: dict, effect: str, fault: str | None) -> Iterator[dict[str, object]]:
        outcome = "failed" if fault == "failed_but_applied" else "applied"
        yield self._command("record_effect", effect=effect, outcome=outcome)
        row, undo = (effect, "applied", hold["amount"], "EUR"), f"{effect}/undo/1"
        if outcome == "applied":
            self.expected.append(row)
        if fault == "undo_missing":
            yield self._command("compensate", effect=effect, reason="a refund")
            yield self._command("record_effect", effect=undo, outcome="applied")
            self.expected.append((undo, *row[1:]))
        changed = {
            "duplicate": [row, row],
            "amount_mismatch": [(effect, "applied", hold["amount"] - 1, "EUR")],
            "missing_downstream": [],
        }
        self.stated += changed.get(fault, [row])
        self.planted += [(fault, undo if fault == "undo_missing" else effect)] * bool(fault)

    def _release(self, hold: dict, fault: str | None) -> Iterator[dict[str, object]]:
        id, amount = hold["id"], hold["amount"]
        if fault != "stuck":
            yield self._command("confirm_release", hold=id, ref="released")
        self.expected.append((id, "held" if fault == "stuck" else "released", amount, "EUR"))
        id = f"stranger-{id}" if fault == "unknown_to_ledger" else id
        state = {None: "released", "unpromoted_effect": "applied"}.get(fault, "held")
        self.stated.append((id, state, amount, "EUR"))
        self.planted += [(fault, id)] * bool(fault)

    def _command(self, op: str, **fields: object) -> dict:
        return {"op": op, "id": self._rng.randbytes(16).hex(), **fields}


def write_csv(path: Path, rows: list[Row]) -> None:
    random.Random(2).shuffle(rows)
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("id", "state", "amount", "unit"), *rows])


def prepare(folder: Path, holds: int) -> None:
    history, ticks = History(holds), count()
    start = datetime.now(UTC) - timedelta(days=1)
    commands = history.commands()
    with Ledger.open(
        folder / "home", lambda: start + timedelta(milliseconds=next(ticks))
    ) as ledger:
        while batch := list(islice(commands, 1_000)):
            if refused := [result for result in ledger.apply_many(batch) if not result["ok"]]:
                sys.exit(f"the history was refused: {refused[0]}")
    write_csv(folder / "statement.csv", history.stated)
    for name, spoil in DISAGREEMENTS.items():
        write_csv(folder / f"{name}.csv", [spoil(*row) for row in history.stated])
    write_csv(folder / "expected.csv", history.expected)
    duckdb.read_csv(folder / "expected.csv").write_parquet(str(folder / "expected.parquet"))
    (folder / "planted.json").write_text(json.dumps(sorted(history.planted)))


def compare(folder: Path) -> None:
    ours, statement = (SPECLEDGER, "--home", str(folder / "home")), str(folder / "statement.csv")
    planted = json.loads((folder / "planted.json").read_text())
    runs: dict[str, list[tuple[float, float]]] = {
        name: [] for name in ("specledger reconcile", *PEERS)
    }
    for _ in range(ROUNDS):
        measure(*ours, "project", "--once")
        arguments = ("reconcile", "--statement", statement, "--complete", "--json")
        *cost, output = measure(*ours, *arguments, expected=1)
        report = json.loads(output)
        if sorted([found["kind"], found["id"]] for found in report["breaks"]) != planted:
            sys.exit("the breaks that were found are not just those that were planted")
        runs["specledger reconcile"].append(cost)
        for name, table in PEERS.items():
            join = PEER_JOIN.format(folder=folder, ours=table.format(folder=folder))
            *cost, _ = measure(sys.executable, "-c", PEER, join)
            runs[name].append(cost)

    print(f"{report['rows']:,} rows. All {len(planted):,} planted breaks were found, and no other.")
    medians = []
    for name, costs in runs.items():
        seconds, peaks = zip(*costs, strict=True)
        medians.append(statistics.median(seconds))
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        ratio = f"we take {medians[0] / medians[-1]:.1f}x" if name in PEERS else ""
        print(f"{name:21} {medians[-1]:.2f} s ({spread}), peak {max(peaks):.0f} MB  {ratio}")
    for name in DISAGREEMENTS:
        arguments = ("reconcile", "--statement", str(folder / f"{name}.csv"), "--complete")
        seconds, peak, _ = measure(*ours, *arguments, expected=2)
        print(f"Refusing {name} takes {seconds:.1f} s, peak {peak:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        place = Path(sys.argv[2] if len(sys.argv) > 2 else scratch)
        if not (place / "planted.json").exists():
            # In a process of its own, since a child's peak memory starts from its parent's.
            holds = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_020
            builder = multiprocessing.get_context("spawn").Process(
                target=prepare, args=(place, holds)
            )
            builder.start()
            builder.join()
        compare(place)
