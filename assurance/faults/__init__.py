"""The fault suite: each fault is injected into a scratch ledger, and judged by the world."""

from assurance.faults.suite import FaultOutcome, run_faults

__all__ = ["FaultOutcome", "run_faults"]
