"""What the benchmarks share."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import median
from typing import Any

SPECLEDGER = str(Path(sys.executable).with_name("specledger"))
SEAT_TOOL = {
    "tool": "seat",
    "digest": "seat",
    "class": "BOUNDED_HOLD",
    "traffic": 100,
    "max_ttl_ms": 10**12,
    "evidence": [{"kind": "contract", "ref": "terms"}],
    "hold": {
        "auto_expiry": True,
        "query_by_id": True,
        "idempotent_release": True,
        "limits": {"EUR": {"max_amount": 10**6, "max_outstanding": 10**12}},
    },
}


def measure(*command: str, expected: int = 0) -> tuple[float, float, str]:
    """Seconds, peak megabytes and output of a process, which must exit as expected."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - start
    if process.returncode != expected:
        sys.exit(f"{command} failed: {output[-500:]}")
    return seconds, _megabytes(usage), output


def in_process(work: Callable[[], Any]) -> tuple[Any, float]:
    """Its answer and its peak megabytes. In our process, it would count towards later ones."""
    ours, theirs = multiprocessing.Pipe()

    def answer() -> None:
        theirs.send((work(), _megabytes(resource.getrusage(resource.RUSAGE_SELF))))

    child = multiprocessing.get_context("fork").Process(target=answer)
    child.start()
    theirs.close()
    found = ours.recv()
    child.join()
    return found


def in_processes(
    opened: Callable[[], AbstractContextManager], work: Callable[[Any, Any], None], shares: list
) -> float:
    """The seconds from when each process has opened its own, until all have worked and closed."""
    context = multiprocessing.get_context("fork")
    ready = context.Barrier(len(shares) + 1, timeout=60)

    def run(share: object) -> None:
        with opened() as own:
            ready.wait()
            work(own, share)

    children = [context.Process(target=run, args=(share,)) for share in shares]
    for child in children:
        child.start()
    ready.wait()
    seconds = timed(lambda: [child.join() for child in children])
    assert not any(child.exitcode for child in children)
    return seconds


def medians(sides: dict[str, Callable[[], float]], rounds: int = 3) -> dict[str, float]:
    """Of alternating runs, so that a busy moment hits all alike."""
    runs = [[in_process(side)[0] for side in sides.values()] for _ in range(rounds)]
    return dict(zip(sides, map(median, zip(*runs, strict=True)), strict=True))


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
