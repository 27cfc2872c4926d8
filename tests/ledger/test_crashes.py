"""A real kill -9 at each fault point, and a really full disk, judged by the reference model."""

import itertools
import json
import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import get_args
from unittest.mock import Mock

import pytest

from assurance.simulation.rounds import check_projections
from assurance.simulation.script import scripts
from assurance.simulation.stage import Difference, Stage
from interrupting import apply_with_ctrl_c
from ledger import Ledger, Unavailable
from ledger.home import Home
from ledger.stores.locks import Turnstile
from ledger.stores.sqlite.writer import SqliteStore
from ledger.write.writer import FaultPoint
from scenario import ROOT, advance, audit_of, in_store, plan, ticket


def with_support():
    """The environment in which this file runs as a script."""
    return {**os.environ, "PYTHONPATH": str(ROOT / "tests/support")}


def crashing_promotion(point):
    """A script, and the index of its first crash, which is at that point of a promotion."""
    for seed in range(10_000):
        (script,) = scripts(range(seed, seed + 1))
        index = next((i for i, commit in enumerate(script.commits) if commit.crash), None)
        if index is not None and script.commits[index].crash == point:
            earlier = {c["id"] for commit in script.commits[:index] for c in commit.commands}
            retry = script.commits[index + 1]
            if any(r.get("effects") and r["id"] not in earlier for r in retry.results):
                return script, index
    raise AssertionError(f"no seed crashes a promotion at {point}")


@pytest.mark.parametrize("point", get_args(FaultPoint.__value__))
def test_after_kill_9_a_retry_takes_effect_exactly_once(tmp_path, point):
    script, index = crashing_promotion(point)
    child = [sys.executable, __file__, "be_killed", tmp_path, str(script.seed)]
    assert subprocess.run(child, env=with_support(), timeout=60).returncode == -signal.SIGKILL

    home = Home(tmp_path, is_staged=True)
    script.commits = script.commits[index + 1 :]
    with closing(Stage(home)) as stage:
        stage.play(script)
    check_projections(home, script.drained_rows)


@pytest.mark.parametrize("first_fault", [None, OSError])
def test_ctrl_c_at_any_point_of_a_commit_loses_no_later_result(scene, monkeypatch, first_fault):
    monkeypatch.setattr(
        "ledger.stores.locks._TURN_SECONDS", 0
    )  # Each commit takes the longer way in.
    for point in itertools.count():
        run = f"run-{point}"
        scene.given(plan(run=run), ticket(run, run=run), advance(run, "RUNNING"))
        prepare = advance(run, "PREPARED", intent={"to": "someone"})
        with monkeypatch.context() as faulty:
            if first_fault:
                faulty.setattr(SqliteStore, "append", Mock(side_effect=first_fault))
            has_come = apply_with_ctrl_c(scene.ledger, prepare, point, after=Ledger.apply)
        with closing(Turnstile(scene.home, "writer", timeout_ms=1)) as another_writer:
            assert another_writer.try_take(), point
        scene.given(prepare, plan(f"after-{point}", run=run, revision=2))
        newest = in_store(scene.home, "SELECT state FROM stored_events ORDER BY rowid DESC LIMIT 1")
        assert f"after-{point}".encode() in newest[0][0]
        if not has_come:
            break

    assert point > 100
    assert audit_of(scene.home).ok


def test_a_full_disk_loses_nothing_and_the_same_handles_recover(tmp_path, bubblewrap):
    (disk := tmp_path / "disk").mkdir()
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(32 * 2**20), "--tmpfs", disk]
    child = [*small_disk, "--die-with-parent", sys.executable, __file__, "meet_a_full_disk", disk]

    done = subprocess.run(child, env=with_support(), capture_output=True, text=True, timeout=120)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["refused"] >= 5


def be_killed(folder, seed):
    (script,) = scripts(range(int(seed), int(seed) + 1))
    Stage(Home(folder, is_staged=True), lambda: os.kill(os.getpid(), signal.SIGKILL)).play(script)


def meet_a_full_disk(folder):
    """Fill the disk in each seed. A commit that fails is sent again once there is room."""
    home, ballast = Home(Path(folder, "home"), is_staged=True), Path(folder, "ballast")
    rows, refused = {}, 0
    with closing(Stage(home)) as stage:
        for number, script in enumerate(scripts(range(20))):
            for index, commit in enumerate([*script.commits, script.drain]):
                if index == 1 + number % 5:
                    with suppress(OSError), ballast.open("ab", buffering=0) as file:
                        while file.write(bytes(2**16)):
                            pass
                try:
                    stage.commit(commit)
                except (Difference, Unavailable) as error:
                    is_told = isinstance(error, Unavailable) or "'code': 'unavailable'" in str(
                        error
                    )
                    assert is_told or commit.crash, error
                    refused += 1
                    ballast.unlink()
                    stage.commit(commit)
            rows |= script.drained_rows
    ballast.unlink(missing_ok=True)
    check_projections(home, rows)
    print(json.dumps({"refused": refused}))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
