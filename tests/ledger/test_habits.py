"""The counters that tool sessions share, on each store and through a server."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ledger import Ledger
from ledger.errors import BadInput, Refusal, Unavailable
from ledger.home import Home
from ledger.model.habits import HabitCounts
from ledger.stores import habit_rows, open_store
from ledger.stores.locks import Turnstile
from serving import Server, token_for

ADDER = """
import sys
from ledger import Ledger
with Ledger.open(sys.argv[1]) as ledger:
    for _ in range(25):
        ledger.habits.add({"a": (2, 1), "b": (1, 0)})
        counts = ledger.habits.read().counts
        assert counts["a"][1] == counts["b"][0]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    Ledger.open(home := tmp_path_factory.mktemp("served")).close()
    with Server(home) as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.server), "served"])
def habits(request, home, monkeypatch):
    token = None
    if request.param == "postgres":
        monkeypatch.setenv("SPECLEDGER_STORE", request.getfixturevalue("database"))
    if request.param == "served":
        server = request.getfixturevalue("server")
        home, token = server.url, token_for(server.home, "admin")
    with Ledger.open(home, token=token) as ledger:
        ledger.habits.forget()
        yield ledger.habits


def test_a_read_gives_the_totals_that_changed_since_a_stamp(habits):
    habits.add({"a": (2, 1), "b": (1, 0)})
    first = habits.read()
    assert (first.counts, first.keys) == ({"a": (2, 1), "b": (1, 0)}, 2)
    assert habits.read(first.stamp) == HabitCounts({}, first.stamp, 2)
    habits.add({"a": (3, 3)})
    second = habits.read(first.stamp)
    assert (second.counts, second.keys) == ({"a": (5, 4)}, 2)

    habits.forget()
    gone = habits.read()
    assert (gone.counts, gone.keys) == ({}, 0)
    assert first.stamp < second.stamp < gone.stamp


def test_old_evidence_fades(habits):
    habits.add({"at": (2_000, 1_000), "past": (2_000, 1_000), "far": (16_000, 800)})
    habits.add({"past": (2, 2)})
    assert habits.read().counts == {"at": (2_000, 1_000), "past": (1_001, 501), "far": (2_000, 100)}


def test_any_text_is_a_key_and_any_number_can_be_added(habits):
    wide = "".join(chr(0x20000 + n * 7_919 % 40_000) for n in range(1_000))
    counts = dict.fromkeys(["", "?%s@ledger.\0", wide], (1, 1))
    counts |= {f"{n:\x01>1000}": (1, 0) for n in range(1_100)}
    habits.add(counts)
    assert habits.read().counts == counts


def test_bad_input_adds_nothing(habits):
    for bad in ({"k" * 1_001: (1, 1)}, {"\ud800": (1, 1)}, {"a": (-1, 0)}, {"a": (2**63, 0)}):
        with pytest.raises(BadInput):
            habits.add({"good": (1, 1), **bad})
    with pytest.raises(BadInput):
        habits.read(-1)
    assert habits.read().keys == 0


def test_the_keys_least_recently_added_to_are_dropped(either_store, scene, monkeypatch):
    monkeypatch.setattr(habit_rows, "KEYS_MAX", 3)
    for key in "abcad":
        scene.ledger.habits.add({key: (1, 0)})
    found = scene.ledger.habits.read()
    assert (set(found.counts), found.keys) == (set("acd"), 3)


def test_processes_lose_none_of_each_others_counts(either_store, scene):
    adders = [subprocess.Popen([sys.executable, "-c", ADDER, scene.home]) for _ in range(3)]
    assert [adder.wait(60) for adder in adders] == [0, 0, 0]
    assert scene.ledger.habits.read().counts == {"a": (150, 75), "b": (75, 0)}


def test_habits_do_not_wait_for_the_writer(either_store, scene):
    with (
        closing(Turnstile(scene.home, "writer", 1_000)) as lock,
        lock,
        closing(open_store(Home(scene.home))) as store,
        store.exclusively(),
    ):
        scene.ledger.habits.add({"a": (1, 1)})
        assert scene.ledger.habits.read().keys == 1


def test_only_adding_makes_a_file_and_forgetting_leaves_no_remnant(scene):
    habits = scene.ledger.habits
    habits.forget()
    habits.add({})
    assert habits.read(7) == HabitCounts({}, 7, 0)
    assert not list(scene.home.glob("*habits*"))

    habits.add({f"telltale-{n}": (1, 1) for n in range(500)})
    assert Home(scene.home).habits.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(Home(scene.home).habits)) as idle:
        idle.execute("SELECT count(*) FROM habits").fetchall()
        habits.add({"telltale": (1, 1)})
        habits.forget()
        assert not any(b"telltale" in file.read_bytes() for file in scene.home.glob("*habits*"))


@pytest.mark.parametrize("is_read_first", [True, False])
def test_a_damaged_file_starts_afresh(scene, caplog, is_read_first):
    habits = scene.ledger.habits
    habits.add({"old": (1, 1)})
    stamp = habits.read().stamp
    Home(scene.home).habits.write_bytes(b"rubbish" * 1_000)
    if is_read_first:
        assert habits.read(stamp) == HabitCounts({}, stamp, 0)
    habits.add({"new": (1, 1)})
    assert habits.read(stamp).counts == {"new": (1, 1)}
    assert caplog.text.count("starts afresh") == 1


def test_a_wait_ends(home):
    home.mkdir()
    Home(home).settings.write_text("lock_timeout_ms = 100")
    with Ledger.open(home) as ledger:
        ledger.habits.add({"a": (1, 1)})
        with closing(sqlite3.connect(Home(home).habits)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(Unavailable):
                ledger.habits.add({"a": (1, 1)})
            assert ledger.habits.read().counts == {"a": (1, 1)}


def test_a_confined_selector_adds_an_auditor_reads_and_neither_forgets(server):
    with (
        Ledger.open(server.url, token=token_for(server.home, "selector")) as selector,
        Ledger.open(server.url, token=token_for(server.home, "auditor")) as auditor,
    ):
        selector.habits.add({"shared": (1, 1)})
        assert selector.habits.read() == auditor.habits.read()
        for barred in (
            selector.habits.forget,
            auditor.habits.forget,
            lambda: auditor.habits.add({"shared": (1, 1)}),
        ):
            with pytest.raises(Refusal, match="forbidden"):
                barred()
        assert auditor.habits.read().counts["shared"] == (1, 1)
