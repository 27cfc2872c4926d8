"""Each check can fail: a forger edits a sound log and repairs its hash chain."""

import copy

import pytest

from ledger import BrokenLog, Ledger
from ledger.log.chain import event_hash
from ledger.model import events as e
from projections.audit import check_names
from scenario import (
    TOOLS,
    audit_of,
    confirm,
    decide,
    end_call,
    forge,
    hold,
    plan,
    policy,
    promote,
    propose,
    ready,
    record,
    reverse,
    rows,
    start_call,
    store_bytes,
    stored_bytes,
    stored_events,
    taken,
    ticket,
    versions,
)

BOUND = {"base_versions": {"file": "v1"}}
DIRECT = {"ticket": "direct"}
TAKEN, UNDO = "take-direct/direct", "take-direct/direct/undo/1"


class Log(list):
    def find(self, kind, **fields):
        return next(
            event
            for event in self
            if type(event) is kind and all(getattr(event, k) == v for k, v in fields.items())
        )

    def change(self, kind, where=None, /, **fields):
        event = self.find(kind, **where or {})
        for name, value in fields.items():
            setattr(event, name, value)

    def drop(self, kind, **where):
        self.remove(self.find(kind, **where))

    def add(self, kind, before=None, /, **fields):
        """A changed copy of the first such event, at the end or before the first of `before`."""
        event = copy.copy(self.find(kind))
        for name, value in fields.items():
            setattr(event, name, value)
        self.insert(self.index(self.find(before)) if before else len(self), event)


def two_errors_that_cancel(log):
    log.change(e.HoldPromoted, amount=90, outstanding_amount=210)
    log.change(e.HoldReleased, amount=210)


def version_flips_and_returns(log):
    log.add(e.VersionsReported, e.PromotionReceipt, versions=[e.Version("file", "v2")])
    log.add(e.VersionsReported, e.PromotionReceipt)


def at_expiry(log):
    log.change(e.TicketPromoted, at=log.find(e.HoldTicket).expires_at)


def unapproved(log):
    log.change(e.BranchDecided, {"command": "d"}, approval=None)
    log.change(e.PromotionReceipt, approval=None)


def provider_keeps_holds(log):
    tools = log.find(e.SpeculationPolicy).tools
    next(tool for tool in tools if tool.hold).hold.provider_ttl_ms = 1


def restored(log):
    log.append(e.LedgerRestored("a backup", command="r"))


