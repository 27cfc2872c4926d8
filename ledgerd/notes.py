"""Small files in the home, by which `status` knows what is not in the log."""

import logging
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ledger.home import Home, replace_private
from ledger.stores import server_of
lazy from projections.audit import Audit
lazy from projections.cache.location import is_own


class AuditNote(msgspec.Struct):
    ok: bool
    at: datetime
    position: int
    findings: int
    kinds: list[str]
    # When an audit last found a kind that the audit before it had not, or None if it passed.
    failing_since: datetime | None


class AlertsFault(msgspec.Struct):
    since: datetime
    error: str


def last_audit(home: Home) -> AuditNote | None:
    return _read(home.audit_note, AuditNote)


def note_audit(home: Home, report: Audit) -> None:
    """Call this after an audit of the whole store. It leaves other people's homes alone."""
    if server_of(home) is not None or not is_own(home):
        return
    now, earlier = datetime.now(UTC), last_audit(home)
    kinds = {finding.kind for finding in report.findings}
    since = earlier.failing_since if earlier and kinds <= set(earlier.kinds) else now
    findings = len(report.findings) + report.findings_omitted
    note = AuditNote(
        report.ok, now, report.position, findings, sorted(kinds), None if report.ok else since
    )
    _write(home.audit_note, note)


def alerts_fault(home: Home) -> AlertsFault | None:
    return _read(home.alerts_fault, AlertsFault)


def note_alerts_fault(home: Home, error: str | None) -> None:
    earlier = alerts_fault(home)
    if error != (earlier and earlier.error):
        since = earlier.since if earlier else datetime.now(UTC).replace(microsecond=0)
        _write(home.alerts_fault, None if error is None else AlertsFault(since, error))


def failing_sources(home: Home) -> dict[str, datetime]:
    """Those whose latest reconciliation could not run, and since when that has been so."""
    return _read(home.reconciliation_faults, dict[str, datetime]) or {}


def note_reconciliation(home: Home, source: str, *, could_run: bool) -> None:
    failing = failing_sources(home)
    if could_run != (source in failing):
        return
    if failing.pop(source, None) is None:
        failing[source] = datetime.now(UTC).replace(microsecond=0)
    _write(home.reconciliation_faults, failing or None)


def _read[T](path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except OSError, msgspec.DecodeError, UnicodeError:
        return None


def _write(path: Path, note: object) -> None:
    try:
        if note is None:
            path.unlink(missing_ok=True)
        else:
            replace_private(path, msgspec.json.encode(note))
    except OSError as error:
        logging.getLogger("specledger").warning("cannot write %s: %s", path, error.strerror)
