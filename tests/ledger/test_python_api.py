import asyncio
import inspect
import os
import pwd
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
from eventsourcing.sqlite import SQLiteAggregateRecorder, SQLiteDatastore

from ledger import BadInput, Code, Ledger, Refusal
from ledger.model.commands import OPS
from ledger.stores.sqlite.writer import SqliteStore
from scenario import (
    HOUR_MS,
    PLAN,
    Scenario,
    decide,
    hold,
    plan,
    promote,
    ready,
    rows,
    stored_bytes,
    ticket,
    wait,
)

RECONCILIATIONS_OWN = {
    *("record_reconciliation", "void_reconciliation", "record_statement", "erase_statements"),
    *("report_break", "close_break", "record_job"),
}


@pytest.mark.parametrize("op", sorted(OPS.keys() - RECONCILIATIONS_OWN))
def test_each_op_has_a_method_with_its_fields(op):
    parameters = set(inspect.signature(getattr(Ledger, op)).parameters) - {"self"}
    assert parameters == set(OPS[op].__struct_fields__)


def test_typed_methods_make_ids_and_return_typed_results(scene):
    ledger = scene.ledger
    terms = {name: value for name, value in hold("h").items() if name not in ("op", "id")}
    seat = ledger.issue_hold(**terms)
    assert seat.expires_at == scene.clock.now + wait(milliseconds=HOUR_MS)
    scene.given(ready(hold(seat.id))[1:])

    decision = ledger.decide(**PLAN, branch="a")
    promotion = ledger.promote(**PLAN, decision=decision.id, tickets={seat.id: seat.generation})
    [effect] = promotion.effects

    assert ledger.claim_effect(effect, 1000).attempt == 1
    assert not ledger.record_effect(effect, "applied", id="done").replayed
    assert ledger.record_effect(effect, "applied", id="done").replayed
    assert ledger.compensate(effect, "a refund").effect == f"{effect}/undo/1"
    with pytest.raises(Refusal) as raised:
        ledger.release_hold(seat.id, "too late", id="late")
    assert (raised.value.code, raised.value.id) == (Code.ALREADY_PROMOTED, "late")


def test_the_actor_is_the_given_one_or_the_os_user(home, monkeypatch):
    monkeypatch.setenv("USER", "impostor")
    monkeypatch.setenv("LOGNAME", "impostor")
    for actor in ("selector-1", None):
        with Ledger.open(home, actor=actor) as ledger:
            ledger.expire()
    actors = rows(home, "SELECT actor FROM events WHERE is_main")
    assert actors == [("selector-1",), (pwd.getpwuid(os.getuid()).pw_name,)]


@pytest.mark.parametrize("fault", ["raises", "is truthy", "calls back"])
def test_a_failed_authorizer_leaves_the_id_free(home, fault):
    asked = []

    def authorizer(promotion):
        asked.append(promotion)
        if len(asked) > 1:
            return True
        if fault == "raises":
            raise ConnectionError
        return "yes" if fault == "is truthy" else scene.ledger.expire()

    scene = Scenario(home, authorizer=authorizer)
    with scene.ledger:
        scene.given(ready(ticket("t")), decide())
        assert scene.code(promote("t", id="p")) == "unavailable"
        assert scene.given(promote("t", id="p")) == {"id": "p", "ok": True, "effects": []}
    assert (asked[0].principal, asked[0].tools) == ("user", {"t": "edit"})


def test_a_ticket_that_expires_while_the_authorizer_decides_is_not_promoted(home):
    scene = Scenario(home, authorizer=lambda promotion: scene.given(wait(hours=1)) or True)
    with scene.ledger:
        scene.given(ready(ticket("t")), decide())
        assert [scene.code(promote("t", id="p")) for _ in "12"] == ["unavailable", "expired"]


def test_threads_share_one_ledger_and_one_bound(scene):
    holds = [hold(f"h{n}", branch=str(n), amount=10) for n in range(300)]
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(scene.ledger.apply, holds))

    assert [result["id"] for result in results] == [command["id"] for command in holds]
    assert sum(result["ok"] for result in results) == 100


def test_async_callers_share_commits_and_survive_a_cancelled_one(scene, monkeypatch):
    commits = []
    append = SqliteStore.append
    monkeypatch.setattr(SqliteStore, "append", lambda *args: (commits.append(1), append(*args)))

    async def callers(prefix):
        plans = [plan(f"{prefix}{n}", run=str(n)) for n in range(50)]
        tasks = [asyncio.create_task(scene.ledger.apply_async(c)) for c in [*plans, {}]]
        await asyncio.sleep(0)
        tasks[0].cancel()
        return [result["id"] for result in await asyncio.gather(*tasks[1:])]

    for prefix in "ab":
        assert asyncio.run(callers(prefix)) == [*(f"{prefix}{n}" for n in range(1, 50)), None]
    assert len(commits) == 2


def test_a_closed_ledger_says_so(scene):
    scene.ledger.close()
    with pytest.raises(BadInput, match="closed"):
        scene.ledger.apply(plan())
    with pytest.raises(BadInput, match="closed"):
        asyncio.run(scene.ledger.apply_async(plan()))


def test_another_eventsourcing_apps_environment_is_ignored(home, monkeypatch):
    monkeypatch.setenv("PERSISTENCE_MODULE", "eventsourcing.popo")
    with Ledger.open(home) as ledger:
        ledger.expire()
    assert rows(home, "SELECT count(*) FROM events WHERE is_main") == [(1,)]


def test_eventsourcings_own_recorder_reads_the_store(scene):
    datastore = SQLiteDatastore(str(scene.home / "ledger.sqlite"), originator_id_type="text")
    with closing(datastore):
        events = SQLiteAggregateRecorder(datastore).select_events("ledger")

    expected = list(enumerate(stored_bytes(scene.home), 1))
    assert [(event.originator_version, event.state) for event in events] == expected


def test_a_loop_that_closes_during_its_commit_holds_up_no_other(home):
    is_deciding, may_decide = threading.Event(), threading.Event()

    def clock():
        is_deciding.set()
        may_decide.wait()
        return datetime.now(UTC)

    async def abandon():
        asyncio.ensure_future(ledger.apply_async(plan("first")))  # noqa: RUF006
        await asyncio.to_thread(is_deciding.wait)

    with Ledger.open(home, clock) as ledger:
        asyncio.run(abandon())
        may_decide.set()
        assert asyncio.run(ledger.apply_async(plan("first")))["replayed"]
