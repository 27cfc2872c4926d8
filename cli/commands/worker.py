"""`specledger worker`."""

import signal
import threading
from functools import partial

import typer

from ledger.errors import Unavailable
lazy from ledgerd.worker import Worker

from .. import output
from ..job_check import warn_of_bad_jobs
from ..options import Json, Once, home_of

_UNDELIVERED_SHOWN = 20


def worker(context: typer.Context, once: Once = False, json: Json = False) -> None:
    """Record expiries, deliver releases and effects, run scheduled jobs, and send alerts.

    Example: specledger worker --once
    """
    stop = threading.Event()

    def drain(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)  # A second signal ends it at once, which is safe too.

    warn_of_bad_jobs(context)
    ready = Worker(home_of(context), once=once)
    for number in (signal.SIGINT, signal.SIGTERM):
        # A program that runs this command in its own process must get Ctrl-C back afterwards.
        context.call_on_close(partial(signal.signal, number, signal.signal(number, drain)))
    if not once:
        output.warn("The worker is running. Ctrl-C stops it.")
    summary = ready.run(stop)

    if json:
        output.print_json(summary)
    else:
        terms = ("expired", "released", "applied", "failed")
        output.say(output.counts({term: getattr(summary, term) for term in terms}) + ".")
        if summary.pending:
            output.say(f"{summary.pending:,} pending downstream: the next run asks again.")
        for id, reason in list(summary.undelivered.items())[:_UNDELIVERED_SHOWN]:
            output.say(f"{id}: NOT delivered. {reason}")
        for tool, count in summary.unbound.items():
            waiting = output.count(count, "call")
            output.say(f"{waiting} for {tool} must be delivered by hand: it has no downstream.")
        for job, status in summary.jobs.items():
            output.say(f"Job {job} exited with status {status}.")
    if once and stop.is_set():
        raise typer.Exit(130)
    if summary.undelivered:
        raise Unavailable(f"{len(summary.undelivered):,} not delivered: see `specledger status`")
    if once and (summary.failed or any(summary.jobs.values())):
        raise typer.Exit(1)
