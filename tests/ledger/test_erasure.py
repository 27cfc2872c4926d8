import random
import sqlite3
from contextlib import closing

import pytest

from ledger import Code, Ledger, Refusal
from ledger.home import Home
from ledger.stores.delivery_errors import ErrorBoard
from scenario import (
    advance,
    audit_of,
    claim,
    cli,
    cli_json,
    compensate,
    decide,
    discard,
    erase,
    hold,
    plan,
    promote,
    ready,
    record,
    secrets_in,
    ticket,
)


def booked(name, principal="user", revision=1):
    of = {"run": name, "principal": principal, "revision": revision}
    id = f"{name}{revision}"
    return [
        plan(**of),
        *ready(hold(id, **of), revision, intent={"card": f"secret-{id}-"}),
        decide(f"d-{id}", **of),
        promote(id=f"p-{id}", tickets={id: revision}, decision=f"d-{id}", **of),
    ]


def test_a_run_or_a_principal_and_nobody_else(scene, tmp_path):
    runs = [("a", "ann", 1), ("a", "ann", 2), ("b", "ann", 1), ("c", "bob", 1)]
    for name, principal, revision in runs:
        scene.given(
            booked(name, principal, revision),
            record(f"p-{name}{revision}/{name}{revision}", "applied"),
        )
    scene.given(plan(run="d", principal="ann"))
    scene.given(ready(ticket("live", run="d", principal="ann"), intent={"x": "secret-live-"}))
    with closing(ErrorBoard(Home(scene.home))) as board:
        board.post("p-a1/a1", "bank", "no such card: secret-a1-")
        (tmp_path / "proof").write_text(cli(scene.home, "prove", "p-a1").stdout)
        (tmp_path / "lodged").write_text(cli(scene.home, "checkpoint").stdout)

        assert cli_json(scene.home, "erase", "--run", "a", "--reason", "asked")["erased"] == 2
        assert secrets_in(scene.home) == {"b1", "c1", "live"}
    assert scene.ledger.erase(principal="ann", reason="asked").erased == 2
    assert secrets_in(scene.home) == {"c1"}

    assert scene.given(erase(principal="ann"))["erased"] == 0
    assert scene.rows("SELECT state FROM tickets WHERE ticket = 'live'") == [("DISCARDED",)]
    assert scene.ledger.intent("p-c1/c1") == {"card": "secret-c1-"}
    with pytest.raises(Refusal) as refusal:
        scene.ledger.intent("p-a1/a1")
    assert refusal.value.code is Code.ERASED
    assert scene.ledger.intent(scene.given(compensate("p-a1/a1"))["effect"]) is None
    assert "bodies of run a erased (2): asked" in cli(scene.home, "show", "a1").stdout
    cli(scene.home, "verify", "--checkpoint", tmp_path / "lodged")
    cli(scene.home, "verify", "--proof", tmp_path / "proof", "--key", cli(scene.home, "key").stdout)
    assert audit_of(scene.home).ok


def test_no_copy_stays_where_sqlite_moved_a_row(scene):
    """With SQLite 3.40, secure_delete alone leaves four of these."""
    rng, commands, live = random.Random(1), [], []
    for n in range(8_000):
        intent = {"card": f"secret-{n}-" + "." * rng.randrange(300)}
        commands += [ticket(f"t{n}", step=f"s{n}"), advance(f"t{n}", "RUNNING")]
        commands.append(advance(f"t{n}", "PREPARED", intent=intent))
        live.append(n)
        if rng.random() < 0.6:
            commands.append(discard(f"t{live.pop(rng.randrange(-min(len(live), 200), 0))}"))
    scene.given(plan(run="other"), ticket("kept", run="other"))
    for start in range(0, len(commands), 4):
        scene.ledger.apply_many(commands[start : start + 4])
    scene.ledger.close()

    cli(scene.home, "erase", "--run", "other", "--reason", "any erasure clears them all")

    assert secrets_in(scene.home) == set(map(str, live))


def test_force_cancels_only_what_was_never_sent(scene, world):
    scene.given(booked("a"), booked("b"), claim("p-b1/b1", lease_ms=1))
    refused = cli(scene.home, "erase", "--principal", "user", "--reason", "asked", status=1)
    assert "effect_open: p-a1/a1 is pending" in refused.stderr

    scene.given(erase(principal="user", force=True))
    done = cli(scene.home, "worker", "--once", status=3)

    assert "was erased" in done.stdout + done.stderr
    assert scene.rows("SELECT effect, state FROM effects") == [
        ("p-a1/a1", "failed"),
        ("p-b1/b1", "unknown"),
    ]
    assert world.rows("SELECT id FROM entries WHERE state = 'applied'") == []
    assert secrets_in(scene.home) == set()


def test_it_is_not_done_until_the_copies_are_gone(scene, monkeypatch):
    scene.given(booked("a"), record("p-a1/a1", "applied"))
    monkeypatch.setenv("SPECLEDGER_LOCK_TIMEOUT_MS", "100")
    order = erase(run="a")
    with Ledger.open(scene.home) as ledger:
        with closing(sqlite3.connect(scene.home / "ledger.sqlite")) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM bodies").fetchall()
            assert ledger.apply(order)["code"] == "unavailable"
        assert secrets_in(scene.home) == {"a1"}

        assert ledger.apply(order) == {"id": order["id"], "ok": True, "erased": 1, "replayed": True}
        assert secrets_in(scene.home) == set()


def test_a_typo_is_not_an_erasure_of_nothing(scene):
    for option in ("--run", "--principal"):
        assert (
            "there is no" in cli(scene.home, "erase", option, "x", "--reason", "r", status=1).stderr
        )
    assert scene.code(erase()) == scene.code(erase(run="trip", principal="user")) == "invalid"
