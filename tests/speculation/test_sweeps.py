"""A change elsewhere costs a speculation only its head start."""

import asyncio

import pytest

from airline import WHO
from ledger import Code, Refusal
from scenario import rows
from speculation import NotApplied, speculate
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


def back_to_shadow(airline):
    airline.publish(**{tool: {"traffic": 0} for tool in ("quote", "seat", "mail")})


@pytest.mark.parametrize("change", [new_policy, back_to_shadow, shut("echo")])
async def test_the_chosen_work_runs_again_and_once(airline, change):
    async with speculate(airline.ledger, **WHO) as spec:
        branches = [spec.branch(flight, airline.option, flight) for flight in ("a", "bb")]
        await spec.ready()
        change(airline)
        receipt = await spec.promote(branches[1])
    assert receipt.result.cents == 200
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


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("differs", ["amount", "mail", "skipped"])
async def test_a_second_run_that_differs_applies_nothing(airline, differs, waits):
    runs = []

    async def option(branch):
        runs.append(changed := differs if runs else None)
        await branch.hold(airline.seat, "out", amount=100, unit="EUR")
        await branch.hold(
            airline.seat, "back", amount=300 if changed == "amount" else 1, unit="EUR"
        )
        if changed == "skipped":
            return
        await branch.call(airline.mail, to="another" if changed == "mail" else "user")
        if waits:
            await branch.call(print)

    async with speculate(airline.ledger, **WHO) as spec:
        await (branch := spec.branch("a", option))
        new_policy(airline)
        with pytest.raises(Refusal, match="run again it would"):
            await spec.promote(branch, approval="seen by a person")
    assert ({state for state, _ in airline.downstream()}, airline.sent()) == ({"released"}, [])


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


async def test_a_third_run_is_held_to_the_first(airline):
    addresses = iter(["chosen", "other", "other"])
    async with speculate(airline.ledger, **WHO) as spec:

        async def option(branch):
            await branch.call(airline.quote, "a")
            await branch.call(airline.mail, to=next(addresses))

        await (branch := spec.branch("a", option))
        for change in (new_policy, shut("echo")):
            change(airline)
            with pytest.raises(Refusal, match="run again it would"):
                await spec.promote(branch)
    assert airline.sent() == []


async def test_a_normal_second_run_that_stops_short_says_so(airline):
    legs = iter([("out", "back"), ("out",)])

    async def option(branch):
        for leg in next(legs):
            await branch.hold(airline.seat, leg, amount=100, unit="EUR")

    async with speculate(airline.ledger, **WHO) as spec:
        await (branch := spec.branch("a", option))
        back_to_shadow(airline)
        with pytest.raises(NotApplied, match="leave out seat"):
            await spec.promote(branch)
