"""A journal's first night, beside a night on which it remembers a hundred earlier ones.

usage: journal_nights.py [NIGHTS [FOLDER]]

Each night has a Stripe report of 100,000 rows, which name 10,000 payments by Stripe's references
alone: each payment is captured in ten parts. One more row charges a payment of the first night
again. The first night's ledger has only that night's payments. A FOLDER keeps the histories.
"""

import csv
import json
import multiprocessing
import random
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from harness import SEAT_TOOL, SPECLEDGER, measure

from ledger import Ledger

ROUNDS = 5
PAYMENTS_PER_NIGHT = 10_000
PAYMENTS_PER_RUN = 50
CAPTURES = 10
HEADER = "balance_transaction_id,created_utc,currency,gross,reporting_category,source_id,payment_intent_id"  # noqa: E501
SETTINGS = """
[downstreams.psp]
tools = ["seat"]
statement = { preset = "stripe", files = "inbox/*.csv" }
"""


class Shop:
    def __init__(self, folder: Path, nights: int) -> None:
        self._folder, self._nights, self._rng = folder, nights, random.Random(1)
        today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        self._now = self._start = today - timedelta(days=nights)
        self._payments: list[tuple[str, int]] = []

    def build(self) -> None:
        """The home, and beside it each night's file."""
        with Ledger.open(self._folder / "home", lambda: self._now) as ledger:
            (self._folder / "home/specledger.toml").write_text(SETTINGS)
            (self._folder / "home/inbox").mkdir()
            ledger.apply(self._command("publish_policy", tools=[SEAT_TOOL]))
            for night in range(self._nights):
                with (self._folder / f"{night:03}.csv").open("w", newline="") as file:
                    csv.writer(file).writerows([HEADER.split(","), *self._night(ledger, night)])

    def _night(self, ledger: Ledger, night: int) -> Iterator[list[str]]:
        runs = PAYMENTS_PER_NIGHT // PAYMENTS_PER_RUN
        for run in range(runs):
            self._now = self._start + timedelta(days=night + run / runs)
            paid = [
                (f"pi_{self._id()}", self._rng.randint(2, 10**4) * CAPTURES)
                for _ in range(PAYMENTS_PER_RUN)
            ]
            if refused := [r for r in ledger.apply_many(list(self._run(paid))) if not r["ok"]]:
                sys.exit(f"the history was refused: {refused[0]}")
            self._payments += paid if night == 0 else []
            yield from (self._row(ref, amount // CAPTURES) for ref, amount in paid * CAPTURES)
        yield self._row(*self._payments[night])

    def _run(self, paid: list[tuple[str, int]]) -> Iterator[dict[str, object]]:
        plan = {"run": self._id(), "revision": 1, "principal": "user"}
        call = {"tool_digest": "seat", "input_digest": "in", "sandbox": "holds", "branch": "won"}
        terms = {"resource": "seats", "unit": "EUR", "ttl_ms": 10**12, **plan, **call}
        yield self._command("set_plan", **plan)
        tickets = [self._id() for _ in paid]
        for ticket, (ref, amount) in zip(tickets, paid, strict=True):
            yield self._command("issue_hold", **terms, id=ticket, step=ref, amount=amount)
            for state in ("RUNNING", "PREPARED", "VALIDATED", "PROMOTABLE"):
                result = {"result_digest": "out"} if state == "PREPARED" else {}
                yield self._command("advance", ticket=ticket, generation=1, to=state, **result)
        yield (decision := self._command("decide", **plan, branch="won"))
        chosen = dict.fromkeys(tickets, 1)
        yield (won := self._command("promote", **plan, decision=decision["id"], tickets=chosen))
        for ticket, (ref, _) in zip(tickets, paid, strict=True):
            effect = f"{won['id']}/{ticket}"
            yield self._command("record_effect", effect=effect, outcome="applied", ref=ref)

    def _row(self, payment: str, amount: int) -> list[str]:
        at, gross = f"{self._now:%Y-%m-%d %H:%M:%S}", f"{amount // 100}.{amount % 100:02}"
        return [f"txn_{self._id()}", at, "eur", gross, "charge", f"ch_{self._id()}", payment]

    def _id(self) -> str:
        return self._rng.randbytes(12).hex()

    def _command(self, op: str, **fields: object) -> dict:
        return {"op": op, "id": self._id(), **fields}


def reconcile(home: Path, files: list[Path], breaks: int) -> tuple[float, float]:
    for file in files:
        shutil.copy(file, home / "inbox")
    ours = (SPECLEDGER, "--home", str(home))
    measure(*ours, "project", "--once")
    seconds, peak, output = measure(*ours, "reconcile", "--source", "psp", "--json", expected=1)
    if [found["kind"] for found in json.loads(output)["breaks"]] != ["duplicate"] * breaks:
        sys.exit("the breaks that were found are not just those that were planted")
    return seconds, peak


def prepare(folder: Path, nights: int) -> None:
    for name, length in (("first", 1), ("late", nights + ROUNDS)):
        (folder / name).mkdir(parents=True)
        Shop(folder / name, length).build()
    earlier = sorted((folder / "late").glob("*.csv"))[:nights]
    seconds, peak = reconcile(folder / "late/home", earlier, nights)
    print(f"Reading {nights} nights in one run took {seconds:.0f} s, peak {peak:.0f} MB")


def compare(folder: Path, scratch: Path) -> None:
    files, late = sorted((folder / "late").glob("*.csv")), scratch / "late-home"
    shutil.copytree(folder / "late/home", late, ignore=shutil.ignore_patterns("*.csv"))
    runs: dict[str, list[tuple[float, float]]] = {"first night": [], "late night": []}
    for night, file in zip(count(len(files) - ROUNDS + 1), files[-ROUNDS:]):
        first = shutil.copytree(folder / "first/home", scratch / f"first-home-{night}")
        runs["first night"].append(reconcile(first, [folder / "first/000.csv"], 1))
        runs["late night"].append(reconcile(late, [file], night))
    medians = []
    for name, costs in runs.items():
        seconds, peaks = zip(*costs, strict=True)
        medians.append(statistics.median(seconds))
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{name:12} {medians[-1]:.2f} s ({spread}), peak {max(peaks):.0f} MB")
    print(f"The late night takes {medians[1] / medians[0]:.1f}x.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        place = Path(sys.argv[2] if len(sys.argv) > 2 else temporary)
        if not (place / "late").exists():
            # In a process of its own, since a child's peak memory starts from its parent's.
            remembered = int(sys.argv[1]) if len(sys.argv) > 1 else 100
            builder = multiprocessing.get_context("spawn").Process(
                target=prepare, args=(place, remembered)
            )
            builder.start()
            builder.join()
        compare(place, Path(temporary))
