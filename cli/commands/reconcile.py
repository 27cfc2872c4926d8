"""`specledger reconcile`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from ledger.errors import BadInput
from ledger.home import Home
lazy import reconciliation.reconcile
lazy from ledger.inputs.moments import parse_duration, parse_moment
lazy from ledgerd.alerts import send_due
lazy from ledgerd.notes import note_reconciliation
lazy from reconciliation.forgetting import void
lazy from reconciliation.recording import Report

from .. import output
from ..options import Json, SourceName, home_of
from .breaks import age_of

_BREAKS_SHOWN = 50
_NAMES_SHOWN = 5
_SKIPPED_KINDS = ("fee", "payout", "other", "ignored")
_URGENCY = {"unpromoted_effect": 0, "stuck": 2}
_FIX_WORDS = {
    "settle": "settle {} unknown effect(s)",
    "reverse": "record {} late failure(s)",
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
            help="A file to read, instead of the source's `files` or its live list.",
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
    force: Annotated[
        bool, typer.Option("--force", help="Take a file even if most of its rows match nothing.")
    ] = False,
    quiet_day: Annotated[
        list[datetime] | None,
        typer.Option(
            formats=["%Y-%m-%d"],
            metavar="DATE",
            help="State that this day has no file because nothing moved. It can be repeated.",
        ),
    ] = None,
    repeat: Annotated[
        str | None, typer.Option(metavar="ID", help="Repeat a recorded run, and record nothing.")
    ] = None,
    void: Annotated[
        str | None, typer.Option(metavar="ID", help="Take back a recorded run's rows and breaks.")
    ] = None,
    reason: Annotated[
        str | None, typer.Option(help="Why the run is voided. It stays in the log for ever.")
    ] = None,
    json: Json = False,
) -> None:
    """Compare the ledger with a downstream's own records. Exits 1 unless all is well.

    Example: specledger reconcile --source psp
    """
    home, now = home_of(context), datetime.now(UTC)
    has_terms = any((complete, since, until, zone, fix, save, force, quiet_day))
    if void is not None:
        if has_terms or statement or repeat or dry_run:
            raise BadInput("--void takes only --reason")
        _void(home, void, reason or "voided by an operator", json)
        return
    if reason is not None:
        raise BadInput("--reason is for --void")
    if repeat is not None:
        if has_terms or source:
            raise BadInput("--repeat takes its terms from the recorded run: give only --statement")
        report = reconciliation.reconcile.repeat(home, repeat, statement)
    else:
        quiet_days = [moment.date() for moment in quiet_day or ()]
        is_routine = statement is None and not dry_run
        with _noting_outcome(home, source) if source and is_routine else nullcontext():
            reconciler = reconciliation.reconcile.Reconciler(
                home, source, statement, force=force, quiet_days=quiet_days
            )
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
    if report.reconciliation:
        send_due(home)
    if not report.ok:
        raise typer.Exit(1)


@contextmanager
def _noting_outcome(home: Home, source: str) -> Iterator[None]:
    """A run that fails records nothing, so under plain cron nobody else would know of it."""
    try:
        yield
    except Exception:
        note_reconciliation(home, source, could_run=False)
        send_due(home)
        raise
    note_reconciliation(home, source, could_run=True)


def _void(home: Home, id: str, reason: str, json: bool) -> None:
    done = void(home, id, reason)
    if json:
        output.print_json(done)
        return
    closed = output.count(len(done.closed), "break")
    output.say(f"Voided {id}: {closed} closed, {len(done.restored):,} as they were before it.")
    if done.files:
        output.say(
            f"The rows of {_some(done.files)} are forgotten. "
            "The next run reads what is in the inbox again, "
            "so take the wrong files out, and put the right ones back."
        )
    output.say(
        f"Its fixes stand, and a tool that it shut stays shut. The receipt is {done.receipt}"
    )


def _some(names: Sequence[object]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(str, names[-_NAMES_SHOWN:])) + more


def _detail(found: dict[str, Any]) -> str:
    """The key of a row that is not ours has only a digest of its name."""
    is_named = found["key"].endswith(f"/{found['id']}")
    return str(found["detail"]) if is_named else f"{found['id']}: {found['detail']}"


def _print_intake(report: Report) -> None:
    if report.files:
        known = f" {report.repeated_rows:,} of the rows were known." if report.repeated_rows else ""
        output.say(f"Read {_some(report.files)}.{known}")
    if report.already_read:
        output.say(f"Already read, and not again: {_some(report.already_read)}.")
    for total in report.totals:
        if total["kind"] in _SKIPPED_KINDS:
            amount = (
                f", for {total['amount']:,} {total['unit']}"
                if total["unit"] and total["amount"]
                else ""
            )
            output.say(f"Skipped {output.count(total['rows'], total['kind'] + ' row')}{amount}.")
    for total in report.unrecorded:
        rows, amount = output.count(total["rows"], "row"), f"{total['amount']:,} {total['unit']}"
        output.say(f"Direct holds from before they were recorded: {rows}, for {amount}.")
    if report.unmatched_skipped:
        output.say(
            f"Skipped {output.count(report.unmatched_skipped, 'row')} that match no payment."
        )
    if report.nothing_new:
        output.say("NOTHING NEW: no file had a row or a day that was not already reconciled.")
    if report.missing_days:
        output.say(
            f"NO FILE for {_some(report.missing_days)}. Fetch it, or if nothing moved that day, "
            "say so with --quiet-day."
        )


def _print_report(report: Report) -> None:
    _print_intake(report)
    extent = "" if report.complete else " It is not complete, so nothing counts as missing."
    rows = output.count(report.rows, "row")
    output.say(f"Compared {rows} with the ledger at event {report.ledger_position:,}.{extent}")
    for lead, fixes in (("Fixes made:", report.fixed), ("--fix would", report.fixable)):
        if fixes:
            output.say(f"{lead} {', '.join(_FIX_WORDS[f].format(n) for f, n in fixes.items())}.")
    if "reverse" in report.fixed:
        output.say("`specledger status` names the refunds that failed, until they are made again.")
    if report.breaks:
        output.say()
        worst_first = sorted(report.breaks, key=lambda found: _URGENCY.get(found["kind"], 1))
        rows_shown = ([b["key"], age_of(b), _detail(b)] for b in worst_first[:_BREAKS_SHOWN])
        output.print_table(["break", "age", "detail"], rows_shown)
        if len(report.breaks) > _BREAKS_SHOWN:
            output.say(f"... and {len(report.breaks) - _BREAKS_SHOWN:,} more: use --json.")
        if report.settings_digest and report.reconciliation:
            output.say("`specledger statement rows BREAK` lists the rows behind one.")
        output.say()
    kinds = output.counts(Counter(found["kind"] for found in report.breaks))
    output.say(
        f"{output.count(len(report.breaks), 'open break')}{f' ({kinds})' if kinds else ''}, "
        f"{len(report.accepted):,} accepted, {len(report.closed):,} closed by this run."
    )
    if report.carried_over:
        output.say(
            f"From earlier runs: {len(report.carried_over):,}, which this statement "
            "neither shows nor proves gone. `specledger breaks close` closes one by hand."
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
