"""What a downstream system must do for the ledger. Implement `Downstream`, or its HTTP form."""

from collections.abc import Iterable
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta, Struct

from ledger.errors import SpecledgerError

# The id prefix of an agent's holds that were not speculated, and so have no ticket.
DIRECT_PREFIX = "specledger-direct-"


class Refused(SpecledgerError):
    """A definite no: nothing was done, and nothing ever will be under this id."""


class Hold(Struct, frozen=True):
    id: str
    resource: str
    amount: int
    unit: str
    expires_at: datetime


class Call(Struct, frozen=True):
    """An effect or an undo. `id` is its idempotency key."""

    id: str
    tool: str
    arguments: dict[str, Any] | None = None
    # The hold that an effect consumes, or the id of what an undo reverses.
    hold: str | None = None
    undoes: str | None = None
    # The most that an effect may take, or what an undo gives back.
    amount: int | None = None
    unit: str | None = None
    base_versions: dict[str, str] = {}


class Entry(Struct, frozen=True):
    """The downstream's own record of one id. `at` is when it entered this state."""

    id: str
    state: Literal["held", "applied", "released"]
    amount: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    unit: str | None = None
    ref: Annotated[str, Meta(max_length=1_000)] | None = None
    at: Annotated[datetime, Meta(tz=True)] | None = None


class Downstream(Protocol):
    """A system that places holds and applies effects.

    Its methods are called from several threads. Any exception but `Refused` leaves the outcome
    unknown.
    """

    def place(self, hold: Hold) -> Entry:
        """Hold until `expires_at`, and then let go. Refuse an id that was released or expired."""

    def look_up(self, id: str) -> Entry | None:
        """Return the id's entry, or None only if nothing was ever done under this id."""

    def release(self, id: str) -> Entry:
        """Release the hold. Record an unknown id as released, so that it cannot be placed later."""

    def apply(self, call: Call) -> Entry:
        """Carry out the call at most once for each id, and give the same answer to a repeat."""

    def undo(self, call: Call) -> Entry:
        """Reverse the call that `call.undoes` names, with the same guarantees as `apply`."""

    def entries(self) -> Iterable[Entry]:
        """List every id once. A consumed hold is listed under its effect's id."""


def short_id(id: str) -> str:
    """A stable form of 32 hex digits, for systems that limit their idempotency keys."""
    return sha256(id.encode()).hexdigest()[:32]
