"""`worker` and `downstream check`."""

import signal
import threading
from typing import Annotated

import typer

from ledger.errors import Unavailable
from ledger.stores import require_ledger

from . import output
from .job_check import warn_of_bad_jobs
from .options import Json, Once, home_of

_UNDELIVERED_SHOWN = 20


def worker(context: typer.Context, once: Once = False, json: Json = False) -> None:
    """Record expiries, deliver releases and effects, and run scheduled jobs.

    Example: specledger worker --once
    """
    from ledgerd.worker import Worker

    stop = threading.Event()

    def drain(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)  # A second signal ends it at once, which is safe too.

    warn_of_bad_jobs(context)
    ready = Worker(home_of(context), once=once)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, drain)
    if not once:
        output.warn("The worker is running. Ctrl-C stops it.")
    summary = ready.run(stop)

    if json:
        output.print_json(summary)
    else:
        terms = ("expired", "released", "applied", "failed")
        output.say(output.counts({term: getattr(summary, term) for term in terms}) + ".")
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


def check(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A downstream in specledger.toml.")],
    resource: Annotated[str, typer.Option(help="What to hold.")] = "specledger-check",
    amount: Annotated[int, typer.Option(min=1, max=2**62, help="How much, in minor units.")] = 1,
    unit: Annotated[str, typer.Option(help="The amount's unit.")] = "EUR",
    ttl: Annotated[str, typer.Option(help="The life of the hold that is left to expire.")] = "2s",
    json: Json = False,
) -> None:
    """Test a downstream against the hold contract. It places five real holds, and releases them.

    Example: specledger downstream check inventory --resource seats --unit EUR
    """
    from ledger.delivery.link import Link
    from ledger.delivery.probe import Probe
    from ledger.inputs.moments import parse_duration
    from ledger.settings import load_settings

    home = home_of(context)
    require_ledger(home)
    link = Link.configured(name, load_settings(home).downstream(name), home)
    try:
        report = Probe(link, resource, amount, unit, parse_duration(ttl)).run()
    except Unavailable as error:
        raise Unavailable(f"cannot check downstream {name}: {error}") from None
    if json:
        output.print_json(report)
    else:
        for result in report.checks:
            output.say(f"{result.name}: {'passed' if result.ok else f'FAILED. {result.detail}'}")
        if report.evidence and report.hold:
            output.say()
            output.say("For the tool's entry in the policy:")
            output.say(f'evidence = [{{ kind = "contract", ref = "{report.evidence["ref"]}" }}]')
            for flag in report.hold:
                output.say(f"hold.{flag} = true")
    if not report.ok:
        raise typer.Exit(1)
