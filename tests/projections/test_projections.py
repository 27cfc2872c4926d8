import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger import BadInput, Ledger
from projections.books import open_books
from projections.cache.catching_up import project
from projections.database import VIEWS
from projections.questions.query import run_query
from scenario import (
    SPECLEDGER,
    cli,
    cli_json,
    hold,
    many_holds,
    plan,
    rows,
    source,
    wait,
)
from wanderer import wander


def users_query(home, sql):
    with open_books(*source(home)) as books:
        return list(run_query(books, sql).rows)


def everything(home):
    with open_books(*source(home)) as books:
        return {v: books.execute(f"FROM {v} AS v ORDER BY v").fetchall() for v in VIEWS}


def segments(home):
    return sorted((home / "projections").iterdir())


def catch_up(home, depth="new"):
    return project(*source(home), depth, lambda done, total: None)


def test_small_steps_and_compaction_give_what_a_rebuild_gives(scene, monkeypatch):
    apply = scene.ledger.apply

    def apply_and_project(command):
        result = apply(command)
        if command["op"] == "promote":
            catch_up(scene.home)
        return result

    monkeypatch.setattr(scene.ledger, "apply", apply_and_project)
    wander(scene, seed=1, rounds=40)
    stepwise = everything(scene.home)
    assert 1 < len(segments(scene.home)) <= 7

    monkeypatch.setattr("ledger.stores.stored_log.PAGE_EVENTS", 7)
    monkeypatch.setattr("projections.cache.projector.SEGMENT_EVENTS", 100)
    monkeypatch.setattr("projections.cache.projector._SMALL_SEGMENT_EVENTS", 1)
    before = segments(scene.home)
    catch_up(scene.home, "rebuild")

    assert set(before).isdisjoint(segments(scene.home))
    assert everything(scene.home) == stepwise
    assert [row[0] for row in stepwise["events"]] == list(range(1, len(stepwise["events"]) + 1))


def test_only_new_events_are_projected(scene):
    catch_up(scene.home)
    [first] = segments(scene.home)
    scene.given(hold("h"))

    assert scene.rows("SELECT hold FROM holds") == [("h",)]
    assert segments(scene.home)[0] == first


def test_a_copy_that_went_another_way_does_not_trust_the_cache(scene, tmp_path):
    scene.ledger.close()
    fork = shutil.copytree(scene.home, tmp_path / "fork")
    for home in (scene.home, fork):
        with Ledger.open(home) as ledger:
            ledger.apply(hold(home.name))
    catch_up(scene.home)
    shutil.copytree(scene.home / "projections", fork / "projections")

    assert rows(fork, "SELECT hold FROM holds") == [("fork",)]


def test_a_reader_keeps_its_segments_through_a_rebuild(scene):
    scene.given(hold("h"))
    with open_books(*source(scene.home)) as books:
        catch_up(scene.home, "rebuild")
        assert list(run_query(books, "SELECT hold FROM holds").rows) == [("h",)]


def test_auditors_a_follower_and_a_writer_run_at_once(home):
    commands = many_holds(4_000)
    cli(home, "init")
    follower = subprocess.Popen([SPECLEDGER, "--home", home, "project"], stdout=subprocess.DEVNULL)

    def write():
        for start in range(0, len(commands), 100):
            with Ledger.open(home) as ledger:
                ledger.apply_many(commands[start : start + 100])
            catch_up(home)

    def read(*arguments):
        while not writing.done():
            cli(home, *arguments)

    with ThreadPoolExecutor(5) as pool:
        writing = pool.submit(write)
        jobs = [["audit"], ["query", "FROM holds"], ["rebuild"], ["status"]]
        readers = [pool.submit(read, *job) for job in jobs]
    still_following = follower.poll() is None
    follower.kill()
    follower.wait()

    for job in [writing, *readers]:
        job.result()
    assert still_following
    assert cli_json(home, "audit")["holds"]["released"] == 4_000


# Root may write anywhere, so it first gives up its capabilities.
AS_AUDITOR = """
import os, sys
from ledger.cli.main import main
home, arguments = sys.argv[1], sys.argv[2:]
if os.geteuid() == 0:
    import ctypes
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
try:
    open(os.path.join(home, "probe"), "w")
except PermissionError:
    sys.argv[1:] = ["--home", home, *arguments]
    main()
sys.exit("the home is writable")
"""


@pytest.mark.parametrize("writer", ["open", "closed"])
def test_an_auditor_needs_only_read_access(scene, writer):
    scene.given(hold("h"))
    if writer == "closed":
        scene.ledger.close()
    files = sorted(scene.home.iterdir())
    for file in files:
        file.chmod(0o400)
    scene.home.chmod(0o500)

    def auditor(*arguments):
        command = [sys.executable, "-c", AS_AUDITOR, scene.home, *arguments, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    try:
        assert auditor("audit")["holds"]["issued"] == 1
        assert auditor("status")["live_tickets"] == 1
        assert auditor("holds", "show", "h")["state"] == "outstanding"
        assert auditor("policy", "show")["generation"] == 1
        assert sorted(scene.home.iterdir()) == files
    finally:
        scene.home.chmod(0o700)


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_text('{home}/signing.key')",
        "FROM glob('{home}/*')",
        "COPY (SELECT 1) TO '{home}/out.csv'",
        "COPY (SELECT 1) TO '{segment}'",
        "WITH x AS (COPY (SELECT 1) TO '{segment}') SELECT 1",
        "FROM enable_profiling(save_location := '{segment}')",
        "FROM enable_logging(storage = 'file', storage_path = '{home}/log')",
        "ATTACH '{home}/ledger.sqlite'",
        "SET enable_external_access = true",
        "DROP VIEW holds",
        "SELECT 1; SELECT 2",
        "SELECT nothing FROM holds",
        "",
    ],
)
def test_a_query_only_reads_the_views(scene, sql):
    catch_up(scene.home)
    segment = segments(scene.home)[0] / "planSet.v1.parquet"
    content, files = segment.read_bytes(), set(scene.home.rglob("*"))

    with pytest.raises(BadInput):
        users_query(scene.home, sql.format(home=scene.home, segment=segment))

    assert (segment.read_bytes(), set(scene.home.rglob("*"))) == (content, files)


def test_the_column_at_needs_no_quotes(scene):
    scene.given(wait(days=1), plan("é"))
    sql = """SELECT 'at é', at, e.at AT TIME ZONE 'UTC' -- at
             FROM events AS e WHERE at > now() ORDER BY at /* at */ LIMIT 1"""
    now = scene.clock.now
    assert users_query(scene.home, sql) == [("at é", now, now.replace(tzinfo=None))]


@pytest.mark.parametrize("name", ["it's", "a[1]", "b*?", "c=d#%20 é"])
def test_a_home_may_have_any_name(tmp_path, name):
    with Ledger.open(tmp_path / name) as ledger:
        ledger.apply_many(many_holds(3))
    catch_up(tmp_path / name)
    for lookalike in ("a1", "b-copy"):
        shutil.copytree(tmp_path / name, tmp_path / lookalike)

    assert users_query(tmp_path / name, "SELECT count(*) FROM holds") == [(3,)]
