"""Every reading command, route and page, on a tiny ledger and on one of awkward shapes.

The shapes: a policy with 1,000 tools, a run with 10,000 revisions, and a branch with 500 steps.
"""

import asyncio
import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import httpx
from harness import SEAT_TOOL, SPECLEDGER, measure, timed
from histories import made_up_holds

from ledger import Ledger
from projections.questions.reports import questions
from speculation import ReadTool, speculate

SHAPES = {"tiny": (2, 2, 2), "awkward": (1_000, 10_000, 500)}
COMMANDS = [
    *("status", "expire", "audit", "verify", "key", "checkpoint", "prove won", "stats", "rebuild"),
    *("show long", "show won", "show wide", "show step-0", "holds show step-0", "history"),
    *("history --run long", "holds list", "effects list", "breaks list", "policy show"),
    *("rollout status", "rollout cleanup", "export {scratch}/pack", "backup {scratch}/backup"),
    *("compensate --promotion won --reason r --dry-run", "worker --once"),
    "reconcile --statement {scratch}/statement.csv",
    *(f"report {name}" for name in questions()),
]
ROUTES = [
    *("/", "/holds", "/breaks", "/reports", "/sql?sql=FROM holds", "/show?id=long", "/show?id=won"),
    *("/metrics", "/openapi.json", "/v1/status", "/v1/policy", "/v1/outlook?run=long", "/v1/log"),
    *("/v1/outbox", "/v1/audit", "/v1/show?id=wide", "/v1/history", "/v1/proof?receipt=won"),
]
LAST = ["rollout halt --all", "rollout cleanup", "report violations"]


def write(ledger: Ledger, tools: int, revisions: int, steps: int) -> dict[str, float]:
    def apply(commands: list[dict]) -> None:
        assert all(result["ok"] for result in ledger.apply_many(commands))

    async def speculating() -> None:
        async def option(branch):
            return [await branch.call(echo, n) for n in range(steps)]

        async with speculate(ledger, run="early", principal="user") as spec:
            assert len((await spec.promote(spec.branch("a", option))).tickets) == steps

    def terms(n: int, hold: str) -> dict[str, object]:
        return {"run": "long", "revision": n, "generation": n, "tickets": {hold: n}}

    echo = ReadTool("echo", lambda value: value)
    others = [{**SEAT_TOOL, "tool": f"tool-{n}", "digest": f"#{n}"} for n in range(tools - 2)]
    others = [{**tool, "class": "PURE_READ", "hold": None} for tool in others]
    entries = [SEAT_TOOL, echo.policy({"test": "ours"}), *others]
    long = [
        command | {k: v for k, v in terms(n, hold[1]["id"]).items() if k in command}
        for n, hold in enumerate(made_up_holds(revisions, ttl_ms=10**8), 1)
        for command in hold
    ]
    plan, issue, *advances, decide, promote = next(made_up_holds(1, seed=2, ttl_ms=10**8))
    ids = [f"step-{n}" for n in range(steps)]
    wide = [plan]
    for id in ids:
        wide.append({**issue, "id": id, "step": id})
        wide += ({**a, "id": f"{id}-{a['to']}", "ticket": id} for a in advances)
    wide += [decide, {**promote, "id": "won", "tickets": dict.fromkeys(ids, 1)}]
    wide = [{**command, "run": "wide"} if "run" in command else command for command in wide]
    done = [
        {"op": "record_effect", "id": f"{id}-done", "effect": f"won/{id}", "outcome": "applied"}
        for id in ids
    ]
    return {
        "publish the policy": timed(partial(ledger.publish_policy, entries)),
        "write the long run": timed(partial(apply, long)),
        "write the wide branch": timed(partial(apply, wide + done)),
        "speculate a wide branch": timed(lambda: asyncio.run(speculating())),
    }


def time_all(scratch: Path, shape: tuple[int, int, int]) -> dict[str, float]:
    ours = [SPECLEDGER, "--home", str(scratch / "home")]
    (scratch / "statement.csv").write_text("id,state,amount,unit\nstep-0,released,,\n")

    def run(words: str) -> float:
        return measure(*ours, *words.format(scratch=scratch).split())[0]

    with Ledger.open(scratch / "home") as ledger:
        seconds = write(ledger, *shape)
    run("project --once")
    seconds |= {words: run(words) for words in COMMANDS}
    token = measure(*ours, "token", "create", "bench", "--role", "admin")[2].strip()
    with subprocess.Popen([*ours, "serve", "--port", "0", "--json"], stdout=-1) as server:
        url = json.loads(server.stdout.readline())["url"]
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as client:
            for route in ROUTES:
                seconds[route] = timed(lambda route=route: client.get(route).raise_for_status())
        server.terminate()
    return seconds | {f"then {words}": run(words) for words in LAST}


def main() -> None:
    found = []
    for shape in SHAPES.values():
        with tempfile.TemporaryDirectory() as scratch:
            found.append(time_all(Path(scratch), shape))
    tiny, awkward = found
    for name in sorted(awkward, key=awkward.get, reverse=True):
        print(f"{tiny[name]:7.2f} s{awkward[name]:7.2f} s  {name}")


if __name__ == "__main__":
    main()
