"""Running each fault on a stage of its own. A fault gives its evidence, or raises."""

from collections.abc import Callable

import msgspec

from assurance.faults import branches, holds, promotions
from assurance.faults.stage import Breach, Stage, open_stage

FAULTS: tuple[Callable[[Stage], str], ...] = (
    promotions.double_promotion,
    promotions.changed_selection,
    promotions.late_worker,
    branches.sandbox_escape,
    branches.base_drift,
    holds.lost_release_ack,
    holds.failed_ttl,
    branches.injected_instructions,
)
_EVIDENCE_LENGTH_MAX = 300


class FaultOutcome(msgspec.Struct, frozen=True):
    name: str
    ok: bool
    evidence: str


def run_faults(seed: int) -> list[FaultOutcome]:
    """Run every fault.

    Call this outside any event loop. The seed fixes everything except who wins a race.
    """
    return [run_fault(fault, seed) for fault in FAULTS]


def run_fault(fault: Callable[[Stage], str], seed: int) -> FaultOutcome:
    name, is_ok = fault.__name__, False
    try:
        with open_stage(f"{seed}/{name}") as stage:
            evidence = fault(stage)
        is_ok = True
    except Breach as breach:
        evidence = str(breach)
    except Exception as error:  # What could not be tried has not been shown to hold.
        evidence = f"could not be tried: {type(error).__name__}: {error}"
    return FaultOutcome(name, is_ok, " ".join(evidence.split())[:_EVIDENCE_LENGTH_MAX])
