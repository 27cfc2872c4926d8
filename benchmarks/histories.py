"""Made-up histories, with random ids."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from harness import SEAT_TOOL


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


def made_up_history(holds: int) -> Iterator[dict[str, object]]:
    start = datetime(2020, 1, 1, tzinfo=UTC)
    for n, command in enumerate(made_up_commands(holds)):
        yield {"at": (start + timedelta(seconds=n)).isoformat(), **command}
