"""Spreading rounds over processes."""

import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Generator
from contextlib import closing

import msgspec

from assurance.simulation.rounds import Failure, run_round
from projections.cache.projector import Progress, no_progress

ROUND_SEEDS = 500
# More than the cores, since a worker often waits for the disk.
_WORKERS = min(2 * (os.cpu_count() or 1), 4)


class Simulated(msgspec.Struct, frozen=True):
    """The simulation stops at the first failure, and `agreed` counts the seeds before it."""

    agreed: int
    failure: Failure | None


def simulate(first_seed: int, count: int, progress: Progress = no_progress) -> Simulated:
    agreed = 0
    with closing(_outcomes(range(first_seed, first_seed + count))) as outcomes:
        for failure in outcomes:
            if failure is not None:
                return Simulated(failure.seed - first_seed, failure)
            agreed = min(agreed + ROUND_SEEDS, count)
            progress(agreed, count)
    return Simulated(agreed, None)


def _outcomes(seeds: range) -> Generator[Failure | None]:
    if 0 < len(seeds) <= ROUND_SEEDS:
        yield run_round(seeds)
        return
    running: deque[tuple[range, subprocess.Popen[bytes]]] = deque()
    with tempfile.TemporaryDirectory(prefix="specledger-simulation-") as folder:
        try:
            for start in range(0, len(seeds), ROUND_SEEDS):
                share = seeds[start : start + ROUND_SEEDS]
                running.append((share, _start(share, folder)))
                while running and (len(running) == _WORKERS or share.stop == seeds.stop):
                    yield _outcome(*running[0])
                    running.popleft()
        finally:
            for _, worker in running:
                worker.kill()
                worker.communicate()


def _start(seeds: range, folder: str) -> subprocess.Popen[bytes]:
    # Not multiprocessing: a fork is unsafe among threads, and a spawn runs the caller's script.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __package__, str(seeds.start), str(seeds.stop), folder],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "TMPDIR": folder},
    )


def _outcome(seeds: range, worker: subprocess.Popen[bytes]) -> Failure | None:
    output, errors = worker.communicate()
    if worker.returncode:
        last_words = errors.decode(errors="replace").strip().rpartition("\n")[2]
        what = f"a worker ended with status {worker.returncode} {last_words}"
        return Failure(what, seeds.start, len(seeds))
    failure: Failure | None = msgspec.json.decode(output, type=Failure | None)
    return failure