# fmt: off
FORGERIES = [
    ("unbalanced", "EUR", lambda log: log.drop(e.HoldPromoted)),
    ("unbalanced", "EUR", lambda log: log.change(e.HoldReleased, amount=199)),
    ("hold_unbalanced", "lost", lambda log: log.add(e.HoldReleased)),
    ("hold_unbalanced", "ghost", lambda log: log.change(e.HoldReleased, hold="ghost")),
    ("hold_unbalanced", "won", two_errors_that_cancel),
    ("wrong_total", "won", lambda log: log.change(e.HoldTicket, outstanding_amount=1)),
    ("wrong_total", "won", lambda log: log.change(e.HoldPromoted, outstanding_count=0)),
    ("over_limit", "won", lambda log: log.change(e.HoldTicket, amount=501)),
    ("over_limit", "won", lambda log: log.change(e.HoldTicket, outstanding_amount=1001)),
    ("over_limit", "won", lambda log: log.change(e.HoldTicket, unit="USD")),
    ("skipped_state", "won", lambda log: log.drop(e.TicketAdvanced, state="VALIDATED")),
    ("skipped_state", "won", lambda log: log.drop(e.TicketAdvanced, state="PROMOTABLE")),
    ("skipped_state", "won", lambda log: log.add(e.TicketAdvanced)),
    ("skipped_state", "ghost", lambda log: log.add(e.TicketDiscarded, ticket="ghost")),
    ("ended_twice", "won", lambda log: log.add(e.TicketDiscarded, ticket="won")),
    ("promoted_twice", "again", lambda log: log.add(e.PromotionReceipt, command="again")),
    ("not_final_decision", "p", lambda log: log.change(e.PromotionReceipt, decision="first")),
    ("not_final_decision", "p", lambda log: log.change(e.PromotionReceipt, branch="b")),
    ("not_final_decision", "p", lambda log: log.change(e.PromotionReceipt, approval="forged")),
    ("not_final_decision", "late", lambda log: log.add(e.BranchDecided, command="late")),
    ("not_selected", "won", lambda log: log.change(e.HoldTicket, branch="b")),
    ("not_selected", "won", lambda log: log.change(e.PromotionReceipt, tickets=[])),
    ("not_selected", "won", lambda log: log.drop(e.TicketPromoted)),
    ("stale_revision", "p", lambda log: log.add(e.PlanSet, e.PromotionReceipt, revision=2)),
    ("stale_revision", "p", lambda log: log.change(e.PlanSet, principal="other")),
    ("old_generation", "newer",
     lambda log: log.add(e.SpeculationTicket, e.PromotionReceipt, ticket="newer", generation=2)),
    ("old_generation", "won", lambda log: log.change(e.TicketPromoted, generation=2)),
    ("old_generation", "won",
     lambda log: log.add(e.SpeculationPolicy, e.PromotionReceipt, generation=2)),
    ("promoted_after_expiry", "won", at_expiry),
    ("base_changed", "won", version_flips_and_returns),
    ("base_changed", "won", lambda log: log.change(e.PromotionReceipt, base_versions=[])),
    ("base_changed", "won",
     lambda log: log.change(e.VersionsReported, versions=[e.Version("file", "v2")])),
    ("missing_approval", "paid", unapproved),
    ("unpromoted_effect", "lost", lambda log: log.add(e.EffectQueued, effect="p/x", ticket="lost")),
    ("unpromoted_effect", "p/lost",
     lambda log: log.append(e.EffectApplied("p/lost", None, None, None))),
    ("wrong_effect", "p/won", lambda log: log.change(e.EffectQueued, amount=5000)),
    ("wrong_effect", "p/won", lambda log: log.change(e.EffectQueued, tool="wipe")),
    ("wrong_effect", "p/won", lambda log: log.add(e.EffectQueued)),
    ("wrong_effect", "p/extra", lambda log: log.add(e.EffectQueued, effect="p/extra")),
    ("wrong_effect", "p/won", lambda log: log.append(e.EffectApplied("p/won", None, None, 101))),
    ("unfounded_ending", "lost", lambda log: log.drop(e.ReleaseReceipt)),
    ("unfounded_ending", "lost", lambda log: log.append(e.TicketExpired("lost", 5))),
    ("time_went_back", "p", lambda log: log.change(e.PromotionReceipt, at=2**55)),
    ("time_went_back", "d", lambda log: log.change(e.BranchDecided, {"command": "d"}, at=5)),
    ("hold_without_ticket", "lost", lambda log: log.change(e.HoldPromoted, hold="lost")),
    ("hold_without_ticket", "won", lambda log: log.drop(e.HoldPromoted)),
    ("missing_approval", "direct", lambda log: log.change(e.HoldTicket, DIRECT, approval=None)),
    ("not_selected", "direct", lambda log: log.change(e.HoldTicket, DIRECT, direct=False)),
    ("wrong_effect", TAKEN, lambda log: log.change(e.HoldTicket, DIRECT, commits_with="other")),
    ("unfounded_ending", "won", provider_keeps_holds),
    ("wrong_reversal", UNDO, lambda log: log.change(e.EffectReversed, amount=1)),
    ("wrong_reversal", UNDO, lambda log: log.add(e.EffectReversed)),
    ("wrong_reversal", UNDO, lambda log: log.drop(e.EffectApplied, effect=UNDO)),
    ("unapproved_undo", UNDO, lambda log: log.change(e.UndosProposed, actor="second")),
    ("unapproved_undo", UNDO, lambda log: log.change(e.UndoQueued, amount=599)),
    ("unapproved_undo", UNDO, lambda log: log.drop(e.UndosApproved)),
    ("undone_too_much", UNDO, lambda log: log.change(e.UndoQueued, amount=601)),
    ("unmatched_call", "call", lambda log: log.add(e.CallEnded)),
    ("unmatched_call", "call", lambda log: log.drop(e.CallStarted)),
    ("unreconciled_restore", "r", restored),
]
# fmt: on


