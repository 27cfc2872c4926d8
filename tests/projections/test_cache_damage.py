"""Whatever happens to the readers' cache, the answers are those of the log."""

import os
import random
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zlib import crc32

import pytest

from ledger.errors import BrokenLog
from ledger.home import Home
from ledger.inputs.moments import Period
from ledger.log import catalog
from projections.books import open_books
from projections.cache import index
from projections.cache.catching_up import project, projected
from projections.cache.checksums import Damage
from projections.cache.projector import no_progress
from projections.cache.segment import INDEX_FILE, MANIFEST_FILE, TREE_FILE, Segment
from projections.columns import table_name
from projections.evidence import checkpoints, receipts
from projections.evidence.verify import verify
from projections.questions import history, reports
from projections.questions.query import run_query
from projections.questions.story import story_of
from reconciliation.reconcile import Reconciler
from scenario import Scenario, audit_of, cli, command, hold, source, store_bytes, stored_bytes, wait
from serving import Server
from wanderer import wander

SEGMENTS = 10
TABLES = "*.parquet"
KINDS = [TABLES, INDEX_FILE, TREE_FILE, MANIFEST_FILE]


def audit(home):
    return audit_of(home)


def query(home):
    tables = (f"SELECT t::VARCHAR FROM log.{table_name(name)} AS t" for name in catalog.types())
    with open_books(*source(home)) as books:
        return sorted(run_query(books, " UNION ALL ".join(tables)).rows)


def report(home):
    with open_books(*source(home)) as books:
        reports.prepare(books, Period(until=datetime(2026, 2, 1, tzinfo=UTC)))
        names = ("roll-forward", "net-amounts", "sample")
        return [list(books.select(reports.report_query(books, name))) for name in names]


def whole_history(home):
    with open_books(*source(home)) as books:
        return list(books.select(history.page_of(books, history.Filter(), 0, None).sql))


def show(home):
    return story_of(*source(home), "run-1")


def prove(home):
    return [receipts.prove(*source(home), f"d{n}", Home(home)) for n in range(0, 12, 3)]


def checkpoint(home):
    return checkpoints.checkpoint(*source(home), Home(home))


def reconcile(home):
    reconciler = Reconciler(Home(home), None, str(home / "statement.csv"))
    return reconciler.preview(reconciler.terms(grace=timedelta(0), complete=True)).breaks


QUESTIONS = [audit, query, report, whole_history, show, prove, checkpoint, reconcile]
# Each question, with a kind of file that it reads in every segment.
READINGS = [
    *((audit, kind) for kind in KINDS),
    *((question, TABLES) for question in (query, report, whole_history, reconcile)),
    *((question, INDEX_FILE) for question in (show, prove, checkpoint)),
    *((question, TREE_FILE) for question in (prove, checkpoint)),
    *((question, MANIFEST_FILE) for question in (query, show, prove)),
]


@pytest.fixture(scope="module", autouse=True)
def small_segments():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("projections.cache.tree.TILE_EVENTS", 8)
        patch.setattr("projections.cache.projector._SMALL_SEGMENT_EVENTS", 1)
        patch.setattr("projections.cache.segments.flush", lambda path: None)  # It is slow.
        yield


