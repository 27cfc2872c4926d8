"""5,000 holds, a downstream that misbehaves, and workers that are killed at random."""

import random
import subprocess
import time

from ledger import Ledger
from scenario import (
    SPECLEDGER,
    TERMS,
    audit_of,
    cli_json,
    decide,
    hold,
    plan,
    policy,
    promote,
    ready,
    release,
    status_of,
    tool,
)
from world import World

HOLDS = 5_000
FAULTS = ["--fail", "0.3", "--lose-answers", "0.05", "--never-expire", "0.02"]


def life(n):
    """Of every five holds, two are promoted, one is released, and two are left to expire."""
    run = {"run": f"run-{n}"}
    issue = hold(f"h{n}", amount=1, ttl_ms=3_000 if n % 5 > 2 else 3_600_000, **run)
    if n % 5 < 2:
        winning = promote(f"h{n}", id=f"p{n}", decision=f"d{n}", **run)
        return [plan(**run), *ready(issue), decide(f"d{n}", **run), winning]
    return [plan(**run), issue, *[release(f"h{n}")] * (n % 5 == 2)]


def test_drill(home, tmp_path):
    world, rng = World(tmp_path / "inventory.sqlite", *FAULTS), random.Random(1)
    limits = {"EUR": {"max_amount": 1, "max_outstanding": HOLDS}}
    with Ledger.open(home) as ledger:
        ledger.apply(policy(tool("seat", "BOUNDED_HOLD", hold={**TERMS, "limits": limits})))
        for result in ledger.apply_many(command for n in range(HOLDS) for command in life(n)):
            assert result["ok"], result
            if "expires_at" in result:
                world.place(result["id"], amount=1, expires_at=result["expires_at"])
    world.bind(home, tools=["seat"])
    assert world.rows("SELECT count(*) FROM entries WHERE expires_at IS NULL")[0][0] > 50

    def start():
        arguments = [SPECLEDGER, "--home", home, "worker"]
        return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def is_done():
        status = status_of(home)
        settled = status.holds["outstanding"] == status.unverified == 0
        return settled and status.effects["applied"] == 2_000

    workers, kills, deadline = [start(), start()], 0, time.monotonic() + 300
    try:
        while not is_done():
            assert time.monotonic() < deadline, status_of(home)
            time.sleep(rng.uniform(0.3, 2))
            victim = workers.pop(rng.randrange(2))
            assert victim.poll() is None
            victim.kill()
            victim.wait()
            workers.append(start())
            kills += 1
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()

    print(f"{kills} kills, {len(world.calls):,} calls answered")
    assert kills >= 3
    assert world.rows("SELECT count(*) FROM entries WHERE state = 'held'") == [(0,)]
    # Not only was none applied twice: none was even sent again after it had been applied.
    assert world.rows("SELECT count(*), max(sends) FROM entries WHERE tool = 'seat'") == [
        (2_000, 1)
    ]
    assert world.rows("SELECT free FROM stock") == [(10**9 - 2_000,)]
    assert audit_of(home).findings == []
    world.options.fail = world.options.lose_answers = 0
    report = cli_json(home, "reconcile", "--source", "inventory", "--complete", "--grace", "0s")
    world.stop()
    assert report["rows"] == HOLDS
