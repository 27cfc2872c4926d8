"""Losing a store or a key, and carrying on."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ledger import BadInput, BrokenLog, Ledger, Refusal
from ledger.errors import SpecledgerError
from ledger.home import Home
from ledger.recovery.backup import back_up
from ledger.recovery.restoring import restore
from ledger.recovery.rotation import rotate_key
from ledger.stores import reader_of
from scenario import (
    Scenario,
    audit_of,
    cli,
    cli_json,
    compensate,
    confirm,
    decide,
    erase,
    hold,
    home_on,
    in_store,
    plan,
    promote,
    ready,
    record,
    report_break,
    rows,
    store_bytes,
    stored_bytes,
    ticket,
)


def booked(name):
    return [
        plan(run=name),
        *ready(hold(name, run=name), intent={"card": f"secret-{name}-"}),
        decide(f"d-{name}", run=name),
        promote(name, id=f"p-{name}", decision=f"d-{name}", run=name),
    ]


def new_home(request, store, path):
    return path if store == "sqlite" else home_on(request.getfixturevalue("database"), path)


@pytest.fixture(params=["sqlite", "postgres"])
def target(request, tmp_path):
    return new_home(request, request.param, tmp_path / "target")


@pytest.fixture
def backup(scene, tmp_path):
    scene.given(booked("early"))
    back_up(Home(scene.home), tmp_path / "backup")
    return tmp_path / "backup"


def test_a_restored_log_extends_the_root_and_answers_retries(scene, target, tmp_path):
    commands = [*booked("won"), *ready(hold("live"), intent={"a": 1}), promote("nothing")]
    answers = scene.ledger.apply_many(commands)
    (lodged := tmp_path / "lodged").write_text(cli(scene.home, "checkpoint").stdout)
    log = stored_bytes(scene.home)
    cli(scene.home, "backup", tmp_path / "backup")

    done = cli_json(target, "restore", tmp_path / "backup")

    assert [done[name] for name in ("position", "discarded", "withheld")] == [len(log), 1, 1]
    assert done["has_key"]
    assert cli_json(target, "verify", "--checkpoint", lodged)["signed"] == len(log)
    with Ledger.open(target) as ledger:
        assert ledger.apply_many(commands) == [{**each, "replayed": True} for each in answers]
        assert ledger.intent("p-won/won") == {"card": "secret-won-"}
    assert rows(target, "SELECT state FROM tickets ORDER BY 1") == [("DISCARDED",), ("PROMOTED",)]
    assert rows(target, "SELECT state FROM effects") == [("withheld",)]
    assert len(in_store(target, "SELECT * FROM bodies")) == 1


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_backup_under_load_is_of_one_moment(request, store, tmp_path):
    scene = Scenario(new_home(request, store, tmp_path / "home"))
    folders = []

    def write():
        for n in range(100_000):
            run = f"run-{n}"
            scene.given(plan(run=run), ready(ticket(run, run=run), intent={"n": n}))
            if len(folders) == 5:
                return

    with closing(scene.ledger), ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        for n in range(5):
            folders.append(folder := tmp_path / f"backup-{n}")
            back_up(Home(scene.home), folder)
        writing.result()

    for folder in folders:
        log = stored_bytes(folder)
        assert log == stored_bytes(scene.home)[: len(log)]
        prepared = in_store(folder, "SELECT 1 FROM stored_events WHERE topic LIKE '%Prepared%'")
        assert len(in_store(folder, "SELECT * FROM bodies")) == len(prepared)


def test_from_the_topic_alone_to_the_end_of_recovery(scene, world, target, kafka):
    commands = booked("won")
    answers = scene.ledger.apply_many(commands)
    world.place("won")
    cli(scene.home, "relay", *kafka, "--once")

    assert not cli_json(target, "restore", *kafka)["has_key"]

    log = stored_bytes(scene.home)
    assert stored_bytes(target)[: len(log)] == log
    with Ledger.open(target) as ledger:
        assert ledger.apply_many(commands) == [{**each, "replayed": True} for each in answers]
        with pytest.raises(Refusal, match="lost in a restore"):
            ledger.intent("p-won/won")
    assert [finding.kind for finding in audit_of(target).findings] == ["unreconciled_restore"]
    world.bind(target, alone=False)
    cli(target, "reconcile", "--source", "inventory", "--fix")
    cli(target, "effects", "cancel", "p-won/won", "--reason", "its intent was lost")
    cli(target, "worker", "--once")
    assert world.states() == {"won": "released"}
    assert audit_of(target).ok
    cli(target, "relay", *kafka, "--once")
    assert cli_json(target, "verify", *kafka)["relayed"] == len(stored_bytes(target))


def test_an_empty_statement_does_not_end_the_finding_and_a_person_can(backup, tmp_path):
    restored = restore(Home(target := tmp_path / "target"), backup, None)
    cli(target, "reconcile", "--statement", "-", "--complete", input="id,state,amount,unit\n")
    assert not audit_of(target).ok
    cli(target, "settle", restored.receipt, "--reason", "there is no downstream")
    assert audit_of(target).ok


def test_the_topic_carries_a_backup_on(scene, backup, target, kafka):
    scene.given(booked("late"))
    rotate_key(Home(scene.home), "routine")
    cli(scene.home, "relay", *kafka, "--once")

    done = cli_json(target, "restore", backup, *kafka)

    assert (done["position"], done["withheld"]) == (len(stored_bytes(scene.home)), 2)
    assert not done["has_key"]  # The backup's was replaced.
    assert len(in_store(target, "SELECT * FROM bodies")) == 1


def test_an_erasure_on_the_topic_reaches_the_backups_bodies(scene, backup, kafka, tmp_path):
    scene.given(erase(run="early", force=True))
    cli(scene.home, "relay", *kafka, "--once")
    cli(target := tmp_path / "target", "restore", backup, *kafka)

    assert not any(b"secret-" in file.read_bytes() for file in target.rglob("*") if file.is_file())


def test_an_old_backup_cannot_fork_the_topic(scene, backup, kafka, tmp_path):
    scene.given(booked("late"))
    cli(scene.home, "relay", *kafka, "--once")
    restore(Home(target := tmp_path / "target"), backup, None)

    assert "is ahead of this store" in cli(target, "relay", *kafka, "--once", status=1).stderr
    assert cli_json(scene.home, "verify", *kafka)["ok"]
    back_up(Home(target), fork := tmp_path / "fork")
    assert "differ at event" in cli(tmp_path / "other", "restore", fork, *kafka, status=1).stderr


DAMAGE = {
    "altered": lambda log: [*log[:5], log[5][:-1] + bytes([log[5][-1] ^ 1]), *log[6:]],
    "gap": lambda log: log[:5] + log[6:],
    "inside a command": lambda log: log[:-1],
    "last event cut": lambda log: [*log[:-1], log[-1][:-3]],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_log_restores_nothing(backup, target, damage):
    store_bytes(backup, DAMAGE[damage](stored_bytes(backup)))
    with pytest.raises(BrokenLog):
        restore(Home(target), backup, None)
    assert not reader_of(Home(target)).exists()
    assert {path.name for path in target.iterdir()} <= {"specledger.toml"}


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_backups_file_that_is_cut_short_restores_nothing(backup, tmp_path, kept):
    content = (file := backup / "ledger.sqlite").read_bytes()
    file.write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(SpecledgerError):
        restore(target := Home(tmp_path / "target"), backup, None)
    assert not target.store.exists()


def test_nothing_is_overwritten(scene, backup, target):
    with Ledger.open(target) as ledger:
        ledger.apply(plan())
    before = stored_bytes(target), (target / "signing.key").read_bytes()

    with pytest.raises(BadInput, match="has a ledger already"):
        restore(Home(target), backup, None)
    with pytest.raises(BadInput, match="new or empty folder"):
        back_up(Home(scene.home), target)
    assert (stored_bytes(target), (target / "signing.key").read_bytes()) == before


def test_each_key_vouches_for_what_it_signed(scene, tmp_path):
    home = scene.home

    def evidence(name):
        (folder := tmp_path / name).mkdir()
        for command in (["key"], ["checkpoint"], ["prove", "p-won"]):
            (folder / command[0]).write_text(cli(home, *command).stdout)
        cli(home, "export", folder / "pack")
        return folder

    scene.given(booked("won"))
    old = evidence("old")
    shutil.move(home / "signing.key", old)
    printed = cli(home, "key", "--rotate", "it was lost").stdout
    new = evidence("new")

    assert printed == (new / "key").read_text() != (old / "key").read_text()
    for signed, other in ((old, new), (new, old)):
        for option, name in {"proof": "prove", "pack": "pack", "checkpoint": "checkpoint"}.items():
            check = ("verify", f"--{option}", signed / name, "--key")
            cli(home, *check, signed / "key")
            cli(home, *check, other / "key", status=1)
    cli(home, "verify", "--checkpoint", old / "checkpoint", "--checkpoint", new / "checkpoint")
    shutil.copy(old / "signing.key", home)
    assert "is not the key" in cli(home, "checkpoint", status=2).stderr


def test_a_key_is_not_rotated_from_afar(refusing_address):
    with pytest.raises(BadInput, match="server's own home"):
        rotate_key(Home(f"http://{refusing_address}"), "routine")


def test_after_a_restore_the_downstream_is_asked_before_anything(scene, world, tmp_path):
    names = ("sent", "unsent", "resent", "wanted")
    scene.given(*map(booked, names))
    world.place(*names)
    back_up(Home(scene.home), tmp_path / "backup")
    scene.given(record("p-unsent/unsent", "failed"), record("p-wanted/wanted", "failed"))
    scene.given(confirm("unsent"), confirm("wanted"))
    cli(scene.home, "worker", "--once")  # All of this is lost.
    restore(Home(home := tmp_path / "again"), tmp_path / "backup", None)

    def cancel(name, *options, status):
        arguments = "effects", "cancel", f"p-{name}/{name}", "--reason", "r", *options
        return cli(home, *arguments, status=status).stdout

    assert "add --asked" in cancel("unsent", status=1)
    world.bind(home)
    world.intercept = lambda *_: (500, {})
    assert "before the restore" in cancel("unsent", status=3)
    world.intercept = lambda path, body, handle: handle()
    cancel("unsent", status=0)
    assert "inventory has it as applied" in cancel("sent", status=1)
    cli(home, "effects", "resume", "p-resent/resent", "p-wanted/wanted", "--reason", "checked")
    world.calls.clear()
    cli(home, "worker", "--once")

    assert [body["id"] for path, body in world.calls if path == "/apply"] == ["p-wanted/wanted"]
    assert rows(home, "SELECT ticket, state, attempts FROM effects") == [
        ("sent", "applied", 1),
        ("unsent", "failed", 1),
        ("resent", "applied", 1),
        ("wanted", "applied", 2),
    ]
    cancelled = cli_json(home, "report", "manual-actions")
    assert [row["subject"] for row in cancelled if row["action"] == "cancellation"] == [
        "p-unsent/unsent"
    ]


def test_with_no_downstream_to_ask_the_operators_word_cancels(backup, tmp_path):
    restore(Home(home := tmp_path / "again"), backup, None)

    cli(home, "effects", "cancel", "p-early/early", "--reason", "the bank has none", "--asked")
    assert rows(home, "SELECT state FROM effects") == [("failed",)]


def test_a_new_refund_does_not_take_the_id_of_one_that_was_lost(scene):
    scene.given(booked("paid"), record("p-paid/paid", "applied"))
    scene.ledger.record_restore("a backup")
    scene.given(report_break("paid", "unknown_refund", ticket="paid"))

    first, second = (scene.given(compensate("p-paid/paid", amount=5))["effect"] for _ in range(2))

    assert first == f"p-paid/paid/undo/{int(scene.clock.now.timestamp())}" != second
    assert scene.code(compensate("p-paid/paid", amount=91)) == "over_limit"