@pytest.fixture(scope="module")
def original(tmp_path_factory, small_segments):
    """A home whose cache has several segments, and the answers that it gives."""
    scene = Scenario(tmp_path_factory.mktemp("original") / "home", datetime(2026, 1, 1, tzinfo=UTC))
    trail = wander(scene, seed=4, rounds=12)
    scene.given(wait(hours=1), command("expire"))
    scene.ledger.close()
    held = [sent["id"] for _, sent, _ in trail if sent["op"] == "issue_hold"]
    rows = [f"{id},applied,99,EUR" for id in dict.fromkeys(held)]
    (scene.home / "statement.csv").write_text("\n".join(["id,state,amount,unit", *rows]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ledger.stores.stored_log.PAGE_EVENTS", 1)
        size = len(stored_bytes(scene.home)) // SEGMENTS + 5
        patch.setattr("projections.cache.projector.SEGMENT_EVENTS", size)
        project(*source(scene.home), "new", no_progress)
    assert len(segments(scene.home)) == SEGMENTS
    answers = {question: question(scene.home) for question in QUESTIONS}
    assert all(answers.values())
    return scene.home, answers


@pytest.fixture
def home(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "home")


@pytest.fixture
def answers(original):
    return original[1]


def segments(home):
    return sorted((home / "projections").iterdir())


def flip(file, bit):
    """As bit rot would: the size and the times stay as they were."""
    before, content = file.stat(), bytearray(file.read_bytes())
    content[bit // 8] ^= 1 << bit % 8
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def flip_any(file, rng):
    flip(file, rng.randrange(8 * file.stat().st_size))


def test_500_flipped_bits_change_no_answer(original, home, answers, caplog):
    rng = random.Random(1)
    readings = [*READINGS, (show, TABLES)]
    for round in range(250 // SEGMENTS):
        question, kind = readings[round % len(readings)]
        shutil.rmtree(home / "projections")
        shutil.copytree(original[0] / "projections", home / "projections")
        (home / "last.checkpoint").unlink(missing_ok=True)  # It would refuse a wrong tree itself.
        files = [rng.choice(sorted(segment.glob(kind))) for segment in segments(home)]
        for file in 2 * files:
            flip_any(file, rng)
        caplog.clear()

        assert question(home) == answers[question], (round, kind)
        if (question, kind) in READINGS:
            assert f"{files[0]} is damaged" in caplog.text, (round, kind)


def swap_with_the_next_segments(file):
    folders = sorted(file.parent.parent.iterdir())
    other = folders[folders.index(file.parent) + 1] / file.name
    ours, theirs = file.read_bytes(), other.read_bytes()
    file.write_bytes(theirs)
    other.write_bytes(ours)


def replace_with_a_folder(file):
    file.unlink()
    file.mkdir()


DAMAGES = {
    "emptied": lambda file: os.truncate(file, 0),
    "cut short": lambda file: os.truncate(file, file.stat().st_size - 8),
    "lengthened": lambda file: os.truncate(file, file.stat().st_size + 8),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "swapped": swap_with_the_next_segments,
    "missing": Path.unlink,
    "unreadable": replace_with_a_folder,
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    ("question", "name"),
    [
        (query, "ticketAdvanced.v1.parquet"),
        (prove, INDEX_FILE),
        (checkpoint, TREE_FILE),
        (prove, MANIFEST_FILE),
    ],
)
def test_a_damaged_file_is_rebuilt_once_with_a_warning(
    home, answers, caplog, question, name, damage
):
    DAMAGES[damage](file := segments(home)[4] / name)

    assert question(home) == answers[question]
    assert str(file) in caplog.text
    caplog.clear()
    assert question(home) == answers[question]
    assert not caplog.text
    assert verify(*source(home)).ok


def test_a_segment_under_another_name_is_not_trusted(home, answers, caplog):
    folder = segments(home)[2]
    renamed = folder.rename(folder.with_name(f"9{folder.name[1:]}"))

    assert prove(home) == answers[prove]
    assert f"{renamed / MANIFEST_FILE} is damaged" in caplog.text
    assert renamed not in segments(home)


def test_a_cache_of_another_layout_is_rebuilt_in_silence(home, answers, caplog):
    old = {folder.rename(folder.with_suffix("")) for folder in segments(home)}

    assert verify(*source(home)).ok
    assert prove(home) == answers[prove]
    assert not caplog.text
    assert old.isdisjoint(segments(home))


def test_a_story_reads_no_damaged_table(home, answers, caplog):
    for file in (home / "projections").glob("*/planSet.v1.parquet"):
        file.write_bytes(file.read_bytes().replace(b"run-1", b"run-9"))

    assert show(home) == answers[show]
    assert "planSet.v1.parquet is damaged" in caplog.text


def test_a_proof_leaves_the_tables_unread(home, answers, caplog):
    for file in (home / "projections").glob(f"*/{TABLES}"):
        file.unlink()

    assert prove(home) == answers[prove]
    assert not caplog.text


def test_a_search_checks_little_of_an_index_and_never_misses_a_key(home, monkeypatch):
    monkeypatch.setattr("projections.cache.segment._INDEX_BLOCK_BYTES", 16)
    project(*source(home), "rebuild", no_progress)
    [folder] = segments(home)
    segment, file = Segment.load(folder), folder / INDEX_FILE
    keys = [(index.Role.MAIN, "d3"), (index.Role.RUN, "run-1"), (index.Role.MAIN, "absent")]
    codes = [crc32(name.encode(), role) for role, name in keys]
    sound = index._search(codes, segment)
    assert len(sound) > 2

    entries, noticed = file.stat().st_size // 8, 0
    for entry in range(entries):
        for bit in (0, 32, 63):  # Of its place, and the lowest and the highest of its key.
            flip(file, 64 * entry + bit)
            try:
                assert index._search(codes, segment) == sound
            except Damage:
                noticed += 1
            flip(file, 64 * entry + bit)
    assert 3 * len(sound) <= noticed < entries // 4


@pytest.mark.parametrize("kind", KINDS)
def test_a_compaction_does_not_bless_damage(home, monkeypatch, caplog, kind):
    flip_any(min(segments(home)[3].glob(kind)), random.Random(1))
    monkeypatch.setattr("projections.cache.projector._SMALL_SEGMENT_EVENTS", 10_000)
    monkeypatch.setattr("projections.cache.projector._SMALL_SEGMENTS_MAX", 1)
    project(*source(home), "new", no_progress)

    assert len(segments(home)) == 1
    assert verify(*source(home)).ok
    # A merged segment's index is made from its tables.
    assert ("is damaged" in caplog.text) == (kind != INDEX_FILE)


def test_new_events_do_not_grow_on_a_damaged_tree(home, caplog):
    for folder in segments(home):
        flip(folder / TREE_FILE, 8 * (folder / TREE_FILE).stat().st_size - 1)
    scene = Scenario(home)
    scene.given(hold("late"))
    scene.ledger.close()
    project(*source(home), "new", no_progress)

    assert caplog.text.count("is damaged") == SEGMENTS
    assert verify(*source(home)).ok


def test_a_repair_leaves_open_books_their_files(home, answers):
    with open_books(*source(home)) as books:
        flip(segments(home)[0] / TREE_FILE, 100)
        books.projector.tree()
        everything = history.page_of(books, history.Filter(), 0, None).sql
        assert list(books.select(everything)) == answers[whole_history]
    assert verify(*source(home)).ok


def test_a_repair_refuses_a_log_that_has_changed(home):
    with projected(*source(home), "new", no_progress) as (projector, _):
        segment = projector.run[2]
        flip(segment.folder / TREE_FILE, 100)
        events = stored_bytes(home)
        events[segment.last.position - 1] += b"\0"
        store_bytes(home, events)

        with pytest.raises(BrokenLog, match="are not those that were read before"):
            projector.tree()


@pytest.mark.server
def test_a_server_notices_damage_to_what_it_has_read_before(tmp_path):
    scene = Scenario(tmp_path / "served")
    scene.ledger.close()
    # Other processes lack this module's small tiles. And one that signs would hold old segments.
    cli(scene.home, "project", "--once")
    Home(scene.home).signing_key.unlink()
    rng = random.Random(1)
    with Server(scene.home) as server:
        client = server.acting_as("auditor")
        before = client.get("/v1/history").raise_for_status().json()
        for _ in range(3):
            flip_any(file := segments(scene.home)[0] / "planSet.v1.parquet", rng)

            assert client.get("/v1/history").json() == before
            assert f"{file} is damaged" in server.errors.read_text()
