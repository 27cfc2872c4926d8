"""Selectors and workers that try to promote what must not be."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from assurance.faults.stage import PATIENCE, TTL, Seat, Stage, outcome_of, require
from ledger.typed import Ticket


def double_promotion(stage: Stage) -> str:
    stage.allow()
    seats = stage.seats(2)
    tickets = [stage.prepare(seat) for seat in seats]
    both_open, has_sent = threading.Barrier(2), {seat: threading.Event() for seat in seats}
    overlaps: list[bool] = []

    def await_rival(_: object) -> bool:
        """An authorizer that stalls the first promotion until the second is on its way."""
        overlaps.append(all(sent.wait(PATIENCE.total_seconds()) for sent in has_sent.values()))
        return True

    def select(seat: Seat, ticket: Ticket) -> str:
        # Each selector has its own writer, as a process would, so only the store can order them.
        with stage.open_ledger(await_rival) as ledger:
            decision = stage.decision(seat)
            both_open.wait(PATIENCE.total_seconds())
            has_sent[seat].set()
            return outcome_of(ledger.apply_many([decision, stage.promotion(decision, ticket)])[-1])

    with ThreadPoolExecutor(2) as threads:
        outcomes = list(threads.map(select, seats, tickets))
    stage.deliver()
    answers = " and ".join(sorted(outcomes))
    require("ok" in outcomes, f"neither promotion won: {answers}")
    seen = stage.require_only_booked(seats[outcomes.index("ok")])
    require(overlaps and all(overlaps), "the promotions did not overlap")
    require("already_promoted" in outcomes, f"the promotions got {answers}")
    return f"2 promotions at once got {answers}; {seen}"


def changed_selection(stage: Stage) -> str:
    stage.allow()
    seats = stage.seats(stage.random.randint(2, 4))
    tickets = {seat: stage.prepare(seat) for seat in seats}
    first, final = stage.random.sample(seats, 2)
    old, new = stage.decision(first), stage.decision(final)
    stage.ledger.apply_many([old, new])
    stale = [stage.promotion(decision, tickets[first]) for decision in (old, new)]
    stage.random.shuffle(stale)
    refusals = sorted(map(outcome_of, stage.ledger.apply_many(stale)))
    stage.ledger.apply(stage.promotion(new, tickets[final]))
    stage.deliver()
    seen = stage.require_only_booked(final)
    answers = f"the first choice got {' and '.join(refusals)}"
    require(refusals == ["not_selected", "stale_decision"], answers)
    return f"{answers}; {seen}"


def late_worker(stage: Stage) -> str:
    stage.allow()
    slow, prompt = stage.seats(2)
    ticket = stage.start(slow)
    late_seconds = stage.random.choice((0, stage.random.randint(1, 600)))
    stage.now += TTL + timedelta(seconds=late_seconds)
    refusals = [outcome_of(r) for r in (*stage.finish(ticket), stage.choose(slow, ticket))]
    stage.deliver()
    require(not stage.provider.booked, "the provider booked a hold whose ticket had expired")
    stage.choose(prompt, stage.prepare(prompt))
    stage.deliver()
    seen = stage.require_only_booked(prompt)
    require(set(refusals) == {"expired"}, f"the late worker got {', '.join(refusals)}")
    return f"{len(refusals)} commands, {late_seconds} s past the expiry, got expired; {seen}"
