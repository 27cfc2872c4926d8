"""Seeded damage to the store, the cache and a pack. `verify` must catch each, and say where."""

import random
import shutil
from datetime import UTC, datetime

import polars as pl
import pytest

from ledger.home import Home
from ledger.inputs.moments import Period
from ledger.log import catalog
from projections.cache.catching_up import project
from projections.cache.projector import no_progress
from projections.cache.segment import MANIFEST_FILE, Segment, manifest_of
from projections.evidence import checkpoints
from projections.evidence.pack import container
from projections.evidence.pack.check import verify_pack
from projections.evidence.pack.export import Order, export
from projections.evidence.verify import verify
from scenario import Scenario, source, store_bytes, stored_bytes, stored_events
from wanderer import wander

SEEDS = range(12)
DAMAGES = ["flip", "drop", "reorder", "truncate"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    scene = Scenario(folder / "home", datetime(2026, 1, 1, tzinfo=UTC))
    wander(scene, seed=4, rounds=12)
    scene.ledger.close()
    (folder / "lodged").write_text(checkpoints.checkpoint(*source(scene.home), Home(scene.home)))
    times = sorted({event.at for event in stored_events(scene.home)})
    since, until = (datetime.fromtimestamp(times[n] / 1e6, UTC) for n in (len(times) // 3, -2))
    export(
        *source(scene.home),
        Home(scene.home),
        Order(folder=folder / "pack", period=Period(since, until)),
    )
    return folder


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def flipped(data, rng, start=0):
    index = rng.randrange(start, len(data))
    return data[:index] + bytes([data[index] ^ 1 << rng.randrange(8)]) + data[index + 1 :]


def damaged(events, damage, rng, start=0):
    """The events after the damage, and the index of the first that differs."""
    index = rng.randrange(1, len(events) - (damage == "reorder"))
    before, (one, *after) = events[:index], events[index:]
    if damage == "flip":
        return [*before, flipped(one, rng, start), *after], index
    if damage == "reorder":
        return [*before, after[0], one, *after[1:]], index
    return before + after * (damage == "drop"), index


@pytest.mark.parametrize("witness", ["cache", "checkpoint"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_the_store(copy, damage, witness):
    home, events = copy / "home", stored_bytes(copy / "home")
    (home / "last.checkpoint").unlink()
    lodged = [checkpoints.Lodged.read(copy / "lodged")] if witness == "checkpoint" else []
    if lodged:
        shutil.rmtree(home / "projections")
    assert verify(*source(home), lodged=lodged).ok
    for seed in SEEDS:
        changed, index = damaged(events, damage, random.Random(seed))
        store_bytes(home, changed)

        first, *_ = verify(*source(home), lodged=lodged).findings

        is_inside_a_command = "inside a command" in first.message
        assert first.position == index + 1 - is_inside_a_command, (seed, first)


def test_the_stores_last_event(copy):
    home, (*events, last) = copy / "home", stored_bytes(copy / "home")
    shutil.rmtree(home / "projections")
    for seed in range(60):
        store_bytes(home, [*events, flipped(last, random.Random(seed))])
        assert not verify(*source(home)).ok, seed


@pytest.mark.parametrize("damage", DAMAGES)
def test_the_caches_events_even_with_their_checksums_made_to_fit(copy, damage):
    home = copy / "home"
    for seed in SEEDS:
        rng = random.Random(seed)
        project(*source(home), "rebuild", no_progress)
        [segment] = (home / "projections").iterdir()
        frames = {file: pl.read_parquet(file) for file in sorted(segment.glob("*.parquet"))}
        file = rng.choice([file for file, frame in frames.items() if len(frame) > 2])
        rows = frames[file].to_dicts()
        if damage == "flip":
            index = rng.randrange(len(rows))
            changed = [*rows[:index], {**rows[index], "actor": "mallory"}, *rows[index + 1 :]]
        else:
            changed, index = damaged(rows, damage, rng)
        pl.DataFrame(changed, frames[file].schema).write_parquet(file)
        files = {f.name: f.read_bytes() for f in segment.iterdir() if f.name != MANIFEST_FILE}
        manifest = manifest_of(segment, Segment.load(segment).stretch, files)
        (segment / MANIFEST_FILE).write_bytes(manifest)

        [finding] = verify(*source(home)).findings

        assert (finding.kind, finding.position) == ("cache_altered", rows[index]["position"])


def each_file_damaged(folder):
    rng = random.Random(1)
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        content = file.read_bytes()
        for changed in (
            (flipped(content, rng), content[: len(content) // 2]) if content else (b"x",)
        ):
            file.write_bytes(changed)
            yield file
        file.unlink()
        yield file
        file.write_bytes(content)


def test_the_caches_files(copy):
    home = copy / "home"
    for file in each_file_damaged(home / "projections"):
        assert not verify(*source(home)).ok, file
    assert verify(*source(home)).ok


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_packs_events(copy, damage):
    key = checkpoints.verifier_key(*source(copy / "home"))
    sound = verify_pack(copy / "pack", key)
    events = stored_bytes(copy / "home")[sound.opening : sound.closing]
    assert sound.ok and sound.is_closed and sound.opening > 0
    for seed in SEEDS:
        changed, index = damaged(events, damage, random.Random(seed), start=10)
        container.write_events(
            copy / "pack/events.avro", 1, [[event] for event in changed], catalog.names()
        )

        first, *_ = verify_pack(copy / "pack", key).findings

        assert first.position == sound.opening + index + 1, (seed, first)


def test_a_packs_files(copy):
    key = checkpoints.verifier_key(*source(copy / "home"))
    for file in each_file_damaged(copy / "pack"):
        assert not verify_pack(copy / "pack", key).ok, file
    (copy / "pack/.DS_Store").touch()
    assert verify_pack(copy / "pack", key).ok
    (copy / "pack/reports/more.csv").touch()
    assert [f.message for f in verify_pack(copy / "pack", key).findings] == [
        "reports/more.csv was added"
    ]
