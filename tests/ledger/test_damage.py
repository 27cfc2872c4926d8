"""A damaged snapshot never changes an answer."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from ledger import Ledger
from ledger.home import Home
from ledger.reads import inspection, questions
from ledger.reads.snapshot_check import check_snapshot
from ledger.state import snapshot_file
from ledger.state.view import State
from scenario import (
    Scenario,
    cli,
    compensate,
    confirm,
    decide,
    hold,
    many_holds,
    plan,
    promote,
    ready,
    record,
    stored_events,
    wait,
)

PAID = [*ready(hold("paid")), decide(), promote("paid", id="p"), record("p/paid", "applied")]
REFUND = compensate("p/paid", amount=40)
OPEN = [plan(run="later"), hold("open", run="later", amount=321)]
HISTORY = [*PAID, REFUND, *many_holds(60)[1:], *OPEN]
NEXT = [hold("next", run="later", branch="b"), compensate("p/paid"), confirm("open")]


@pytest.fixture
def saved(home, monkeypatch):
    """A closed ledger whose snapshot has everything."""
    monkeypatch.setattr("ledger.write.kept_state._CLOSING_TAIL_BYTES_MAX", 0)
    scene = Scenario(home)
    with closing(scene.ledger):
        scene.given(HISTORY)
    return scene


def everything(state: State):
    return [set(table.contents()) for table in state.tables]


def carried_on(home, clock):
    """What retries and new commands answer, and the totals that they write into the log."""
    with Ledger.open(home, clock) as ledger:
        results = ledger.apply_many([*HISTORY, *NEXT])
        summary = ledger.ask(questions.summary)
    written = stored_events(home)[-12:]
    return results, summary.holds, [getattr(e, "outstanding_amount", None) for e in written]


def test_no_flipped_bit_gives_a_wrong_answer(saved, tmp_path, caplog):
    saved.given(wait(seconds=1))
    sound, copy = (saved.home / "state.sqlite").read_bytes(), tmp_path / "copy"
    right_rows = inspection.inspect(Home(saved.home), everything)
    right = carried_on(shutil.copytree(saved.home, copy), saved.clock)
    # Most of a small file is empty space, so half of the flips go where there is something.
    filled = [place for place, byte in enumerate(sound) if byte]
    rng, rebuilds = random.Random(16), 0

    for turn in range(500):
        damaged = bytearray(sound)
        place = rng.choice(filled) if turn % 2 else rng.randrange(len(sound))
        damaged[place] ^= 1 << rng.randrange(8)
        shutil.rmtree(copy)
        (shutil.copytree(saved.home, copy) / "state.sqlite").write_bytes(damaged)
        caplog.clear()

        if turn % 5 == 0:
            assert inspection.inspect(Home(copy), everything) == right_rows, place
        assert carried_on(copy, saved.clock) == right, place
        rebuilds += "rebuilding" in caplog.text

    assert rebuilds > 200


@pytest.mark.parametrize(
    "edit",
    [
        f"DELETE FROM receipts WHERE id = '{REFUND['id']}'",
        "DELETE FROM totals",
        "UPDATE tickets SET mark = NULL",
        "DROP TABLE effects",
    ],
    ids=["receipt", "total", "deadline", "table"],
)
def test_a_row_that_should_be_there_is_missed(saved, tmp_path, caplog, edit):
    right = carried_on(shutil.copytree(saved.home, tmp_path / "copy"), saved.clock)
    with closing(sqlite3.connect(saved.home / "state.sqlite")) as database, database:
        database.execute(edit)

    assert "checksum" in check_snapshot(Home(saved.home)).fault
    assert carried_on(saved.home, saved.clock) == right
    assert "rebuilding" in caplog.text
    assert check_snapshot(Home(saved.home)).fault is None


def test_verify_compares_a_well_formed_snapshot_with_the_log(saved):
    cli(saved.home, "verify")
    with closing(snapshot_file.connect(saved.home / "state.sqlite", 1000)) as database:
        database.execute("DELETE FROM receipts WHERE id = ?", (REFUND["id"],))

    assert "its receipts differ from the log's" in cli(saved.home, "verify", status=1).stdout
    (saved.home / "state.sqlite").unlink()
    cli(saved.home, "verify")


def test_a_snapshot_with_no_checksums_is_not_used(saved, tmp_path):
    right = carried_on(shutil.copytree(saved.home, tmp_path / "copy"), saved.clock)
    with closing(sqlite3.connect(saved.home / "state.sqlite")) as checked:
        script = "\n".join(checked.iterdump())
    (saved.home / "state.sqlite").unlink()
    with closing(sqlite3.connect(saved.home / "state.sqlite")) as plain:
        plain.executescript(f"{script} DELETE FROM receipts")

    assert check_snapshot(Home(saved.home)).fault is None
    assert carried_on(saved.home, saved.clock) == right


def test_a_save_leaves_nothing_where_it_has_no_checksum(scene, monkeypatch):
    monkeypatch.setattr("ledger.write.kept_state._CLOSING_TAIL_BYTES_MAX", 0)
    with Ledger.open(scene.home, scene.clock) as other:
        other.apply_many(many_holds(20)[1:])

    assert (scene.home / "state.sqlite-wal").stat().st_size == 0


def test_a_long_logs_snapshot_has_every_page_checked_and_is_folded_on_request(saved, monkeypatch):
    monkeypatch.setattr("ledger.reads.snapshot_check.REFOLD_EVENTS_MAX", 10)
    home, path = Home(saved.home), saved.home / "state.sqlite"
    with closing(snapshot_file.connect(path, 1000)) as database:
        database.execute("UPDATE totals SET key = zeroblob(20000)")
    sound = path.read_bytes()

    assert check_snapshot(home) == (None, True)
    assert check_snapshot(home, always_refold=True).fault == "its totals differ from the log's"
    for place in range(3_000, len(sound), 4_096):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :])
        assert "does not match its checksum" in check_snapshot(home).fault, place
