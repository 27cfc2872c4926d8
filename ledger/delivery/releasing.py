"""An operator's release: record the orders, deliver them at once, and report on each."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing

from ledger.api import Ledger
from ledger.delivery.dispatcher import Dispatcher
from ledger.errors import Refusal
from ledger.home import Home
from ledger.model.commands import ReleaseHold
from ledger.model.events import ReleaseOrdered
from ledger.model.ids import new_id
from ledger.model.results import Result
from ledger.reads import inspection, lookups
from ledger.rules.holds import release_hold
from ledger.settings import load_settings
from ledger.state import outbox
from ledger.state.view import State
from ledger.stores import server_of

_STEP_SECONDS = 0.05
_SERVER_SECONDS = 2


def release(
    home: Home,
    receipts: Sequence[str],
    reason: str,
    *,
    again: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Result]:
    """Release the holds, and return `release_hold`'s results as they stand after delivery.

    The result of a release that was not delivered has an `error`.
    """
    order = {"op": "release_hold", "reason": reason, "again": again}
    with Ledger.open(home) as ledger:
        results = ledger.apply_many(
            {**order, "id": new_id("release_hold"), "receipt": receipt} for receipt in receipts
        )
        for receipt, result in zip(receipts, results, strict=True):
            result["hold"] = receipt
        if asked := [result for result in results if result.get("downstream") == "asked"]:
            if server_of(home) is None:
                _deliver(ledger, home, asked, progress)
            else:
                _await_server(ledger, asked)
    return results


def preview_release(home: Home, receipts: Sequence[str], *, again: bool) -> list[Result]:
    """What `release` would record, and where it would deliver."""
    names_by_tool = load_settings(home).live_downstreams_by_tool()

    def preview(state: State, receipt: str) -> Result:
        try:
            main = next(release_hold(state, ReleaseHold("", receipt, "", again), state.now()))
        except Refusal as refusal:
            return {"ok": False, "code": refusal.code, "message": refusal.message, "hold": receipt}
        assert isinstance(main, ReleaseOrdered)
        ticket = state.tickets[receipt]
        assert ticket.hold is not None
        return {
            "ok": True,
            "hold": receipt,
            "state": main.state,
            "downstream": main.downstream,
            "amount": ticket.hold.amount,
            "unit": ticket.hold.unit,
            "discards_ticket": ticket.is_live,
            "delivers_to": names_by_tool.get(ticket.tool) if main.downstream == "asked" else None,
        }

    return inspection.inspect(home, lambda state: [preview(state, r) for r in receipts])


def _await_server(ledger: Ledger, asked: list[Result]) -> None:
    """Wait briefly for the server's worker to deliver the releases, and update their results."""
    deadline = time.monotonic() + _SERVER_SECONDS
    for result in asked:
        while (hold := ledger.look_up(lookups.hold, hold=result["hold"])).downstream == "asked":
            if time.monotonic() > deadline:
                result["note"] = "The server delivers it if a downstream is bound."
                break
            time.sleep(_STEP_SECONDS)
        result.update(state=hold.state, downstream=hold.downstream)


def _deliver(
    ledger: Ledger, home: Home, asked: list[Result], progress: Callable[[int, int], None]
) -> None:
    tasks = ledger.ask(lambda state: [outbox.release_task(state, r["hold"]) for r in asked])
    with closing(Dispatcher(ledger, home, load_settings(home), patient=False)) as dispatcher:
        dispatcher.add(filter(None, tasks))
        total = dispatcher.waiting
        while dispatcher.waiting:
            dispatcher.step(_STEP_SECONDS)
            progress(total - dispatcher.waiting, total)

    def update(state: State) -> None:
        errors = dispatcher.given_up
        for result in asked:
            hold = state.tickets[result["hold"]].hold
            assert hold is not None
            result.update(state=hold.state, downstream=hold.downstream)
            if hold.downstream == "asked" and result["hold"] not in dispatcher.unbound:
                result["error"] = errors.get(result["hold"], "it was asked for again meanwhile")

    ledger.ask(update)
