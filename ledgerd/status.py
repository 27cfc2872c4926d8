"""Where a ledger stands and what needs attention, with no lock and no right to write."""

from typing import TYPE_CHECKING

import msgspec

from ledger.home import Home
from ledger.model import instants
from ledger.reads import inspection
from ledger.settings import load_settings
from ledger.state import outbox
from ledger.state.view import State
from ledger.stores import require_ledger, server_of
from ledger.stores.delivery_errors import DeliveryError, read_errors
from reconciliation.schedule import JobStatus, job_status

if TYPE_CHECKING:
    from ledger import Ledger

_HOLD_STATES = ("promoted", "released", "expired", "outstanding")
_EFFECT_STATES = ("pending", "withheld", "unknown", "applied", "failed")


class LoopStatus(msgspec.Struct):
    name: str
    ok: bool
    restarts: int
    fault: str | None


class Status(msgspec.Struct):
    home: str
    ledger_id: str | None
    position: int
    last_recorded_at: str | None
    import_open: bool
    policy_generation: int
    live_tickets: int
    holds: dict[str, int]
    unverified: int
    effects: dict[str, int]
    expiry_due: bool
    breaks: dict[str, int]
    stuck: list[DeliveryError]
    jobs: list[JobStatus]
    refusals: dict[str, int]
    # From a server: each of its background loops.
    loops: list[LoopStatus] = []


def status(home: Home, ledger: "Ledger | None" = None) -> Status:
    if (url := server_of(home)) is not None:
        from ledger.remote.client import Client  # Slow to import.

        return Client(url).get("/v1/status", Status)
    require_ledger(home)
    jobs, errors = load_settings(home).jobs, read_errors(home)

    def read(state: State) -> Status:
        head, now = state.head, state.now()
        holds = {name: head.holds_by_state.get(name, 0) for name in _HOLD_STATES}
        accepted = [(found.accepted_until or 0) > now for found in state.breaks.marked_above(0)]
        return Status(
            home=str(home.path),
            ledger_id=head.ledger_id,
            position=head.position,
            last_recorded_at=None if head.time is None else instants.to_text(head.time),
            import_open=not head.import_closed,
            policy_generation=state.policy.generation,
            live_tickets=head.live_tickets,
            holds={"issued": sum(holds.values()), **holds},
            unverified=head.unverified_holds,
            effects={name: head.effects_by_state.get(name, 0) for name in _EFFECT_STATES},
            expiry_due=state.has_due(now),
            breaks={"open": accepted.count(False), "accepted": accepted.count(True)},
            refusals=dict(head.refusals_by_code),
            stuck=[error for error in errors if outbox.is_open(state, error.id)],
            jobs=[job_status(home, name, job, state.jobs.get(name)) for name, job in jobs.items()],
        )

    return inspection.inspect(home, read) if ledger is None else ledger.read_state(read)
