"""Shutting off a tool that was caught while a policy allows it."""

from assurance.qualify.report import Report
from ledger import Ledger
from ledger.home import Home
from ledger.model.ids import new_id
from ledger.reads.inspection import policy_in_force
from ledger.stores import reader_of


def shut_if_allowed(home: Home, report: Report) -> str | None:
    """Report a leak as a violation, and return the violation's id.

    Return None if there is nothing to report. This never creates a ledger.
    """
    if not report.leaks or report.digest is None or not reader_of(home).exists():
        return None
    tool = policy_in_force(home).tools_by_digest.get(report.digest)
    # A read tool may be right to use the network, and its class does not rest on this trial.
    if tool is None or tool.tool_class != "DRY_RUN_VERIFIED":
        return None
    # No address or path, since the log is for ever.
    kinds = ", ".join(sorted({leak.kind for leak in report.leaks}))
    with Ledger.open(home) as ledger:
        violation = new_id("qualify")
        ledger.report_violation(report.digest, "egress", f"qualify saw: {kinds}", id=violation)
    return violation
