"""PostgreSQL behind a pooler, with a standby, and frozen."""

import os
import signal
import socket
import subprocess
from contextlib import closing

import psycopg
import pytest

from broker import free_port
from ledger import BadInput, Ledger, Unavailable
from ledger.stores.postgres.link import PostgresLink
from machine import primary_and_standby, program
from scenario import Scenario, audit_of, cli, hold, home_on, plan, rows
from world import until

POOLER = """
[databases]
* = host=127.0.0.1 port={server} user=ledger
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = {mode}
ignore_startup_parameters = options
"""


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("SPECLEDGER_LOCK_TIMEOUT_MS", "1500")
    monkeypatch.setattr("ledger.stores.postgres.link._WORK_MS_MIN", 0)


@pytest.fixture(params=["session", "transaction"])
def pooled(request, postgres, monkeypatch):
    """The URL of a new database, through PgBouncer."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    direct, port = postgres.new_database(), free_port()
    settings = postgres.folder / f"pooler-{port}.ini"
    settings.write_text(POOLER.format(server=postgres.port, port=port, mode=request.param))
    user = "postgres" if os.geteuid() == 0 else None

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program("pgbouncer"), "-q", settings], user=user, cwd="/") as pooler:
        try:
            until(is_up)
            yield direct.replace(str(postgres.port), str(port), 1)
        finally:
            pooler.kill()


def run(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_tenants_behind_a_pooler_stay_apart(pooled, tmp_path):
    run(pooled, """CREATE SCHEMA one; CREATE SCHEMA "Two 100%" """)
    paths = {"one": "-csearch_path%3Done,public", "two": "--search_path%3D%22Two%5C%20100%25%22"}
    homes = {name: home_on(f"{pooled}?options={paths[name]}", tmp_path / name) for name in paths}
    homes["plain"] = home_on(pooled, tmp_path / "plain")
    ledgers = {name: Ledger.open(homes[name]) for name in ("plain", "one", "two")}

    for turn in range(20):
        for name, ledger in ledgers.items():
            assert ledger.apply(plan(f"plan-{turn}", run=f"{name}-{turn}"))["ok"]

    for name, ledger in ledgers.items():
        ledger.close()
        planned = rows(homes[name], "SELECT run FROM log.plan_set ORDER BY position")
        assert planned == [(f"{name}-{turn}",) for turn in range(20)]
    schemas = run(pooled, "SELECT schemaname FROM pg_tables WHERE tablename = 'stored_events'")
    assert sorted(schemas) == [("Two 100%",), ("one",), ("public",)]


def test_a_missing_schema_is_not_replaced_by_the_next(postgres, tmp_path):
    url = postgres.new_database()
    cli(home_on(url, tmp_path / "other"), "init")
    home = home_on(f"{url}?options=-csearch_path%3Dmistyped,public", tmp_path / "home")

    assert "has no such schema" in cli(home, "status", status=2).stderr


def test_a_ledger_that_a_pooler_put_in_public_is_not_left_behind(postgres, tmp_path):
    url = postgres.new_database()
    Scenario(home := home_on(url, tmp_path / "home")).ledger.close()
    run(url, "CREATE SCHEMA tenant")
    link = PostgresLink(url, 1000)
    with closing(link), link.connected() as connection:
        assert connection.default_ledger == "public"
    (home / "specledger.toml").write_text(
        f'store = "{url}?options=-csearch_path%3Dtenant,public"\n'
    )

    with pytest.raises(BadInput, match="the schema public has one"):
        Ledger.open(home)


@pytest.mark.server
@pytest.mark.usefixtures("impatient")
def test_a_frozen_server_a_lost_standby_and_a_switchover_each_get_an_answer(tmp_path):
    with primary_and_standby() as (primary, standby, url):
        scene = Scenario(home_on(url, tmp_path / "home"))
        with closing(scene.ledger):
            primary.signal_all(signal.SIGSTOP)
            assert "no answer in 3 s" in scene.ledger.apply(hold("one"))["message"]
            primary.signal_all(signal.SIGCONT)
            until(lambda: scene.code(hold("one")) is None)

            standby.signal_all(signal.SIGSTOP)
            # Neither the first try nor a retry may pass for a commit that the standby has.
            assert [scene.code(hold("two", branch="b")) for _ in range(2)] == ["unavailable"] * 2
            with pytest.raises(Unavailable):
                scene.ledger.check_writable()
            standby.signal_all(signal.SIGCONT)
            assert until(lambda: scene.ledger.apply(hold("two", branch="b")).get("replayed"))

            primary.kill()
            standby.run("SELECT pg_promote()")
            until(lambda: scene.code(hold("three", branch="c")) is None)
        assert audit_of(scene.home).holds.issued == 3


@pytest.mark.usefixtures("impatient")
def test_a_host_that_froze_in_mid_send_loses_the_lock(database, tmp_path, monkeypatch):
    monkeypatch.setenv("SPECLEDGER_LOCK_TIMEOUT_MS", "300")
    monkeypatch.setattr("ledger.stores.postgres.link._WORK_MS_MIN", 10_000)
    monkeypatch.setattr("ledger.stores.postgres.link._FROZEN_MS_MIN", 0)
    scene = Scenario(home_on(database, tmp_path / "home"))
    with closing(scene.ledger), closing(PostgresLink(database, 3_600_000)) as frozen:
        with frozen.connected() as connection:
            connection.execute(f"BEGIN; SELECT pg_advisory_xact_lock({frozen.lock_key('writer')})")
            # A whole message that parses a statement, and then the start of another.
            os.write(connection.fileno(), b"P\0\0\0\x10\0SELECT 1\0\0\0" + b"B\0\0\1\0")

        assert scene.code(hold("h")) == "unavailable"
        until(lambda: scene.code(hold("h")) is None)
