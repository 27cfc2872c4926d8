"""A small story, run through the real ledger. The story itself plays the airline."""

from collections.abc import Iterator
from datetime import timedelta

from ledger.api import Ledger
from ledger.errors import BadInput, Refusal
from ledger.home import Home
from ledger.reads import inspection, questions
from ledger.stores import reader_of
from ledger.typed import Promotion, Ticket
from reconciliation.compensation import Selection, carry_out, make_plan
from reconciliation.reconcile import Reconciler
from reconciliation.recording import Report

_POLICY_ID = "demo-policy"
_RUN = "trip-to-lisbon"
_PRINCIPAL = "traveller"
_TTL_MS = 120_000
_SEAT_TOOL = {
    "tool": "airline.seat@1",
    "digest": "demo:airline.seat@1",
    "class": "BOUNDED_HOLD",
    "traffic": 100,
    "max_ttl_ms": _TTL_MS,
    "evidence": [{"kind": "contract", "ref": "the airline's terms for holds"}],
    "commits_with": "airline.book@1",
    "hold": {
        "auto_expiry": True,
        "query_by_id": True,
        "idempotent_release": True,
        "limits": {"EUR": {"max_amount": 50_000, "max_outstanding": 200_000}},
    },
}


def tell_story(home: Home) -> Iterator[str]:
    """Do each step, and yield a line about what the ledger answered."""
    if reader_of(home).exists() and inspection.inspect(home, questions.position):
        if inspection.inspect(home, questions.has_receipt, _POLICY_ID):
            yield "The story has already been told in this ledger."
            return
        raise BadInput(f"{home.path} holds a real ledger, and the demo would stay in it for ever")
    with Ledger.open(home) as ledger:
        policy = ledger.publish_policy([_SEAT_TOOL], id=_POLICY_ID)
        yield f"Policy generation {policy.generation} lets agents hold seats for two minutes."

        ledger.set_plan(_RUN, _PRINCIPAL, 1, id="plan")
        morning = _hold_seat(ledger, "morning", 18_900)
        evening = _hold_seat(ledger, "evening", 12_400)
        yield f"An agent tries two flights at once, and holds {morning.id} and {evening.id}."

        ledger.decide(run=_RUN, revision=1, principal=_PRINCIPAL, branch="evening", id="choice")
        booking = _promote(ledger, evening, "booking")
        [effect] = booking.effects
        ledger.record_effect(effect, "applied", ref="demo-booking", id="booked")
        yield f"The evening flight wins: receipt {booking.id}, and effect {effect} is applied."

        release = ledger.release_hold(morning.id, "the other flight won", id="release")
        yield (
            f"An operator releases {morning.id} by its receipt. "
            f"That is only {release.downstream} for, so the hold is still {release.state}."
        )
        confirmation = ledger.confirm_release(morning.id, "demo-release", id="seat-freed")
        yield f"The airline's confirmation is recorded, and the hold is {confirmation.state}."

        try:
            _promote(ledger, morning, "late-booking")
        except Refusal as refusal:
            yield f"A late promotion of the morning flight is refused. {refusal}."

        [found] = _reconcile(
            home, f"{morning.id},held,18900,EUR", f"{effect},applied,12400,EUR"
        ).breaks
        yield (
            f"The books balance, but the airline's statement shows a break: {found['id']} is "
            f"{found['detail']}. The release is asked for again, and the airline lets go."
        )
        ledger.confirm_release(morning.id, "demo-second-release", id="seat-freed-again")

        selection = Selection(promotion=booking.id)
        plan = make_plan(home, selection)
        [undo] = carry_out(home, selection, plan.plan, "the trip is off")
        ledger.record_effect(undo["effect"], "applied", ref="demo-refund", id="refunded")
        yield (
            f"The trip is off. The booking stays in the log, and {undo['effect']} "
            f"gives back {plan.totals['EUR']:,} cents."
        )

        report = _reconcile(
            home,
            f"{morning.id},released,18900,EUR",
            f"{effect},applied,12400,EUR",
            f"{undo['effect']},applied,12400,EUR",
        )
        closed, left = len(report.closed), len(report.breaks)
        yield f"The next statement closes {closed} break, and leaves {left} open."


def _reconcile(home: Home, *rows: str) -> Report:
    file = home.path / "airline.csv"
    file.touch(mode=0o600)
    file.write_text("\n".join(["id,state,amount,unit", *rows, ""]), encoding="utf-8")
    reconciler = Reconciler(home, None, str(file))
    return reconciler.run(reconciler.terms(grace=timedelta(0), complete=True), fix=True)


def _hold_seat(ledger: Ledger, flight: str, cents: int) -> Ticket:
    hold = ledger.issue_hold(
        id=f"seat-{flight}",
        run=_RUN,
        revision=1,
        principal=_PRINCIPAL,
        branch=flight,
        tool_digest="demo:airline.seat@1",
        input_digest=f"demo:{flight}",
        sandbox="holds",
        ttl_ms=_TTL_MS,
        resource=f"{flight} flight",
        amount=cents,
        unit="EUR",
    )
    ledger.advance(hold.id, hold.generation, "RUNNING", id=f"{flight}-running")
    ledger.advance(
        hold.id,
        hold.generation,
        "PREPARED",
        result_digest=f"demo:{flight}-seat",
        intent={"flight": flight, "passenger": _PRINCIPAL},
        id=f"{flight}-prepared",
    )
    ledger.advance(hold.id, hold.generation, "VALIDATED", id=f"{flight}-validated")
    ledger.advance(hold.id, hold.generation, "PROMOTABLE", id=f"{flight}-promotable")
    return hold


def _promote(ledger: Ledger, hold: Ticket, id: str) -> Promotion:
    tickets = {hold.id: hold.generation}
    return ledger.promote(
        run=_RUN, revision=1, principal=_PRINCIPAL, decision="choice", tickets=tickets, id=id
    )
