"""What only PostgreSQL has: writers on many hosts, a server that dies, roles and passwords."""

import json
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from ledger import Ledger
from ledger.errors import SpecledgerError
from ledger.home import Home
from ledger.stores import archive_of
from postgres import Postgres
from scenario import (
    SPECLEDGER,
    Scenario,
    audit_of,
    cli,
    cli_json,
    decide,
    erase,
    hold,
    home_on,
    in_store,
    json_lines,
    plan,
    promote,
    ready,
    record,
    stored_bytes,
    ticket,
)
from world import until


@pytest.fixture
def home(tmp_path, database):
    return home_on(database, tmp_path / "home")


def applied(name):
    of = {"run": name}
    return [
        plan(**of),
        *ready(ticket(name, **of), intent={"card": f"secret-{name}-"}),
        decide(f"d-{name}", **of),
        promote(name, id=f"p-{name}", decision=f"d-{name}", **of),
        record(f"p-{name}/{name}", "applied"),
    ]


def test_hosts_race_for_promotions_and_for_one_bound(scene, database, tmp_path):
    runs = [f"run-{n}" for n in range(20)]
    for run in runs:
        scene.given(plan(run=run), ready(ticket(run, run=run)), decide(f"d-{run}", run=run))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    homes = [home_on(database, tmp_path / name) for name in "abc"]
    hosts = [
        subprocess.Popen([SPECLEDGER, "--home", home, "apply", "-", "--json"], **pipes)
        for home in homes
    ]

    def race(commands):
        for host, command in zip(hosts, commands, strict=True):
            host.stdin.write(json_lines([command]))
            host.stdin.flush()
        return [json.loads(host.stdout.readline()).get("code", "ok") for host in hosts]

    held = []
    try:
        for run in runs:
            codes = race([promote(run, run=run, decision=f"d-{run}") for _ in hosts])
            assert sorted(codes) == ["already_promoted", "already_promoted", "ok"]
            held += race([hold(f"{run}-{name}", branch=f"{run}-{name}") for name in "abc"])
    finally:
        for host in hosts:
            host.communicate(timeout=60)

    assert (held.count("ok"), held.count("over_limit")) == (10, 50)
    assert audit_of(homes[0]).ok


def test_the_first_event_states_the_founders_key_whoever_writes_it(home, database, tmp_path):
    cli(home, "init")
    with Ledger.open(home_on(database, tmp_path / "other")) as other:
        other.apply(plan())

    assert cli(home, "checkpoint").stdout.startswith("specledger/")
    assert not (tmp_path / "other/signing.key").exists()


@pytest.mark.usefixtures("postgres")
def test_a_killed_database_loses_nothing_that_was_answered(tmp_path):
    server = Postgres()
    server.start()
    try:
        scene = Scenario(home_on(server.url(), tmp_path / "home"))
        with closing(scene.ledger):
            first = scene.given(hold("h"))
            server.kill()
            assert scene.code(hold("later", branch="b")) == "unavailable"
            cli(scene.home, "audit", status=3)
            server.start()

            assert scene.given(hold("h")) == {**first, "replayed": True}
            assert "replayed" not in scene.given(hold("later", branch="b"))
            # An outage while it is idle costs no command.
            server.kill()
            server.start()
            scene.given(plan())
        assert scene.rows("SELECT hold FROM holds ORDER BY hold") == [("h",), ("later",)]
    finally:
        server.remove()


def test_erase_leaves_no_copy_in_the_tables_file_or_statistics(scene, postgres):
    scene.given(applied("gone"), applied("kept"))
    in_store(scene.home, "ANALYZE bodies")

    assert scene.given(erase(run="gone"))["erased"] == 1

    postgres.run("CHECKPOINT")
    query = "SELECT pg_read_binary_file(pg_relation_filepath('bodies'))"
    [(file,)] = in_store(scene.home, query)
    assert (b"secret-gone-" in file, b"secret-kept-" in file) == (False, True)
    assert b"secret-gone-".hex() not in str(in_store(scene.home, "TABLE pg_stats"))
    assert scene.ledger.intent("p-kept/kept") == {"card": "secret-kept-"}


