"""What a `ToolSession` gains on recorded agent runs.

    python benchmarks/prefetch_gain.py RUNS.json [--swap]

RUNS is a file of tau-bench's `historical_trajectories`. `specledger learn` gets the even tasks, and
the odd ones are replayed, or with `--swap` the other way round. Reads are the `get_`, `search_` and
`list_` tools. The tools count their own calls.
"""

import asyncio
import json
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import quantiles

from harness import SPECLEDGER, measure
from langchain_replay import READ_SECONDS, time_waiting
from recorded_backend import READS, Backend, key

from ledger import Ledger
from speculation import ReadTool, ToolSession
from speculation.learning.transcripts import Returned, Said, conversations_in

EVIDENCE = {"test": "it reads a recording"}
# The model's time for each turn, when only the calls are counted.
THOUGHT_SECONDS = 0.02
UNGUESSED_CALLS = 200


def tool_named(name, backend):
    function = backend.function(name)
    return ReadTool(name, function) if name.startswith(READS) else function


async def count_calls(ledger, conversations, names, *, with_words):
    """The share of reads that were already started, and the wasted calls for each read."""
    reads = started = calls = 0
    for number, happenings in enumerate(conversations):
        backend = Backend(happenings)
        tools = {name: tool_named(name, backend) for name in names}
        guessed = [tool for tool in tools.values() if isinstance(tool, ReadTool)]
        async with ToolSession(ledger, run=f"{number}", principal="user", tools=guessed) as session:
            for each in happenings:
                if isinstance(each, Said) and with_words:
                    session.heard(each.text)
                elif isinstance(each, Returned):
                    before = backend.calls[called := key(each.tool, each.arguments)]
                    assert await session.call(tools[each.tool], **each.arguments) == each.output
                    backend.move_on(each)
                    if each.tool.startswith(READS):
                        reads, started = reads + 1, started + (backend.calls[called] == before)
                await asyncio.sleep(THOUGHT_SECONDS)
        calls += backend.calls.total()
    return f"{started / reads:.1%} of {reads} reads started, {(calls - reads) / reads:.2f} wasted"


async def time_unguessed(ledger, conversations, names):
    """Recorded calls of each kind, back to back. Beside each, the same function is called bare."""
    recorded = [each for one in conversations for each in one if isinstance(each, Returned)]
    output, seconds = None, defaultdict(list)

    async def call(**arguments):
        await asyncio.sleep(READ_SECONDS)
        return output

    reads = {name: ReadTool(name, call) for name in names if name.startswith(READS)}
    async with ToolSession(ledger, run="r", principal="user", tools=reads.values()) as session:
        for number, each in enumerate(recorded[:UNGUESSED_CALLS]):
            output, tool = each.output, reads.get(each.tool, call)
            for side, calling in (("bare", call), ("session", partial(session.call, tool))):
                start = time.perf_counter()
                await calling(**each.arguments, unguessable=number * 1_009)
                seconds[side].append(time.perf_counter() - start)
    bare, ours = (quantiles(each, n=20)[-1] for each in seconds.values())
    return f"p95 {ours * 1000:.1f} ms against {bare * 1000:.1f} ms, {ours / bare - 1:+.1%}"


def main(runs_file, *options):
    runs = json.loads(Path(runs_file).read_bytes())
    taught = int("--swap" in options)
    learning = [run for run in runs if run["task_id"] % 2 == taught]
    replayed = json.dumps([run for run in runs if run["task_id"] % 2 != taught])
    conversations = conversations_in(replayed.encode(), runs_file)
    everything = conversations_in(Path(runs_file).read_bytes(), runs_file)
    names = {each.tool for one in everything for each in one if isinstance(each, Returned)}
    trials = {
        "With the user's words": partial(count_calls, with_words=True),
        "From tool traffic alone": partial(count_calls, with_words=False),
        "A call that was not guessed": time_unguessed,
        "Waiting through LangChain": time_waiting,
    }
    with tempfile.TemporaryDirectory() as scratch:
        home, transcripts = Path(scratch, "taught"), Path(scratch, "transcripts.json")
        with Ledger.open(home) as ledger:
            reads = [tool_named(name, Backend([])) for name in names if name.startswith(READS)]
            ledger.publish_policy([tool.policy(EVIDENCE) for tool in reads])
        transcripts.write_text(json.dumps(learning))
        seconds, _, _ = measure(SPECLEDGER, "--home", str(home), "learn", str(transcripts))
        print(f"Learning from {len(learning)} conversations: {seconds:.1f} s")
        for number, (title, trial) in enumerate(trials.items()):
            with Ledger.open(shutil.copytree(home, Path(scratch, f"{number}"))) as ledger:
                print(f"{title}: {asyncio.run(trial(ledger, conversations, names))}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
