"""What a downstream system must do for the ledger. Implement `Downstream`, or its HTTP form."""

from collections.abc import Iterable
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta, Struct
from msgspec.structs import asdict

from ledger.errors import SpecledgerError, Unavailable


class Refused(SpecledgerError):
    """A definite no: nothing was done, and nothing ever will be under this id.

    `ref` is the name of whatever a refused `place` left behind, for its release.
    """

    def __init__(self, *reasons: object, ref: str | None = None) -> None:
        super().__init__(*reasons)
        self.ref = ref


class Busy(Unavailable):
    """The downstream wants no call for this many seconds."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds

    def __str__(self) -> str:
        return f"it asks for a pause of {self.seconds:g} s"


class Guarantees(Struct, frozen=True, kw_only=True):
    """What a downstream does with holds. The defaults are the protocol's own terms."""

    # It lets a hold go at `expires_at`, by itself.
    auto_expiry: bool = True
    query_by_id: bool = True
    idempotent_release: bool = True
    # How long it may keep a hold, if it does so on its own schedule.
    provider_ttl_ms: int | None = None

    @property
    def bound_a_hold(self) -> bool:
        expires = self.auto_expiry or self.provider_ttl_ms is not None
        return expires and self.query_by_id and self.idempotent_release

    def for_policy(self) -> dict[str, int]:
        return {name: value for name, value in asdict(self).items() if value is not None}


class Hold(Struct, frozen=True, omit_defaults=True):
    id: str
    resource: str
    amount: int
    unit: str
    expires_at: datetime
    # Private, such as a card. Only `place` gets them.
    arguments: dict[str, Any] | None = None
    # It was not placed before this. `place` does not get it.
    issued_at: datetime | None = None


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
    # The downstream's own name for the hold, or if there is none, for what an undo reverses.
    ref: str | None = None


class Entry(Struct, frozen=True):
    """The downstream's own record of one id. `at` is when it entered this state."""

    id: str
    state: Literal["held", "applied", "released", "pending", "failed"]
    amount: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    unit: str | None = None
    ref: Annotated[str, Meta(max_length=1_000)] | None = None
    at: Annotated[datetime, Meta(tz=True)] | None = None
    # What the customer must do to end a pending hold, such as 3-D Secure. It is never recorded.
    action: dict[str, Any] | None = None


class Downstream(Protocol):
    """A system that places holds and applies effects.

    Its methods are called from several threads. Any exception but `Refused` leaves the outcome
    unknown. `look_up` and `release` are also given `ref` and `hold`, if they have such parameters:
    the name that `place` gave, and the `Hold` that the id is about. Either may be None. An
    attribute `guarantees` says where the downstream differs from these terms.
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