def test_an_erasure_during_a_backup_does_not_empty_its_bodies(scene):
    scene.given(applied("gone"), applied("kept"))
    waiting = "SELECT 1 FROM pg_locks WHERE relation = 'bodies'::regclass AND NOT granted"
    copied = []

    def copy(pages, bodies):
        list(pages)
        erasing = pool.submit(scene.given, erase(run="gone"))
        until(lambda: erasing.done() or in_store(scene.home, waiting))
        copied.extend(body.ticket for body in bodies)

    with ThreadPoolExecutor() as pool:
        archive_of(Home(scene.home)).copy_out(copy)

    assert sorted(copied) == ["gone", "kept"]


def test_a_read_only_role_audits_and_cannot_write(scene, database, tmp_path):
    scene.given(applied("t"))
    role, [(schema,)] = f"auditor_{uuid.uuid4().hex}", in_store(scene.home, "SELECT current_schema")
    in_store(
        scene.home,
        f"CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA {schema} TO {role}; "
        f"GRANT SELECT ON stored_events, ledger_founding TO {role}",
    )
    auditor = home_on(database.replace("ledger@", f"{role}@"), tmp_path / "auditor")
    before = stored_bytes(scene.home)

    assert cli_json(auditor, "audit")["position"] == len(before)
    assert cli_json(auditor, "verify")["position"] == len(before)
    assert "permission denied" in cli(auditor, "expire", status=3).stderr
    assert "permission denied" in cli(auditor, "backup", tmp_path / "copy", status=3).stderr
    assert stored_bytes(scene.home) == before
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        in_store(auditor, "TABLE bodies")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@{}/books",
        "postgresql://me@{}/books?password=hunter2",
        "postgresql://me:hunter2@{}/books?no_such=1",
        "postgresql://me:hunter2%zz@{}/books",
        "postgresql://me:x@hunter2@{}/books",
        "postgresql://{0}/hunter2@{0}/books",  # As a user and a password with a slash are read
        "postgres:me:hunter2@{}",
    ],
)
def test_no_message_has_the_password(tmp_path, refusing_address, url):
    with pytest.raises(SpecledgerError) as fault:
        Ledger.open(home_on(url.format(refusing_address), tmp_path / "home"))
    assert "hunter2" not in str(fault.value)


def test_nothing_that_is_printed_or_kept_has_the_password(database, tmp_path, monkeypatch):
    monkeypatch.setenv("SPECLEDGER_STORE", database.replace("ledger@", "ledger:hunter2@"))
    home = tmp_path / "home"
    runs = [cli(home, "audit", status=2), cli(home, "demo"), cli(home, "status")]

    assert "hunter2" not in str([(run.stdout, run.stderr) for run in runs])
    assert not any(b"hunter2" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_a_look_up_that_saves_another_hosts_events_does_not_make_us_fold_them_twice(
    scene, database, tmp_path, monkeypatch
):
    monkeypatch.setattr("ledger.write.kept_state._TRUST_SECONDS", 600)
    monkeypatch.setattr("ledger.write.kept_state._CLOSING_TAIL_BYTES_MAX", 0)
    scene.given(ready(hold("h")), decide(), promote("h", id="p"), record("p/h", "applied"))
    scene.ledger.close()
    with (
        Ledger.open(scene.home) as ours,
        Ledger.open(home_on(database, tmp_path / "other")) as other_host,
    ):
        with Ledger.open(scene.home) as looker:
            looker.intent("p/h")
            ours.expire()
            other_host.compensate("p/h", "a part", amount=40)
            looker.intent("p/h")

        rest = ours.compensate("p/h", "the rest")

    assert scene.rows(f"SELECT amount FROM effects WHERE effect = '{rest.effect}'") == [(60,)]
