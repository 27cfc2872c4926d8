"""Made-up histories, with random ids."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

from harness import SEAT_TOOL, in_process

from ledger import Ledger

Command = dict[str, Any]
POLICY = {"op": "publish_policy", "id": "policy", "tools": [SEAT_TOOL]}


def made_up_holds(count: int, seed: int = 1, ttl_ms: int = 60_000) -> Iterator[list[Command]]:
    """Each hold's commands. Two in three are released, and the third is promoted, step by step."""
    rng = random.Random(seed)

    def command(op: str, **fields: object) -> Command:
        return {"op": op, "id": rng.randbytes(16).hex(), **fields}

    for n in range(count):
        plan = {"run": rng.randbytes(16).hex(), "revision": 1, "principal": "user"}
        call = {"branch": "a", "tool_digest": "seat", "input_digest": "in", "sandbox": "holds"}
        amount = {"resource": "seats", "amount": rng.randint(1, 10**5), "unit": "EUR"}
        hold = command("issue_hold", **plan, **call, **amount, ttl_ms=ttl_ms)
        steps = [command("set_plan", **plan), hold]
        if n % 3:
            yield [*steps, command("confirm_release", hold=hold["id"], ref="released")]
            continue
        for state in ("RUNNING", "PREPARED", "VALIDATED", "PROMOTABLE"):
            result = {"result_digest": "out"} if state == "PREPARED" else {}
            steps.append(command("advance", ticket=hold["id"], generation=1, to=state, **result))
        steps.append(decision := command("decide", **plan, branch="a"))
        yield [*steps, command("promote", **plan, decision=decision["id"], tickets={hold["id"]: 1})]


def made_up_history(holds: int) -> Iterator[Command]:
    start = datetime(2020, 1, 1, tzinfo=UTC)
    for n, command in enumerate(chain([POLICY], chain.from_iterable(made_up_holds(holds)))):
        yield {"at": (start + timedelta(seconds=n)).isoformat(), **command}


def build(home: Path, holds: int) -> None:
    """Import that history, unless the home is there already."""

    def write() -> None:
        history = made_up_history(holds)
        with Ledger.open(home.with_suffix(".draft")) as ledger:
            while batch := list(islice(history, 10_000)):
                assert all(result["ok"] for result in ledger.import_many(batch))
        home.with_suffix(".draft").rename(home)

    if not home.exists():
        in_process(write)
