"""A provider that is slow to let go."""

import asyncio
from datetime import timedelta

import msgspec

from assurance.faults.stage import TTL, Stage, require
from assurance.faults.world import Mishap
from ledger.reads import lookups
from reconciliation.fetching import LIVE_SUFFIX
from reconciliation.reconcile import Reconciler
from reconciliation.recording import Report


def lost_release_ack(stage: Stage) -> str:
    """Lose one release's answer, and another's request.

    The ledger cannot tell the two apart, and only the lost request shows the harm of assuming that
    a release arrived.
    """
    stage.allow()
    winner, unanswered, unheard = seats = stage.seats(3)
    provider = stage.provider
    answers: list[Mishap] = ["lost_answer"]
    provider.mishaps[unanswered.name] = answers * (lost := stage.random.randint(1, 2))
    provider.mishaps[unheard.name] = ["lost_request"]

    async def agent() -> None:
        async with stage.speculate() as speculation:
            for seat in stage.random.sample(seats, len(seats)):
                speculation.branch(seat.name, stage.hold_in, seat)
            await speculation.ready()
            await speculation.promote(winner.name)

    asyncio.run(agent())
    seen = stage.require_only_booked(winner)
    sent = f"{provider.releases.total()} releases for 2 holds, {lost + 1} of them unanswered"
    require(provider.releases == {unanswered.name: lost + 1, unheard.name: 2}, f"it got {sent}")
    standings = [stage.ledger.look_up(lookups.hold, hold=id) for id in provider.placed]
    require(all(hold.downstream == "clear" for hold in standings), "a release was not recorded")
    return f"{sent}; {seen}"


def failed_ttl(stage: Stage) -> str:
    stage.allow()
    forgotten, winner = stage.seats(2)
    provider = stage.provider
    # The provider trusts its own timer, so it also says "released" without looking.
    provider.keeps_ttl, provider.mishaps[forgotten.name] = False, ["ignored"]
    hold = stage.prepare(forgotten).id
    stage.now += TTL + timedelta(seconds=stage.random.randint(0, 600))
    stage.choose(winner, stage.prepare(winner))
    stage.deliver()
    require(provider.held() == [forgotten.name], "the provider did not keep the expired hold")

    found = [(each["kind"], each["id"]) for each in _reconcile(stage, fix=False).breaks]
    missed = f"the provider holds 1 past its expiry, and reconciliation found {len(found)} breaks"
    require(found == [("still_held", hold)], missed)
    _reconcile(stage, fix=True)
    stage.deliver()
    seen = stage.require_only_booked(winner)
    left = _reconcile(stage, fix=False).breaks
    require(not left, f"{len(left)} breaks are open after the fix")
    return f"reconciliation found {len(found)} still_held, and {len(left)} after the fix; {seen}"


def _reconcile(stage: Stage, *, fix: bool) -> Report:
    statement = stage.folder / f"provider{LIVE_SUFFIX}"
    statement.write_bytes(msgspec.json.Encoder().encode_lines(stage.provider.entries()))
    reconciler = Reconciler(stage.home, None, str(statement))
    return reconciler.run(reconciler.terms(grace=timedelta(minutes=5), complete=True), fix=fix)
