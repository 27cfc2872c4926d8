"""Replay recorded agent runs: each task's trials are its branches, and the best one wins.

usage: replay_trials.py HOME TRAJECTORIES.json TOOLS.json

The files are tau-bench's, by Sierra Research (MIT licence): `historical_trajectories/
gpt-4o-airline.json`, and a JSON list of the airline tools' descriptors. No model is called. Each
tool answers what it answered then, and a write that is committed goes into a list.
"""

import asyncio
import json
import sys
from contextlib import suppress
from contextvars import ContextVar
from itertools import groupby, pairwise
from pathlib import Path

from ledger import Ledger
from speculation import DryRunTool, ReadTool, speculate

WRITES = ("book_", "cancel_", "send_", "update_", "transfer_")
# It hands the customer to a person, and there is no dry run of that.
NEVER_EARLY = "transfer_to_human_agents"

recorded_answer: ContextVar[str] = ContextVar("recorded_answer")
committed: list[tuple[str, dict]] = []


class ToolFailed(Exception):
    pass


def answer(**_):
    if recorded_answer.get().startswith("Error"):
        raise ToolFailed
    return recorded_answer.get()


def tool_for(descriptor):
    name = descriptor["function"]["name"]
    if not name.startswith(WRITES):
        return ReadTool(name, answer, descriptor=descriptor)
    return DryRunTool(
        name, answer, lambda **arguments: committed.append((name, arguments)), descriptor=descriptor
    )


def calls_in(trial):
    """The model uses its call ids again, so a call's answer is found by its place."""
    return [
        (call["function"]["name"], json.loads(call["function"]["arguments"]), reply["content"])
        for message, reply in pairwise(trial["traj"])
        for call in message.get("tool_calls") or ()
    ]


def writes_in(trial):
    return [
        (name, arguments)
        for name, arguments, reply in calls_in(trial)
        if name.startswith(WRITES) and not reply.startswith("Error")
    ]


async def main(home, trajectories, descriptors):
    tools = {tool.name: tool for tool in map(tool_for, json.loads(descriptors.read_text()))}
    trials = sorted(json.loads(trajectories.read_text()), key=lambda trial: trial["task_id"])

    async def replay(branch, trial):
        for name, arguments, reply in calls_in(trial):
            recorded_answer.set(reply)
            with suppress(ToolFailed):
                await branch.call(tools[name], **arguments)

    expected, idle = [], 0
    with Ledger.open(home) as ledger:
        evidence = {"interception": "a replay, which touches nothing"}
        ledger.publish_policy([t.policy(evidence) for t in tools.values() if t.name != NEVER_EARLY])
        for task, group in groupby(trials, lambda trial: trial["task_id"]):
            by_name = {f"trial-{trial['trial']}": trial for trial in group}
            best = min(by_name, key=lambda n: (-by_name[n]["reward"], len(calls_in(by_name[n]))))
            async with speculate(ledger, run=f"task-{task}", principal="customer") as spec:
                for name, trial in by_name.items():
                    spec.branch(name, replay, trial)
                await spec.ready()
                await spec.promote(best if calls_in(by_name[best]) else None)
            expected += writes_in(by_name[best])
            idle += not calls_in(by_name[best])
    tried = sum(len(writes_in(trial)) for trial in trials)
    print(f"{len(trials)} trials made {tried} writes, and {len(committed)} were committed.")
    print(f"In {idle} tasks, doing nothing won.")
    if committed != expected:
        sys.exit("Those are not the winners' writes.")


if __name__ == "__main__":
    asyncio.run(main(*map(Path, sys.argv[1:])))