@pytest.fixture
def sound(scene):
    scene.given(
        versions(file="v1"),
        ready(hold("won", **BOUND)),
        ready(ticket("paid", step="pay", tool_digest="#pay")),
        hold("lost", branch="b", amount=200),
        decide("first", branch="b"),
        decide(approval="ticket 7"),
        promote("won", "paid", id="p", **BOUND),
        confirm("lost"),
        policy(*({**each, "second_person_above": {"EUR": 50}} for each in TOOLS)),
        taken("direct", amount=600, resource="other", approval="ticket 8"),
        record(TAKEN, "applied"),
        propose({"effect": TAKEN}, id="plan-to-undo"),
    )
    with Ledger.open(scene.home, scene.clock, actor="second") as other:
        other.approve_undos("plan-to-undo")
    scene.given(record(UNDO, "applied"), reverse(UNDO), start_call("call"), end_call("call"))
    scene.ledger.close()
    return scene.home


@pytest.mark.parametrize(("kind", "id", "edit"), FORGERIES, ids=[case[0] for case in FORGERIES])
def test_a_forgery_is_found(sound, kind, id, edit):
    log = Log(stored_events(sound))
    edit(log)
    forge(sound, log)

    report = audit_of(sound)

    assert not report.ok
    finding = next(f for f in report.findings if f.kind == kind and id in f.ids)
    assert finding.message
    assert finding.positions and all(1 <= position <= len(log) for position in finding.positions)


def test_forging_without_an_edit_passes(sound):
    forge(sound, stored_events(sound))
    assert audit_of(sound).findings == []


def test_every_check_has_a_forgery():
    assert {kind for kind, _, _ in FORGERIES} == {"unbalanced", *check_names()}


def flip(events):
    events[19] = events[19][:-1] + bytes([events[19][-1] ^ 1])


def swap(events):
    events[19], events[20] = events[20], events[19]


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(
    ("position", "damage"),
    [
        (20, flip),
        (20, swap),
        (20, lambda events: events.pop(19)),
        (20, lambda events: events.insert(19, b"hello")),
        (1, lambda events: events.pop(0)),
    ],
)
def test_a_broken_chain_is_found_even_behind_the_cache(sound, position, damage, cached):
    if cached:
        assert audit_of(sound).ok
    events = stored_bytes(sound)
    damage(events)
    store_bytes(sound, events)

    report = audit_of(sound)

    assert [(f.kind, f.positions) for f in report.findings] == [("broken_log", [position])]
    assert report.position < position


def test_nothing_is_rebuilt_from_a_broken_chain(sound):
    events = stored_bytes(sound)
    flip(events)
    store_bytes(sound, events)
    (sound / "state.sqlite").unlink()

    with pytest.raises(BrokenLog, match="between events 20 and 21"):
        rows(sound, "SELECT 1")
    with Ledger.open(sound) as ledger:
        assert ledger.apply(plan())["code"] == "unavailable"


def test_a_store_cut_short_behind_the_cache_is_mentioned(sound, caplog):
    position = audit_of(sound).position
    first = Log(stored_events(sound)).find(e.BranchDecided, command="d").position
    store_bytes(sound, stored_bytes(sound)[:first])

    assert audit_of(sound).position == first
    assert f"no longer has the event {position}" in caplog.text


def test_a_store_that_ends_inside_a_command_is_broken(sound):
    store_bytes(sound, stored_bytes(sound)[:-1])
    assert "inside a command" in audit_of(sound).findings[0].message


@pytest.mark.parametrize("position", [12, 20, -1])
@pytest.mark.parametrize(
    "garble",
    [lambda d: d + b"\x00", lambda d: d[:-1], lambda d: d[:2] + b"unknown!" + d[10:]],
    ids=["stray byte", "cut short", "unknown schema"],
)
def test_an_unreadable_event_in_a_sound_chain_is_named(sound, position, garble):
    events = stored_bytes(sound)
    position %= len(events) + 1
    events[position - 1] = garble(events[position - 1])
    for n in range(position, len(events)):
        events[n] = events[n][:10] + event_hash(events[n - 1]) + events[n][42:]
    store_bytes(sound, events)

    assert [(f.kind, f.positions) for f in audit_of(sound).findings] == [("broken_log", [position])]
