"""Readers have little room: the disk may be full, and a command may be larger than memory."""

import errno
import json
import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from ledger import Unavailable
from ledger.home import Home, create_private
from projections.cache import location, parquet
from projections.cache.catching_up import project
from projections.cache.projector import no_progress
from projections.cache.segment import TREE_FILE, Segment
from projections.evidence.verify import verify
from scenario import (
    audit_of,
    cli,
    hold,
    plan,
    rows,
    source,
    store_bytes,
    stored_bytes,
    ticket,
    violation,
)

SEGMENT_EVENTS = 20


def catch_up(home):
    return project(*source(home), "new", no_progress)


def segments(folder):
    return [Segment.load(path) for path in sorted(folder.iterdir())]


@pytest.fixture
def fail_writes(monkeypatch):
    """Call it with the folders in which a segment can be started, but not finished."""

    def fail(*folders, code=errno.ENOSPC):
        def write(path, content):
            if path.name == TREE_FILE and any(folder in path.parents for folder in folders):
                raise OSError(code, os.strerror(code))
            create_private(path, content)

        monkeypatch.setattr("projections.cache.segments.create_private", write)

    return fail


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO])
def test_only_what_the_home_cannot_take_goes_elsewhere(scene, tmp_path, fail_writes, code):
    cached = catch_up(scene.home)
    before = list((scene.home / "projections").iterdir())
    scene.given(hold("h"))
    fail_writes(scene.home, code=code)

    assert audit_of(scene.home).holds.issued == 1
    assert scene.rows("SELECT hold FROM holds") == [("h",)]
    assert list((scene.home / "projections").iterdir()) == before
    [own] = (tmp_path / "user-cache/specledger").iterdir()
    assert [segment.after.position for segment in segments(own)] == [cached]


def test_damage_is_repaired_though_the_home_and_the_users_cache_are_full(
    scene, tmp_path, fail_writes
):
    scene.given(hold("h"))
    catch_up(scene.home)
    next(scene.home.glob("projections/*/holdTicket.v1.parquet")).write_bytes(b"")
    fail_writes(scene.home, tmp_path / "user-cache")

    assert scene.rows("SELECT hold FROM holds") == [("h",)]
    assert not list(tmp_path.rglob("draft-*"))


def test_with_no_room_anywhere_a_reader_says_so(scene, tmp_path, fail_writes):
    fail_writes(Path("/"))
    with pytest.raises(Unavailable, match=r"cannot write the projections.*No space"):
        audit_of(scene.home)
    assert not list(tmp_path.rglob("draft-*"))


@pytest.mark.parametrize(
    ("free_on_disk", "chosen"), [(2**30, "disk"), (2**20, "memory"), (None, "memory")]
)
def test_temporary_files_leave_a_full_disk(tmp_path, monkeypatch, free_on_disk, chosen):
    def temporary_folder():
        if free_on_disk is None:
            raise FileNotFoundError("No usable temporary directory found")
        return str(tmp_path / "disk")

    free = {"disk": free_on_disk, "memory": 2**31}
    for name in free:
        (tmp_path / name).mkdir()
    monkeypatch.setattr(location, "_SHARED_MEMORY", str(tmp_path / "memory"))
    monkeypatch.setattr(tempfile, "gettempdir", temporary_folder)
    monkeypatch.setattr(shutil, "disk_usage", lambda p: SimpleNamespace(free=free[Path(p).name]))

    with location.scratch_folder() as scratch:
        assert scratch.parent.name == chosen
    assert not scratch.exists()


@pytest.mark.parametrize(
    "arguments", [["audit"], ["query", "FROM holds"], ["report", "roll-forward"]]
)
def test_commands_answer_when_the_cache_cannot_be_made(scene, tmp_path, arguments):
    scene.given(hold("h"))
    expected = json.loads(cli(scene.home, *arguments, "--json").stdout)
    shutil.rmtree(Home(scene.home).projections)
    Home(scene.home).projections.touch()
    (tmp_path / "user-cache").touch()

    assert json.loads(cli(scene.home, *arguments, "--json").stdout) == expected


@pytest.fixture
def wave(scene, monkeypatch):
    """A kill switch that is several segments long. Gives the position just before it."""
    scene.given([ticket(f"t{n}", branch=f"b{n}") for n in range(5 * SEGMENT_EVENTS)])
    before = len(stored_bytes(scene.home))
    scene.given(violation("edit"))
    scene.ledger.close()
    monkeypatch.setattr("ledger.stores.stored_log.PAGE_EVENTS", 1)
    monkeypatch.setattr("projections.cache.projector.SEGMENT_EVENTS", SEGMENT_EVENTS)
    monkeypatch.setattr("projections.cache.projector._SMALL_SEGMENT_EVENTS", SEGMENT_EVENTS // 4)
    return before


def states(home, as_of=None):
    return rows(home, "SELECT DISTINCT state FROM tickets", as_of)


def test_a_long_command_is_read_a_segment_at_a_time(scene, wave, monkeypatch):
    sizes = []

    def frames_of(first, events, decode=parquet.frames_of):
        sizes.append(len(events))
        return decode(first, events)

    monkeypatch.setattr(parquet, "frames_of", frames_of)

    assert audit_of(scene.home).ok
    assert states(scene.home) == [("DISCARDED",)]
    assert states(scene.home, as_of=wave + 3 * SEGMENT_EVENTS) == [("ISSUED",)]
    assert sum(sizes) == len(stored_bytes(scene.home))
    assert verify(*source(scene.home)).ok
    assert max(sizes) == SEGMENT_EVENTS


def test_half_of_a_long_command_is_never_shown(scene, wave):
    store_bytes(scene.home, stored_bytes(scene.home)[: wave + 3 * SEGMENT_EVENTS + 5])

    report = audit_of(scene.home)

    assert (report.position, [f.kind for f in report.findings]) == (wave, ["broken_log"])
    assert segments(scene.home / "projections")[-1].last.position == wave


def test_a_reader_that_died_within_a_long_command_misleads_no_other(scene, wave):
    end = catch_up(scene.home)
    for segment in segments(scene.home / "projections")[-2:]:
        shutil.rmtree(segment.folder)
    events = stored_bytes(scene.home)
    cached = segments(scene.home / "projections")[-1].last.position
    assert cached > wave

    store_bytes(scene.home, events[:cached])
    assert audit_of(scene.home).position == wave
    store_bytes(scene.home, events)
    assert catch_up(scene.home) == end
    assert states(scene.home) == [("DISCARDED",)]


def test_segments_of_few_but_large_events_are_not_merged(scene, monkeypatch):
    monkeypatch.setattr("projections.cache.projector._SMALL_SEGMENT_BYTES", 100)
    for n in range(10):
        scene.given(plan(run=f"{n:0100}"))
        catch_up(scene.home)

    assert len(segments(scene.home / "projections")) == 10
