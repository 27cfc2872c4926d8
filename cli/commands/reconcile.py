"""`specledger reconcile`."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ledger.errors import BadInput

from .. import output
from ..options import Json, SourceName, home_of
from .breaks import age_of

if TYPE_CHECKING:
    from reconciliation.recording import Report

_BREAKS_SHOWN = 50
_URGENCY = {"unpromoted_effect": 0, "stuck": 2}
_FIX_WORDS = {
    "settle": "settle {} unknown effect(s)",
    "confirm": "confirm {} release(s)",
    "ask_again": "ask for {} release(s) again",
}


def reconcile(
    context: typer.Context,
    source: SourceName = None,
    statement: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="CSV, JSON Lines or Parquet, read instead of the source's live list.",
        ),
    ] = None,
    complete: Annotated[
        bool, typer.Option("--complete", help="The statement covers the whole window.")
    ] = False,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="The window's start.")] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="The window's end, which is left out.")
    ] = None,
    zone: Annotated[
        str | None, typer.Option(help="The time zone of --since and --until, like Europe/Berlin.")
    ] = None,
    grace: Annotated[str, typer.Option(help="How long something may be in flight.")] = "5m",
    fix: Annotated[bool, typer.Option("--fix", help="Make the fixes that move no money.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Record nothing.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the live list, as NAME.live.jsonl.")
    ] = None,
    repeat: Annotated[
        str | None, typer.Option(metavar="ID", help="Repeat a recorded run, and record nothing.")
    ] = None,
    json: Json = False,
) -> None:
    """Compare the ledger with a downstream's own view. Exits 1 while a break is open.

    Example: specledger reconcile --statement march.csv --since 2026-03-01 --until 2026-04-01
    """
    import reconciliation.reconcile
    from ledger.inputs.moments import parse_duration, parse_moment

    home, now = home_of(context), datetime.now(UTC)
    if repeat is not None:
        if any((source, complete, since, until, zone, fix, save)):
            raise BadInput("--repeat takes its terms from the recorded run: give only --statement")
        report = reconciliation.reconcile.repeat(home, repeat, statement)
    else:
        reconciler = reconciliation.reconcile.Reconciler(home, source, statement)
        zone = zone or reconciler.zone
        terms = reconciler.terms(
            grace=parse_duration(grace),
            since=None if since is None else parse_moment(since, zone, now),
            until=None if until is None else parse_moment(until, zone, now),
            zone=zone,
            complete=complete,
        )
        if dry_run:
            report = reconciler.preview(terms, save=save)
        else:
            report = reconciler.run(terms, fix=fix, save=save)
    if json:
        output.print_json(report)
    else:
        _print_report(report)
    if not report.ok:
        raise typer.Exit(1)


def _print_report(report: "Report") -> None:
    extent = "" if report.complete else " It is not complete, so nothing counts as missing."
    rows = output.count(report.rows, "row")
    output.say(f"Compared {rows} with the ledger at event {report.ledger_position:,}.{extent}")
    for lead, fixes in (("Fixes made:", report.fixed), ("--fix would", report.fixable)):
        if fixes:
            output.say(f"{lead} {', '.join(_FIX_WORDS[f].format(n) for f, n in fixes.items())}.")
    if report.breaks:
        output.say()
        worst_first = sorted(report.breaks, key=lambda found: _URGENCY.get(found["kind"], 1))
        rows_shown = ([b["key"], age_of(b), b["detail"]] for b in worst_first[:_BREAKS_SHOWN])
        output.print_table(["break", "age", "detail"], rows_shown)
        if len(report.breaks) > _BREAKS_SHOWN:
            output.say(f"... and {len(report.breaks) - _BREAKS_SHOWN:,} more: use --json.")
        output.say()
    kinds = output.counts(Counter(found["kind"] for found in report.breaks))
    output.say(
        f"{output.count(len(report.breaks), 'open break')}{f' ({kinds})' if kinds else ''}, "
        f"{len(report.accepted):,} accepted, {len(report.closed):,} closed by this run."
    )
    if report.carried_over:
        output.say(
            f"From earlier runs: {len(report.carried_over):,}, which this statement does not show. "
            "A complete one that goes back far enough, as one with no --since does, "
            "closes those that are gone."
        )
    if report.shuts:
        verb = "This run shut" if report.reconciliation else "A recorded run would shut"
        output.say(
            f"{verb} {', '.join(report.shuts)}, which discards every live ticket. "
            "`specledger rollout cleanup` then lists what is left."
        )
    output.say(
        f"Recorded as {report.reconciliation}." if report.reconciliation else "Not recorded."
    )
