"""A change elsewhere costs a speculation only its head start."""

import asyncio

import pytest

from airline import WHO
from ledger import Code, Refusal
from scenario import rows
from speculation import speculate
from speculation.placing import Placement

pytestmark = pytest.mark.anyio


def new_policy(airline):
    airline.publish(echo={"max_ttl_ms": 1_000})


def shut(tool):
    return lambda airline: airline.ledger.report_violation(
        getattr(airline, tool).digest, "egress", "it was seen to"
    )


def booked(airline):
    return rows(airline.home, "SELECT amount FROM holds WHERE state = 'promoted'")


@pytest.mark.parametrize("change", [new_policy, shut("echo")])
async def test_the_chosen_work_runs_normally_and_once(airline, change):
    async with speculate(airline.ledger, **WHO) as spec:
        branches = [spec.branch(flight, airline.option, flight) for flight in ("a", "bb")]
        await spec.ready()
        change(airline)
        receipt = await spec.promote(branches[1])
    assert (receipt.result.cents, receipt.tickets) == (200, [])
    assert (booked(airline), airline.sent()) == ([(200,)], ["bb"])
    assert sorted(state for state, _ in airline.downstream()) == ["applied", "released", "released"]


async def test_a_running_branch_goes_on_and_is_not_waited_for_once_chosen(airline):
    runs = []

    async def slow(branch):
        runs.append(await branch.call(airline.quote, "a"))
        if len(runs) == 1:
            new_policy(airline)
            await asyncio.Event().wait()
        return await airline.option(branch, "a")

    async with speculate(airline.ledger, **WHO) as spec:
        branch = spec.branch("slow", slow)
        while not branch.is_swept:
            await asyncio.sleep(0.01)
        assert branch.state == "running"
        assert (await spec.promote(branch)).result.cents == 100
    assert (len(runs), booked(airline)) == (2, [(100,)])


def release_then_publish(airline):
    [(hold,)] = rows(airline.home, "SELECT hold FROM holds")
    airline.ledger.release_hold(hold, "fraud")
    new_policy(airline)


def publish_then_move_on(airline):
    new_policy(airline)
    airline.fare += 1


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (shut("seat"), Code.TICKET_CLOSED),
        (lambda airline: airline.publish(mail={"class": "FORBIDDEN"}), Code.TICKET_CLOSED),
        (release_then_publish, Code.TICKET_CLOSED),
        (publish_then_move_on, Code.BASE_CHANGED),
        (lambda airline: airline.publish(mail={"needs_approval": True}), Code.APPROVAL_REQUIRED),
    ],
)
async def test_work_that_was_meant_to_stop_does_not_run(airline, change, code):
    async with speculate(airline.ledger, **WHO) as spec:
        await (branch := spec.branch("a", airline.option, "a"))
        change(airline)
        with pytest.raises(Refusal) as refused:
            await spec.promote(branch)
    assert (refused.value.code, booked(airline), airline.sent()) == (code, [], [])


async def test_a_second_run_takes_no_more_than_was_chosen(airline):
    prices = iter([100, 300])

    async def option(branch):
        await branch.hold(airline.seat, "a", amount=next(prices), unit="EUR")

    async with speculate(airline.ledger, **WHO) as spec:
        await (branch := spec.branch("a", option))
        new_policy(airline)
        with pytest.raises(Refusal, match="hold 300 EUR, where 100 were chosen"):
            await spec.promote(branch)
    assert airline.downstream() == [("released", 100)]


@pytest.mark.parametrize(("change", "taken"), [(new_policy, [(100,)]), (shut("seat"), [])])
async def test_a_direct_hold_is_placed_again_unless_its_tool_was_shut(
    airline, monkeypatch, change, taken
):
    place = Placement.place

    async def then_change(*given):
        monkeypatch.setattr(Placement, "place", place)
        entry = await place(*given)
        change(airline)
        return entry

    monkeypatch.setattr(Placement, "place", then_change)
    async with speculate(airline.ledger, **WHO, control=1) as spec:
        promoting = spec.promote(spec.branch("a", airline.option, "a"))
        [outcome] = await asyncio.gather(promoting, return_exceptions=True)
    assert (booked(airline), isinstance(outcome, Refusal)) == (taken, not taken)
