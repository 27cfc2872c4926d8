"""Where a ledger stands and what needs attention, with no lock and no right to write."""

from functools import partial
from typing import TYPE_CHECKING

import msgspec

from ledger.home import Home
from ledger.model import instants
from ledger.reads import inspection, questions
from ledger.settings import load_settings
from ledger.stores import require_ledger, server_of
from ledger.stores.delivery_errors import DeliveryError, read_errors
from ledgerd.schedule import JobStatus, job_status

if TYPE_CHECKING:
    from ledger import Ledger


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
    summary = partial(questions.summary, deliveries=[error.id for error in errors], jobs=jobs)
    found = inspection.inspect(home, summary) if ledger is None else ledger.ask(summary)
    last = found.last_recorded_at
    return Status(
        home=str(home.path),
        ledger_id=found.ledger_id,
        position=found.position,
        last_recorded_at=None if last is None else instants.to_text(last),
        import_open=found.import_open,
        policy_generation=found.policy_generation,
        live_tickets=found.live_tickets,
        holds=found.holds,
        unverified=found.unverified,
        effects=found.effects,
        expiry_due=found.expiry_due,
        breaks=found.breaks,
        refusals=found.refusals,
        stuck=[error for error in errors if error.id in found.open_deliveries],
        jobs=[job_status(home, name, job, found.last_job_runs[name]) for name, job in jobs.items()],
    )
