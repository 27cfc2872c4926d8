"""Who may do what, for a server's callers. A process that can open the store may do anything."""

from collections.abc import Iterator, Mapping
from enum import StrEnum, auto
from typing import Any

import msgspec

from ledger.commands import OPS, Advance, Command, RecordObservations
from ledger.errors import Code, Refusal
from ledger.instants import Instant
from ledger.state.view import State

ANY_PRINCIPAL = "*"


class Role(StrEnum):
    AUDITOR = auto()
    SELECTOR = auto()
    EXECUTOR = auto()
    OPERATOR = auto()
    ADMIN = auto()
    # No token has these. They come with a ticket's credential, and with a hold's.
    WORKER = auto()
    HOLDER = auto()


TOKEN_ROLES = [role for role in Role if role not in (Role.WORKER, Role.HOLDER)]
OPS_BY_ROLE: dict[Role, frozenset[str]] = {
    Role.AUDITOR: frozenset(),
    Role.SELECTOR: frozenset(
        {"set_plan", "set_versions", "issue_ticket", "issue_hold", "advance", "discard", "decide"}
        | {"promote", "record_observations"}
    ),
    Role.EXECUTOR: frozenset({"claim_effect", "record_effect", "confirm_release", "expire"}),
    Role.OPERATOR: frozenset(
        {"release_hold", "compensate", "report_violation", "resume_effect", "expire"}
        | {"accept_break", "compensate_break"}
    ),
    Role.ADMIN: frozenset(OPS),
    Role.WORKER: frozenset({"advance"}),
    Role.HOLDER: frozenset(),
}


class Caller(msgspec.Struct, frozen=True):
    """`actor` is what the log records. It acts in one role for each request."""

    actor: str
    role: Role
    # Those of a token that has the selector's role.
    principals: frozenset[str] = frozenset()
    # A credential's.
    ticket: str | None = None
    generation: int = 0
    # Whether its token can also act as an executor.
    may_deliver: bool = False

    @property
    def is_confined(self) -> bool:
        """Whether it acts only for some principals."""
        is_agent = self.role in (Role.SELECTOR, Role.EXECUTOR)
        return is_agent and bool(self.principals) and ANY_PRINCIPAL not in self.principals

    def check_command(self, state: State, command: Command, now: Instant) -> None:
        """That its role allows the op has been seen to. This is whether the command is its own."""
        if self.role is Role.WORKER:
            assert isinstance(command, Advance)
            self._require_live(state, now)
            if (command.ticket, command.generation) != (self.ticket, self.generation):
                raise _forbidden(f"this credential is only for ticket {self.ticket}")
            if command.to not in ("RUNNING", "PREPARED"):
                raise _forbidden(f"a worker cannot take its own ticket to {command.to}")
        elif self.is_confined:
            parts = command.observations if isinstance(command, RecordObservations) else [command]
            for part in parts:
                self.check_scope(state, msgspec.structs.asdict(part), now)

    def check_scope(self, state: State, names: Mapping[str, Any], now: Instant) -> None:
        """`names` are a command's fields, or a look-up's."""
        if self.ticket is not None:
            self._require_live(state, now)
            if names.get("hold") != self.ticket:
                raise _forbidden(f"this credential is only for {self.ticket}")
        elif self.is_confined and not self.principals.issuperset(_principals_of(state, names)):
            raise _forbidden(f"{self.actor} acts only for {', '.join(sorted(self.principals))}")

    def _require_live(self, state: State, now: Instant) -> None:
        ticket = state.tickets.get(self.ticket or "")
        if ticket is None or not ticket.is_live or now >= ticket.expires_at:
            raise Refusal(Code.UNAUTHENTICATED, f"this credential ended with ticket {self.ticket}")


def _principals_of(state: State, names: Mapping[str, Any]) -> Iterator[str]:
    if names.get("principal") is not None:
        yield names["principal"]
    effect = state.effects.get(names["effect"]) if "effect" in names else None
    ids = [
        names.get("ticket"),
        names.get("hold"),
        effect and effect.ticket,
        *names.get("tickets", ()),
    ]
    tickets = (state.tickets.get(id) for id in ids if id)
    for name in [names.get("run"), *(ticket.run for ticket in tickets if ticket)]:
        if name is not None and (run := state.runs.get(name)) is not None:
            yield run.principal


def _forbidden(message: str) -> Refusal:
    return Refusal(Code.FORBIDDEN, message)
