"""Expiry, a clock that is behind, imports, and reading as of a time."""

from datetime import UTC, datetime

import pytest

from ledger import BadInput, Ledger
from scenario import (
    Clock,
    advance,
    audit_of,
    command,
    confirm,
    decide,
    hold,
    plan,
    policy,
    promote,
    release,
    rows,
    stored_bytes,
    ticket,
    wait,
)

pytestmark = pytest.mark.usefixtures("either_store")

NOON = "2020-01-01T12:00:00Z"


def at(clock_time):
    return datetime.fromisoformat(f"2020-01-01T{clock_time}Z")


def test_a_ticket_is_expired_from_the_very_instant(scene):
    scene.given(hold("h"), wait(hours=1, microseconds=-1), advance("h", "RUNNING"))
    scene.given(wait(microseconds=1))
    assert scene.rows("SELECT state FROM holds") == [("outstanding",)]

    assert scene.code(advance("h", "PREPARED")) == "expired"
    assert scene.rows("SELECT state, downstream, receipt FROM holds") == [
        ("expired", "asked", "h/expired")
    ]
    assert scene.given(confirm("h"))["state"] == "expired"


def test_a_discarded_tickets_hold_still_expires(scene):
    scene.given(hold("h"), release("h"), ticket("t", branch="b"), wait(hours=2))

    assert scene.given(command("expire"))["expired"] == 2
    assert scene.given(command("expire"))["expired"] == 0
    assert scene.rows("SELECT state FROM tickets") == [("DISCARDED",), ("EXPIRED",)]
    assert scene.rows("SELECT state FROM holds") == [("expired",)]


@pytest.mark.parametrize("timed", [ticket("t"), hold("h"), promote()], ids=lambda c: c["op"])
def test_clock_behind(scene, timed):
    scene.given(decide(), wait(seconds=-5, microseconds=-1))
    before = stored_bytes(scene.home)

    assert scene.code(timed) == "clock_behind"
    assert stored_bytes(scene.home) == before
    scene.given(plan(), wait(microseconds=1), timed)
    assert scene.rows("SELECT count(DISTINCT at) FROM events") == [(1,)]


def test_a_naive_clock_is_an_error(home):
    clock = Clock(datetime.now(UTC).replace(tzinfo=None))
    with Ledger.open(home, clock) as ledger, pytest.raises(BadInput, match="aware"):
        ledger.apply(plan())


@pytest.mark.parametrize(
    ("code", "when"),
    [
        (None, NOON),
        (None, "2020-01-01T13:00:00+01:00"),
        ("bad_time", "2020-01-01T11:59:59.999999Z"),
        ("bad_time", "2999-01-01T00:00:00Z"),
        ("invalid", "2020-01-01T12:00:00"),
        ("invalid", "2020-01-02"),
        ("invalid", "0001-01-01T00:00:00+05:00"),
        ("invalid", 1577880000),
        ("invalid", None),
    ],
)
def test_an_imported_time(home, code, when):
    with Ledger.open(home) as ledger:
        lines = [plan(at=NOON), plan("x", at=when), plan("x", at=NOON)]
        _, result, retry = ledger.import_many(lines)
    assert result.get("code") == code
    assert retry.get("replayed") is (True if code is None else None)


def test_a_live_command_closes_import_even_if_refused(home):
    with Ledger.open(home) as ledger:
        ledger.import_many([plan("old", at=NOON)])
        assert ledger.apply(plan(revision=0))["code"] == "invalid"
        assert ledger.import_many([plan(at=NOON)])[0]["ok"]
        assert ledger.apply(plan(principal="other"))["code"] == "wrong_principal"

        new, old = ledger.import_many([plan(at=NOON), plan("old", at="2021-01-01T00:00:00Z")])
    assert (new["code"], old["replayed"]) == ("import_closed", True)
    assert rows(home, "SELECT imported FROM events WHERE is_main") == [(True,), (True,), (False,)]


@pytest.mark.parametrize(
    ("moment", "states"),
    [
        ("11:59:59", []),
        ("12:00:00", ["outstanding", "outstanding"]),
        ("12:09:59.999999", ["outstanding", "outstanding"]),
        ("12:10:00", ["outstanding", "expired"]),
        ("13:00:00", ["expired", "expired"]),
        ("18:00:00", ["expired", "expired", "outstanding"]),
    ],
)
def test_as_of_has_the_expiries_that_had_taken_effect(home, moment, states):
    early = [policy(), plan(), hold("slow"), hold("quick", branch="b", ttl_ms=600_000)]
    with Ledger.open(home) as ledger:
        ledger.import_many([{**line, "at": NOON} for line in early])
        ledger.import_many([hold("late", branch="c", at=at("18:00:00").isoformat())])

    assert [state for (state,) in rows(home, "SELECT state FROM holds", at(moment))] == states
    report = audit_of(home, at(moment))
    assert (report.ok, report.holds.outstanding) == (True, states.count("outstanding"))


def test_a_hold_is_overdue_after_a_minute_until_its_expiry_is_recorded(home):
    with Ledger.open(home) as ledger:
        ledger.import_many([{**line, "at": NOON} for line in (policy(), plan(), hold("h"))])

        assert [(f.kind, f.ids) for f in audit_of(home).findings] == [("overdue", ["h"])]
        assert audit_of(home, at("13:00:59")).ok
        assert not audit_of(home, at("13:01:00")).ok
        ledger.expire()
    assert audit_of(home).ok
