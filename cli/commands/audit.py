"""`specledger audit`."""

import typer

lazy import projections.audit
lazy from ledgerd.notes import note_audit
lazy from projections.audit import Audit

from .. import output
from ..options import AsOf, Json, Kafka, Topic, open_source, parse_as_of


def audit(
    context: typer.Context,
    json: Json = False,
    as_of: AsOf = None,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """Check the hold equation, the hash chain and every promotion. Exits 1 on a finding.

    Example: specledger audit --kafka 127.0.0.1:9092 --topic books
    """
    point = parse_as_of(as_of)
    with open_source(context, kafka, topic) as source, output.progress_bar("Reading") as progress:
        report = projections.audit.audit(*source, point, progress)
    if point is None and (home := source[1]) is not None:
        note_audit(home, report)
    if json:
        output.print_json(report)
    else:
        print_audit(report)
    if not report.ok:
        raise typer.Exit(1)


def print_audit(report: Audit) -> None:
    output.say(f"Holds: {report.holds}")
    if report.amounts:
        terms = report.holds.__struct_fields__
        rows = [[unit, *(getattr(e, term) for term in terms)] for unit, e in report.amounts.items()]
        output.say()
        output.print_table(["unit", *terms], rows)
    output.say()
    if report.unverified:
        output.say(
            f"Unverified: {output.count(report.unverified, 'release')} asked for, not confirmed."
        )
    for finding in report.findings:
        positions = ", ".join(map(str, finding.positions))
        output.say(f"{finding.kind} at {positions}: {finding.message}")
    if report.findings_omitted:
        output.say(f"... and {report.findings_omitted:,} more.")
    findings = output.count(len(report.findings) + report.findings_omitted, "finding")
    verdict = "The audit passed" if report.ok else "The audit FAILED"
    output.say(f"{verdict}: {findings} in {output.count(report.position, 'event')}.")
