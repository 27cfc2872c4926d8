"""Delivering a speculation's own effects and releases. A worker may be delivering them too."""

import asyncio
import logging
import time
from collections.abc import Iterable

from ledger import Ledger
from ledger.delivery.courier import PENDING, Courier
from ledger.delivery.link import Link
from ledger.errors import Code, Refusal, SpecledgerError, Unavailable
from ledger.reads import lookups
from ledger.state.outbox import Task
from speculation.errors import NotApplied
from speculation.placing import Placement
from speculation.running import in_thread
from speculation.tickets import Step

_TRIES = 3
_PAUSE_SECONDS = 0.05
_POLL_SECONDS_MAX = 2
_STILL_PENDING = "the downstream has not finished it, and a worker will record how it ends"
_NO_WORKER = "it was left to a worker, and none took it: run one, with its tool bound"


async def apply_effect(ledger: Ledger, link: Link | None, effect: str, seconds: float) -> None:
    """Deliver the effect, or with no link, wait for a worker. Raise NotApplied on failure."""
    courier = None if link is None else Courier(ledger, link)
    deadline = time.monotonic() + seconds
    errors: list[SpecledgerError] = []
    pause = _PAUSE_SECONDS
    while True:
        try:
            outcome: object = None
            if courier is not None:
                outcome = await in_thread(courier.deliver, Task("effect", effect, (), 0))
            if outcome is True:
                return
            pause = min(2 * pause, _POLL_SECONDS_MAX) if outcome is PENDING else _PAUSE_SECONDS
        except SpecledgerError as error:
            errors.append(error)
        state = await _state_of(ledger, effect)
        if state == "applied":
            return
        if state in ("failed", "withheld") or len(errors) == _TRIES or time.monotonic() > deadline:
            is_neglected = link is None and state == "pending"
            usual = _NO_WORKER if is_neglected else "see `specledger show`"
            usual = _STILL_PENDING if pause > _PAUSE_SECONDS else usual
            reason = str(errors[0]) if errors else usual
            raise NotApplied(effect, state, reason) from next(iter(errors), None)
        await asyncio.sleep(pause)


async def release_holds(ledger: Ledger | None, steps: Iterable[Step]) -> None:
    """Release the steps' holds. With no ledger, only the downstream is told."""
    holds = ((step.work.hold, step) for step in steps)
    await asyncio.gather(*(_release(ledger, hold, step) for hold, step in holds if hold))


async def _release(ledger: Ledger | None, placement: Placement, step: Step) -> None:
    hold, link = step.ticket, placement.link
    for attempt in range(_TRIES):
        try:
            if ledger is None:
                await in_thread(placement.release, hold)
            else:
                await in_thread(Courier(ledger, link).deliver, Task("release", hold, (), 0))
            return
        except SpecledgerError as error:
            fault = error
            if isinstance(error, Refusal) and error.code is Code.NOT_FOUND and not step.has_run:
                return  # The hold was refused its ticket, and so was never placed.
            if isinstance(error, Refusal) and error.code is Code.FORBIDDEN:
                return  # The downstream has let go, and the server's worker will record that.
            await asyncio.sleep(_PAUSE_SECONDS * attempt)
    logging.getLogger("specledger").warning(
        "hold %s is not released (%s): a worker or its expiry will do that", hold, fault
    )


async def _state_of(ledger: Ledger, effect: str) -> str:
    try:
        return (await in_thread(lambda: ledger.look_up(lookups.effect, effect=effect))).state
    except Unavailable:
        return "unknown"
