"""A reconciliation: compare, fix what is safe, and record the run and its breaks."""

import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from ledger import Ledger
from ledger.errors import BadInput, Code, Refusal, Unavailable
from ledger.home import Home, create_private
from ledger.inputs.moments import parse_zone, with_time
from ledger.model import instants
from ledger.model.ids import new_id
from ledger.reads import lookups
from ledger.settings import load_settings
from ledger.stores import lock_of
from ledger.stores.stored_log import StoredLog
from projections.books import Books, open_books
from reconciliation import fetching
from reconciliation.comparison import Comparison, Found, Leak, Terms
from reconciliation.recording import Report, apply_fixes, record
from reconciliation.statements import loading
from reconciliation.statements.mapping import mapping_of

DEFAULT_SOURCE = "statement"

_logger = logging.getLogger("specledger")


class Reconciler:
    """`source` names a downstream in the settings. With no `file`, it is asked for its own list."""

    def __init__(self, home: Home, source: str | None, file: str | None) -> None:
        self._home, self._file = home, file
        self._settings = load_settings(home)
        self._log = StoredLog(home)
        self._source = source or DEFAULT_SOURCE
        self._downstream = None if source is None else self._settings.downstream(source)
        self._mapping = mapping_of(
            self._source, self._downstream.statement if self._downstream else {}
        )
        if file is None and self._downstream is None:
            raise BadInput("give --statement FILE, or --source NAME for a downstream's own list")

    @property
    def zone(self) -> str:
        return self._mapping.zone or "UTC"

    def terms(
        self,
        *,
        grace: timedelta,
        since: datetime | None = None,
        until: datetime | None = None,
        zone: str = "UTC",
        complete: bool = False,
    ) -> Terms:
        if since and until and since >= until:
            raise BadInput("the window is empty: --since must come before --until")
        downstream = self._downstream
        parse_zone(zone)
        complete = complete or (downstream is not None and downstream.complete)
        tools = downstream.tools if downstream else []
        now = max(datetime.now(UTC), instants.to_datetime(self._log.last_time()))
        return Terms(self._source, now, grace, since, until, zone, complete, tools)

    def run(self, terms: Terms, *, fix: bool = False, save: Path | None = None) -> Report:
        with ExitStack() as resources:
            # One run of a source at a time, or an older one could close what a newer one found.
            resources.enter_context(self._source_lock())
            ledger = resources.enter_context(Ledger.open(self._home))
            # The statement first: whatever it shows was promoted before we read the ledger.
            statement, scratch = resources.enter_context(self._statement(save))
            if ledger.look_up(lookups.expiry_due):
                ledger.expire()
            id, fixed = new_id("reconciliation"), Counter[str]()
            compare = partial(self._compare, statement, scratch, terms)
            with ExitStack() as compared:
                books, comparison, report = compared.enter_context(compare())
                if fix and report.fixable:
                    fixed = apply_fixes(ledger, comparison.fixes(), id)
                    compared.close()
                    books, comparison, report = compared.enter_context(compare())
                found, report.closed = comparison.found(), comparison.gone()
                leaks = _leaks(comparison, found, report)
                known = {row["key"]: row for row in _breaks(books, self._source)}
            report.reconciliation, report.fixed = id, fixed
            record(ledger, report, terms, found, leaks, known)
        return report

    def preview(
        self,
        terms: Terms,
        *,
        save: Path | None = None,
        digest: str | None = None,
        position: int | None = None,
    ) -> Report:
        """Record nothing, and report the breaks that this statement alone shows."""
        with self._statement(save) as (statement, scratch):
            if digest not in (None, statement.digest):
                raise BadInput(f"{statement.name} is not that run's statement, {digest}")
            with self._compare(statement, scratch, terms, position) as (_, comparison, report):
                found = comparison.found()
                report.breaks = list(map(msgspec.structs.asdict, found))
                _leaks(comparison, found, report)
        report.ok = not report.breaks
        return report

    @contextmanager
    def _source_lock(self) -> Iterator[None]:
        try:
            lock = lock_of(self._home, f"reconcile-{self._source}")
        except Unavailable as error:
            raise Unavailable(f"{error}: try --dry-run") from None
        with closing(lock), lock:
            yield

    @contextmanager
    def _statement(self, save: Path | None) -> Iterator[tuple[fetching.Statement, Path]]:
        if save is not None and (self._file or not save.name.endswith(fetching.LIVE_SUFFIX)):
            raise BadInput(
                f"--save is for a live list, and its name ends in {fetching.LIVE_SUFFIX}"
            )
        with tempfile.TemporaryDirectory("-specledger") as folder:
            scratch, downstream = Path(folder), self._downstream
            if self._file is not None:
                statement = fetching.from_file(self._file, self._mapping, scratch)
            else:
                assert downstream is not None
                statement = fetching.from_downstream(self._source, downstream, self._home, scratch)
            if save is not None:
                save = with_time(save)
                if save.exists():
                    raise BadInput(f"{save} exists. Put {{time}} in the name to keep each run's.")
                create_private(save)
                shutil.copyfile(statement.path, save)
            yield statement, scratch

    @contextmanager
    def _compare(
        self,
        statement: fetching.Statement,
        scratch: Path,
        terms: Terms,
        position: int | None = None,
    ) -> Iterator[tuple[Books, Comparison, Report]]:
        with open_books(self._log, self._home) as books:
            position = books.position if position is None else position
            books.show_up_to(position)
            _check_tools(books, terms)
            try:
                rows = loading.load(books.database, statement.path, statement.mapping, scratch).rows
            except (BadInput, duckdb.InvalidInputException, duckdb.IOException) as error:
                where = f"[downstreams.{self._source if self._downstream else 'NAME'}.statement]"
                hint = f" Settings go in {where}, for --source." if "`" in str(error) else ""
                raise BadInput(f"{statement.name}: {str(error).rstrip('.')}.{hint}") from None
            if not rows:
                _logger.warning("%s has no rows, so it proves nothing missing", statement.name)
                terms = msgspec.structs.replace(terms, complete=False)
            bound = [tool for d in self._settings.downstreams.values() for tool in d.tools]
            short_ids = self._downstream is not None and self._downstream.short_ids
            comparison = Comparison(books, terms, bound, short_ids)
            report = Report(
                True, None, self._source, statement.digest, rows, position, terms.complete, []
            )
            report.fixable = Counter(fix.fix for fix in comparison.fixes())
            yield books, comparison, report


def repeat(home: Home, id: str, file: str | None) -> Report:
    """An earlier run again: the same statement and terms, and the ledger as it then was."""
    with open_books(StoredLog(home), home) as books:
        query = (
            "SELECT source, taken_at, to_seconds(grace_seconds), since_at, until_at, zone, "
            "complete, tools, statement_digest, ledger_position "
            "FROM reconciliations WHERE reconciliation = ?"
        )
        rows = books.execute(query, [id]).fetchall()
    if not rows:
        raise Refusal(Code.NOT_FOUND, f"there is no reconciliation {id}")
    if file is None:
        raise BadInput("--repeat needs the run's --statement. Keep a live one with --save.")
    *recorded, digest, position = rows[0]
    terms = Terms(*recorded)
    source = terms.source if terms.tools else None
    return Reconciler(home, source, file).preview(terms, digest=digest, position=position)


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


def _breaks(books: Books, source: str) -> Iterator[dict[str, Any]]:
    return books.rows("breaks_list", source=source, now=datetime.now(UTC), closed_too=False)
