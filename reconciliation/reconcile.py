"""A reconciliation: compare, fix what is safe, and record the run and its breaks."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec

from ledger import Ledger
from ledger.errors import BadInput, Code, Refusal, Unavailable
from ledger.home import Home, create_private
from ledger.inputs.moments import parse_zone, with_time
from ledger.model import instants
from ledger.model.ids import new_id
from ledger.reads import lookups
from ledger.settings import load_settings
from ledger.stores import lock_of, shelf_of
from ledger.stores.stored_log import StoredLog
from projections.books import Books, open_books
from projections.cache.location import scratch_folder
from reconciliation import fetching
from reconciliation.comparison import Comparison, Found, Leak
from reconciliation.intake import Offer, inbox_of
from reconciliation.journal import Journal
from reconciliation.listing import Listing
from reconciliation.recording import Report, apply_fixes, record
from reconciliation.terms import Source, Terms


class Reconciler:
    """`source` names a downstream in the settings.

    With no `file`, the source's own `files` are read, or else it is asked for its live list.
    """

    def __init__(
        self,
        home: Home,
        source: str | None,
        file: str | None,
        *,
        force: bool = False,
        quiet_days: Sequence[date] = (),
    ) -> None:
        if file is None and source is None:
            raise BadInput("give --statement FILE, or --source NAME for a downstream's own records")
        self._home, self._file, self._force, self._quiet_days = home, file, force, list(quiet_days)
        self._source = Source.named(source, load_settings(home))
        self._log = StoredLog(home)
        mapping = self._source.mapping
        is_live = mapping.files is None if file is None else file.endswith(fetching.LIVE_SUFFIX)
        self._is_journal = mapping.is_journal and not is_live
        if quiet_days and mapping.files is None:
            raise BadInput("--quiet-day is for a source that has `files`")

    @property
    def zone(self) -> str:
        return self._source.mapping.zone or "UTC"

    def terms(
        self,
        *,
        grace: timedelta,
        since: datetime | None = None,
        until: datetime | None = None,
        zone: str | None = None,
        complete: bool = False,
    ) -> Terms:
        if since and until and since >= until:
            raise BadInput("the window is empty: --since must come before --until")
        if self._is_journal and self._file is None and (since or until):
            raise BadInput("the files say what they cover: give a window only with --statement")
        source, downstream = self._source, self._source.downstream
        parse_zone(zone := zone or self.zone)
        complete = complete or (downstream is not None and downstream.complete)
        tools = downstream.tools if downstream else []
        now = max(datetime.now(UTC), instants.to_datetime(self._log.last_time()))
        lag = source.lag(grace) if self._is_journal else None
        live = self._file is None and not self._is_journal
        return Terms(source.name, now, grace, since, until, zone, complete, tools, lag, live)

    def run(self, terms: Terms, *, fix: bool = False, save: Path | None = None) -> Report:
        with source_lock(self._home, terms.source), scratch_folder() as scratch:
            # The statement first: whatever it shows was promoted before we read the ledger.
            evidence = self._evidence(terms, scratch, save, is_trial=False)
            return judge_and_record(self._home, evidence, terms, fix=fix)

    def preview(self, terms: Terms, *, save: Path | None = None) -> Report:
        """Record nothing, and report the breaks that a run would find."""
        with scratch_folder() as scratch:
            evidence = self._evidence(terms, scratch, save, is_trial=True)
            with open_books(self._log, self._home) as books:
                return _shown(*_compare(books, evidence, terms, books.position))

    def _evidence(
        self, terms: Terms, scratch: Path, save: Path | None, *, is_trial: bool
    ) -> Journal | Listing:
        source, home, file = self._source, self._home, self._file
        is_live = terms.live
        if save is not None and not (is_live and save.name.endswith(fetching.LIVE_SUFFIX)):
            raise BadInput(
                f"--save is for a live list, and its name ends in {fetching.LIVE_SUFFIX}"
            )
        takes_foreign = self._force or is_trial or is_live
        if self._is_journal:
            offer = Offer(
                files=[file] if file else inbox_of(home, source.mapping.files or ""),
                is_from_inbox=file is None,
                quiet_days=self._quiet_days,
                takes_foreign=takes_foreign,
                reads_again=is_trial,
            )
            return Journal(source, terms, shelf_of(home), offer, scratch)
        if file is not None:
            statement = fetching.from_file(file, source.mapping, scratch)
        else:
            assert source.downstream is not None
            statement = fetching.from_downstream(source.name, source.downstream, home, scratch)
        if save is not None:
            _save(statement.path, with_time(save))
        return Listing(source, statement, scratch, takes_foreign=takes_foreign)


def judge_and_record(home: Home, evidence: Journal | Listing, terms: Terms, *, fix: bool) -> Report:
    """Call it under the source's lock."""
    id, fixed, log = new_id("reconciliation"), Counter[str](), StoredLog(home)
    with Ledger.open(home) as ledger:
        if ledger.look_up(lookups.expiry_due):
            ledger.expire()
        with ExitStack() as opened:
            books = opened.enter_context(open_books(log, home))
            comparison, report, found = _compare(books, evidence, terms, books.position)
            if fix and report.fixable:
                fixed = apply_fixes(ledger, comparison.fixes(), id)
                opened.close()
                books = opened.enter_context(open_books(log, home))
                comparison, report, found = _compare(books, evidence, terms, books.position)
            report.closed, leaks = comparison.gone(), _leaks(comparison, found, report)
            found += [each for each in comparison.unprovable() if each.key not in report.closed]
            known = {row["key"]: row for row in _open_breaks(books, terms.source)}
        report.reconciliation, report.fixed = id, fixed
        record(ledger, report, terms, found, leaks, known, evidence.keep(id))
    return report


