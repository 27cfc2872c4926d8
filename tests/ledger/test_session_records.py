"""What a tool session asks of the ledger: why a ticket ended, and a link to its trace."""

import pytest

from ledger.reads import lookups
from ledger.rules import waves
from scenario import PLAN, command, discard, hold, plan, policy, ticket, tool, violation

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.mark.parametrize(
    "ending",
    [
        policy(tool("other")),
        violation("edit"),
        command("release_hold", receipt="h", reason="by hand"),
        plan(revision=2),
        discard("h"),
    ],
    ids=lambda ending: ending["op"],
)
def test_a_ticket_says_which_op_discarded_it(scene, ending):
    scene.given(policy(), plan(), hold("h"))
    assert scene.ledger.look_up(lookups.ticket, ticket="h").discarded_by is None
    scene.given(ending)
    standing = scene.ledger.look_up(lookups.ticket, ticket="h")
    assert (standing.state, standing.discarded_by) == ("DISCARDED", ending["op"])
    assert standing.is_dropped == (ending["op"] == "discard")


def test_so_does_one_that_a_paused_wave_has_yet_to_reach(scene, monkeypatch):
    scene.given(policy(), plan(), ticket("t"), ticket("u", step="next"))
    seen, sweep = [], waves._steps

    def looking_first(state, *terms):
        if state.is_paused:
            standing = lookups.ticket(lookups.Reading(state, None, 0, True), "u")
            seen.append((state.tickets["u"].state, standing.state, standing.discarded_by))
        return sweep(state, *terms)

    monkeypatch.setattr(waves, "PART_ROWS_MAX", 1)
    monkeypatch.setattr(waves, "_steps", looking_first)
    scene.given(policy(tool("other")))
    assert seen == [("ISSUED", "DISCARDED", "publish_policy")]


def test_a_trace_needs_only_a_well_formed_id(scene):
    scene.ledger.record_trace(**PLAN, trace_id=TRACE)
    for bad in (TRACE.upper(), TRACE[1:], f"{TRACE}\n"):
        assert (
            scene.ledger.apply(command("record_trace", **PLAN, trace_id=bad))["code"] == "invalid"
        )
