"""A reader in the way, a frozen writer and a full disk stop no more than they must."""

import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ledger import Ledger, Refusal, lookups
from ledger.home import Home
from ledger.reads import questions
from ledger.recovery import backup
from ledger.stores import sqlite_files
from ledger.stores.locks import Turnstile
from ledger.stores.sqlite.writer import SqliteStore
from machine import program
from scenario import (
    SPECLEDGER,
    advance,
    cli,
    discard,
    erase,
    hold,
    json_lines,
    many_holds,
    plan,
    ready,
    secrets_in,
    stored_bytes,
    ticket,
)
from world import until


def test_a_reader_fails_only_the_erasure(scene, monkeypatch):
    scene.given(ready(ticket("t"), intent={"card": "secret-one-"}))
    monkeypatch.setenv("SPECLEDGER_LOCK_TIMEOUT_MS", "500")
    commands = [plan(run="before"), erase(run="trip"), plan(run="after")]
    with (
        Ledger.open(scene.home) as ledger,
        closing(sqlite3.connect(scene.home / "ledger.sqlite")) as reader,
    ):
        reader.executescript("BEGIN; SELECT count(*) FROM bodies")
        codes = [result.get("code") for result in ledger.apply_many(commands)]
        reader.rollback()

        assert codes == [None, "unavailable", None]
        assert ledger.apply(commands[1])["replayed"]
        assert secrets_in(scene.home) == set()


def test_the_stores_log_is_emptied_only_under_the_lock(scene, monkeypatch):
    empty, was_free = sqlite_files.try_emptying_write_ahead_log, []

    def watched(database):
        with closing(Turnstile(scene.home, "writer", 100)) as lock:
            was_free.append(lock.try_take())
        return empty(database)

    monkeypatch.setattr(sqlite_files, "try_emptying_write_ahead_log", watched)
    scene.given(ready(ticket("t"), intent={}), discard("t"))
    scene.ledger.close()

    assert was_free == [False]


@pytest.mark.usefixtures("either_store")
def test_reads_need_no_lock_even_beside_a_command_that_waits_for_it(scene):
    with Ledger.open(scene.home) as other:
        other.apply_many([hold("h", arguments={"card": "1"}), advance("h", "RUNNING")])

    def read(ledger):
        is_placeable = ledger.look_up(lookups.hold, hold="h").may_be_placed
        return is_placeable, ledger.hold_arguments("h"), ledger.ask(questions.summary).live_tickets

    with closing(Turnstile(scene.home, "writer", 100)) as frozen, ThreadPoolExecutor() as pool:
        with frozen, Ledger.open(scene.home) as new:
            assert read(scene.ledger) == read(new) == (True, {"card": "1"}, 1)
            waiting = pool.submit(scene.ledger.apply, discard("h"))
            until(lambda: any((scene.home / "writer.lock").read_bytes()[16:32]))
            assert read(scene.ledger) == (True, {"card": "1"}, 1)
            assert not waiting.done()
        assert waiting.result()["ok"]


def test_a_body_that_goes_while_it_is_looked_up_is_no_broken_log(scene, monkeypatch):
    scene.given(hold("h", arguments={"card": "1"}))
    body = SqliteStore.body

    def after_a_discard(*given):
        monkeypatch.setattr(SqliteStore, "body", body)
        with Ledger.open(scene.home) as other:
            other.apply(discard("h"))
        return body(*given)

    monkeypatch.setattr(SqliteStore, "body", after_a_discard)
    with pytest.raises(Refusal, match="DISCARDED"):
        scene.ledger.hold_arguments("h")


def test_a_wait_lasts_while_the_holder_shows_progress(tmp_path):
    holder, waiter = (Turnstile(tmp_path, "writer", 1000) for _ in range(2))
    with closing(holder), closing(waiter), ThreadPoolExecutor() as pool:
        with holder:
            taken = pool.submit(waiter.take_within, 1)
            for _ in range(20):
                holder.show_progress()
                threading.Event().wait(0.1)
        assert taken.result()
        assert not holder.take_within(0.1)


def test_a_backup_outlasts_brief_writers(home, tmp_path, monkeypatch):
    with Ledger.open(home) as ledger:
        ledger.apply_many(many_holds(5))
    checked, tries = backup.checked_pages, []

    def beside_a_writer(pages):
        tries.append(cli(home, "apply", "-", input=json_lines([plan(run=f"r{len(tries)}")])))
        return checked(pages)

    monkeypatch.setattr(backup, "checked_pages", beside_a_writer)
    backup.back_up(Home(home), tmp_path / "backup")

    assert len(tries) == 2
    assert stored_bytes(tmp_path / "backup") == stored_bytes(home)[:-1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_backup_leaves_no_draft_for_long(scene, tmp_path, number):
    slow = (
        "import time; from ledger.recovery import backup; from ledger.cli.main import main\n"
        "backup.copy_key = lambda *_: (print(flush=True), time.sleep(60)); main()"
    )
    arguments = ["--home", scene.home, "backup", tmp_path / "backups/one"]
    with subprocess.Popen(
        [sys.executable, "-c", slow, *arguments], stdout=subprocess.PIPE
    ) as first:
        first.stdout.readline()
        cli(scene.home, "backup", tmp_path / "backups/beside")
        assert len([*tmp_path.glob("backups/*")]) == 2
        first.send_signal(number)
    if number == signal.SIGKILL:
        cli(scene.home, "backup", tmp_path / "backups/later")

    assert {path.name for path in tmp_path.glob("backups/*")} <= {"beside", "later"}


@pytest.mark.parametrize("crashed", [False, True])
def test_a_full_disk_stops_only_writes(home, tmp_path, crashed):
    script = "import os, sys; from ledger import Ledger; import json\n" + (
        "ledger = Ledger.open(sys.argv[1]); ledger.apply_many(map(json.loads, sys.stdin))\n"
        + ("os._exit(0)" if crashed else "ledger.close()")
    )
    subprocess.run(
        [sys.executable, "-c", script, home], input=json_lines(many_holds(3)), text=True, check=True
    )
    (disk := tmp_path / "disk").mkdir()
    steps = f"""
        cp -r {home} {disk}/home; rm -f {disk}/home/*-shm; cat /dev/zero > {disk}/fill
        run() {{ {SPECLEDGER} --home {disk}/home "$@" >&2; echo $1 $?; }}
        run expire; run status; run audit; run backup {tmp_path}/backup
        rm {disk}/fill; run expire
    """
    small_disk = ["--dev-bind", "/", "/", "--size", str(4 * 2**20), "--tmpfs", disk]
    done = subprocess.run([program("bwrap"), *small_disk, "sh", "-c", steps], capture_output=True)

    assert done.stdout == b"expire 3\nstatus 0\naudit 0\nbackup 0\nexpire 0\n", done.stderr
    assert stored_bytes(tmp_path / "backup") == stored_bytes(home)