def repeat(home: Home, id: str, file: str | None) -> Report:
    """An earlier run again: the same rows and terms, and the ledger as it then was."""
    with scratch_folder() as scratch, open_books(StoredLog(home), home) as books:
        run, terms = recorded_run(books, id)
        source = Source.named(terms.source if terms.tools else None, load_settings(home))
        evidence: Journal | Listing
        if terms.lag is not None:
            books.show_up_to(run["position"])
            evidence = Journal(source, terms, shelf_of(home), Offer(is_repeat=True), scratch)
        elif file is None:
            raise BadInput("--repeat needs the run's --statement. Keep a live one with --save.")
        else:
            statement = fetching.from_file(file, source.mapping, scratch)
            if statement.digest != run["statement_digest"]:
                raise BadInput(f"{file} is not that run's statement, {run['statement_digest']}")
            evidence = Listing(source, statement, scratch, takes_foreign=True)
        return _shown(*_compare(books, evidence, terms, run["ledger_position"]))


def recorded_run(books: Books, id: str) -> tuple[dict[str, Any], Terms]:
    run = next(books.select("FROM reconciliations WHERE reconciliation = $id", {"id": id}), None)
    if run is None:
        raise Refusal(Code.NOT_FOUND, f"there is no reconciliation {id}")
    return run, Terms(
        source=run["source"],
        taken_at=run["taken_at"],
        grace=timedelta(seconds=run["grace_seconds"]),
        since=run["since_at"],
        until=run["until_at"],
        zone=run["zone"],
        complete=run["complete"],
        tools=run["tools"],
        lag=None if run["lag_seconds"] is None else timedelta(seconds=run["lag_seconds"]),
    )


@contextmanager
def source_lock(home: Home, source: str) -> Iterator[None]:
    """One run of a source at a time, or an older one could close what a newer one found."""
    try:
        lock = lock_of(home, f"reconcile-{source}")
    except Unavailable as error:
        raise Unavailable(f"{error}: try --dry-run") from None
    with closing(lock), lock:
        yield


def _compare(
    books: Books, evidence: Journal | Listing, terms: Terms, position: int
) -> tuple[Comparison, Report, list[Found]]:
    _check_tools(books, terms)
    comparison, report = evidence.compare(books, terms, position)
    found = comparison.found()
    report.unrecorded = comparison.unrecorded()
    report.fixable = Counter(fix.fix for fix in comparison.fixes())
    return comparison, report, found


def _shown(comparison: Comparison, report: Report, found: list[Found]) -> Report:
    for each in map(msgspec.structs.asdict, found):
        each["id"] = each.pop("name")
        report.breaks.append(each)
    _leaks(comparison, found, report)
    report.ok = not (report.breaks or report.missing_days)
    return report


def _check_tools(books: Books, terms: Terms) -> None:
    """A mistyped alias would put its effects out of scope, and hide what is missing."""
    for tool in terms.tools:
        try:
            books.require_known(tool=tool)
        except Refusal:
            raise BadInput(f"downstream {terms.source} lists {tool}, which no policy has") from None


def _leaks(comparison: Comparison, found: list[Found], report: Report) -> list[Leak]:
    has_any = any(each.kind == "unpromoted_effect" for each in found)
    leaks = comparison.leaks() if has_any else []
    report.shuts = [leak.tool for leak in leaks]
    return leaks


def _open_breaks(books: Books, source: str) -> Iterator[dict[str, Any]]:
    return books.rows("breaks_list", source=source, now=datetime.now(UTC), closed_too=False)


def _save(live_list: Path, path: Path) -> None:
    if path.exists():
        raise BadInput(f"{path} exists. Put {{time}} in the name to keep each run's.")
    create_private(path)
    shutil.copyfile(live_list, path)
