"""Who may do what, for a server's callers. A process that can open the store may do anything."""

from enum import StrEnum, auto

import msgspec

from ledger.model.commands import OPS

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
        | {"promote", "record_observations", "record_trace", "start_call", "end_call"}
        | {"issue_direct_hold", "take_hold", "record_placement"}
    ),
    Role.EXECUTOR: frozenset(
        {"claim_effect", "record_effect", "confirm_release", "expire"}
        | {"record_pending", "reverse_effect", "record_placement"}
    ),
    Role.OPERATOR: frozenset(
        {"release_hold", "compensate", "report_violation", "resume_effect", "expire"}
        | {"accept_break", "compensate_break", "propose_undos", "approve_undos", "reject_undos"}
    ),
    Role.ADMIN: frozenset(OPS),
    Role.WORKER: frozenset({"advance", "record_placement"}),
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
