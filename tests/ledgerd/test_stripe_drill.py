"""2,000 holds at a Stripe that loses answers and limits rates, while everyone is being killed."""

import random
import subprocess
import sys
import time
from collections import Counter
from itertools import count

from localstripe.resources import Refund

import stripe_agent
from ledger import Ledger
from scenario import SPECLEDGER, audit_of, cli_json, compensate, rows, status_of
from world import write_settings

HOLDS = 2_000
REFUNDS = 200


class Crew:
    """Processes that are killed at random, and started again."""

    def __init__(self, home):
        seeds = count()
        self._commands = {
            "agent": lambda: [sys.executable, stripe_agent.__file__, home, str(next(seeds))],
            "worker": lambda: [SPECLEDGER, "--home", home, "worker"],
        }
        self._running, self._random = {}, random.Random(1)
        self.kills = Counter()

    def work_until(self, is_done, *names):
        deadline = time.monotonic() + 400
        try:
            while not is_done():
                assert time.monotonic() < deadline
                for name in set(names) - self._running.keys():
                    self._running[name] = subprocess.Popen(
                        self._commands[name](), stderr=subprocess.DEVNULL
                    )
                time.sleep(self._random.uniform(1, 6))
                self._kill(self._random.choice(names))
        finally:
            for name in list(self._running):
                self._kill(name)

    def _kill(self, name):
        process = self._running.pop(name)
        was_running = process.poll() is None
        process.kill()
        process.wait()
        self.kills[name] += 1
        assert was_running, name


def test_stripe_drill(home, stripe_api):
    dice, crew = random.Random(2), Crew(home)
    with Ledger.open(home) as ledger:
        ledger.expire()
        write_settings(
            home,
            "downstreams.stripe",
            **{"class": "ledger.providers.stripe:Stripe", "options": {"url": stripe_api.url}},
            **{"tools": ["card"], "complete": True, "timeout_ms": 4_000},
            **{"concurrency": 32, "calls_per_second": 10_000},
        )
        limits = {"EUR": {"max_amount": stripe_agent.MAX_AMOUNT, "max_outstanding": 10**9}}
        ledger.publish_policy(
            [stripe_agent.card.policy({"contract": "terms"}, limits=limits, home=home)]
        )
    stripe_api.limited, stripe_api.lost = 0.02, 0.1
    stripe_api.new_refund_status = lambda: dice.choice(["succeeded"] * 4 + ["pending"])

    def is_settled():
        for refund in stripe_api.all(Refund):
            if refund.status == "pending" and dice.random() < 0.7:
                refund.status = dice.choice(["succeeded", "failed"])
        status = status_of(home)
        waiting = (status.effects[state] for state in ("pending", "unknown"))
        return not any([status.holds["outstanding"], status.unverified, *waiting])

    def refund(effects):
        with Ledger.open(home) as ledger:
            results = ledger.apply_many(compensate(id, amount=amount) for id, amount in effects)
        assert all(result["ok"] for result in results)
        crew.work_until(is_settled, "worker")

    crew.work_until(lambda: status_of(home).holds["issued"] >= HOLDS, "agent", "worker")
    crew.work_until(is_settled, "worker")
    refund(rows(home, f"SELECT effect, net FROM net_effects ORDER BY hash(effect) LIMIT {REFUNDS}"))
    late = dice.sample([r for r in stripe_api.all(Refund) if r.status == "succeeded"], 20)
    for failing in late:
        failing.status = "failed"
    stripe_api.lost = 0
    reconcile = ("reconcile", "--source", "stripe", "--grace", "0s")
    assert cli_json(home, *reconcile, "--fix")["fixed"] == {"reverse": len(late)}
    stripe_api.lost = 0.1
    refund(rows(home, "SELECT undoes, amount FROM effects WHERE reversed_at IS NOT NULL"))
    stripe_api.lost = 0

    [(holds, direct, unnamed)] = rows(
        home, "SELECT count(*), count_if(direct), count_if(placed_ref IS NULL) FROM holds"
    )
    [(net,)] = rows(home, "SELECT sum(net) FROM net_effects")
    print(f"{holds} holds ({direct} direct, {unnamed} with no ref), {dict(crew.kills)}, net {net}")
    assert net == stripe_api.net() > 0
    assert [row["net"] for row in cli_json(home, "report", "net-amounts")] == [net]
    assert set(stripe_api.statuses()) == {"succeeded", "canceled"}
    assert min(direct, unnamed) > 0 and min(crew.kills.values()) >= 2
    assert audit_of(home).findings == []
    assert cli_json(home, *reconcile)["breaks"] == []
