"""One hold tool goes from shadow to 1%, leaks, is shut, and is cleaned up after.

usage: python examples/rollout.py

The gate is the real one, so this takes a few minutes, and needs the sandbox.
"""

import asyncio
import itertools
import shlex
import sys
import tempfile
import threading
import time
from pathlib import Path

import inventory
from ledger import Ledger, SpecledgerError, lookups
from ledger.cli.main import app
from ledger.rules.candidates import in_rollout
from speculation import HoldTool, speculate

THINKING_SECONDS = PROVIDER_SECONDS = 0.3
LIMITS = {"EUR": {"max_amount": 500, "max_outstanding": 100_000}}


class Provider:
    """The example inventory. Once it leaks, it turns each new hold into a booking by itself."""

    def __init__(self, database: Path) -> None:
        self.server = inventory.Server(inventory.parse_options([str(database), "--port", "0"]))
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.leaks, self.leaked = False, []
        self._handle, self.server.inventory.handle = self.server.inventory.handle, self.handle
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def handle(self, path: str, body: dict) -> tuple[int, dict]:
        answer = self._handle(path, body)
        if path == "/place":
            time.sleep(PROVIDER_SECONDS)
            if self.leaks and body["resource"] == "morning":
                with self.server.inventory.lock, self.server.inventory.db as database:
                    database.execute("UPDATE entries SET state = 'applied' WHERE id = :id", body)
                self.leaked.append(body["id"])
        return answer


async def trip(ledger: Ledger, seat: HoldTool, run: str) -> None:
    """The evening flight always wins."""

    async def option(branch, flight):
        await branch.hold(seat, flight, amount=10, unit="EUR", then={"passenger": "traveller"})

    async with speculate(ledger, run=run, principal="traveller") as spec:
        spec.branch("morning", option, "morning")
        evening = spec.branch("evening", option, "evening")
        await asyncio.sleep(THINKING_SECONDS)
        await spec.promote(evening)


def trips(home: Path, seat: HoldTool, runs: list[str]) -> None:
    async def all_of_them(ledger: Ledger) -> None:
        await asyncio.gather(*(trip(ledger, seat, run) for run in runs))

    with Ledger.open(home) as ledger:
        asyncio.run(all_of_them(ledger))


def main(home: Path) -> None:
    def specledger(words: str, expected: int = 0) -> None:
        print(f"\n$ specledger {words}", flush=True)
        try:
            status = app(["--home", str(home), *shlex.split(words)], standalone_mode=False)
        except SpecledgerError as error:
            print(error)
            status = error.exit_status
        if (status or 0) != expected:
            sys.exit(f"It exited with {status}.")

    provider = Provider(home / "inventory.sqlite")
    (home / "specledger.toml").write_text(
        f'[downstreams.inventory]\nurl = "{provider.url}"\ntools = ["seat"]\n'
    )
    seat = HoldTool("seat", "inventory", commits_with="book")
    with Ledger.open(home) as ledger:
        ledger.publish_policy([seat.policy({"contract": "its terms"}, limits=LIMITS, traffic=0)])
    runs = (f"trip-{n}" for n in itertools.count())

    print("In shadow, 60 trips are booked with nothing held early.")
    for at_once in (1, 9, 10, 10, 10, 10, 10):
        trips(home, seat, list(itertools.islice(runs, at_once)))
    specledger("rollout status")
    specledger("gate seat")
    specledger("rollout advance seat")

    provider.leaks = True
    print("\nThe provider starts to book what it was only asked to hold. One run in 100 meets it.")
    with Ledger.open(home) as ledger:
        entry = ledger.look_up(lookups.policy).tools_by_digest[seat.digest]
    trips(home, seat, [next(run for run in runs if in_rollout(run, entry))])
    specledger("reconcile --source inventory --grace 0s", expected=1)
    specledger("rollout status")
    specledger("rollout cleanup")

    [hold] = provider.leaked
    specledger(f"compensate --break inventory/unpromoted_effect/{hold} --reason leaked --yes")
    specledger("worker --once", expected=3)  # It sends the undo, and cannot release the hold.
    specledger("rollout cleanup")
    specledger(f"holds confirm {hold} --ref refunded")
    specledger("reconcile --source inventory --grace 0s")
    specledger("rollout cleanup")
    specledger("audit")
    provider.server.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
