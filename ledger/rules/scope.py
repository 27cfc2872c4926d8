"""Whether a server's caller is acting within its own principals, or its own ticket."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from ledger.errors import Code, Refusal
from ledger.model.access import Caller, Role
from ledger.model.commands import Advance, Command, RecordObservations
from ledger.model.instants import Instant
from ledger.state.view import State


def check_command(caller: Caller, state: State, command: Command, now: Instant) -> None:
    """Refuse a command outside this caller's principals. The role is already checked."""
    if caller.role is Role.WORKER and not isinstance(command, Advance):
        check_scope(caller, state, msgspec.structs.asdict(command), now)
    elif caller.role is Role.WORKER:
        assert isinstance(command, Advance)
        _require_live(caller, state, now)
        if (command.ticket, command.generation) != (caller.ticket, caller.generation):
            raise _forbidden(f"this credential is only for ticket {caller.ticket}")
        if command.to not in ("RUNNING", "PREPARED"):
            raise _forbidden(f"a worker cannot take its own ticket to {command.to}")
    elif caller.is_confined:
        parts = command.observations if isinstance(command, RecordObservations) else [command]
        for part in parts:
            check_scope(caller, state, msgspec.structs.asdict(part), now)


def check_scope(caller: Caller, state: State, names: Mapping[str, Any], now: Instant) -> None:
    """Refuse a command or a look-up whose fields, `names`, reach outside the caller's scope."""
    if caller.ticket is not None:
        _require_live(caller, state, now)
        if names.get("hold") != caller.ticket:
            raise _forbidden(f"this credential is only for {caller.ticket}")
    elif caller.is_confined and not caller.principals.issuperset(_principals_of(state, names)):
        raise _forbidden(f"{caller.actor} acts only for {', '.join(sorted(caller.principals))}")


def principals_reached(caller: Caller | None) -> list[str]:
    """Whom this caller's reports of versions count for. No names means everyone.

    A resource belongs to no principal, so a confined caller cannot be refused one. Its report
    could then void anyone's promotion, so the event says whom it speaks for.
    """
    return sorted(caller.principals) if caller is not None and caller.is_confined else []


def _require_live(caller: Caller, state: State, now: Instant) -> None:
    ticket = state.tickets.get(caller.ticket or "")
    if ticket is None or not ticket.is_live or now >= ticket.expires_at:
        raise Refusal(Code.UNAUTHENTICATED, f"this credential ended with ticket {caller.ticket}")


def _principals_of(state: State, names: Mapping[str, Any]) -> Iterator[str]:
    if names.get("principal") is not None:
        yield names["principal"]
    if "call" in names and (call := state.calls.get(names["call"])) is not None:
        yield call.principal
    effect = state.effects.get(names["effect"]) if "effect" in names else None
    ids = [
        names.get("ticket"),
        names.get("hold"),
        names.get("call"),
        effect and effect.ticket,
        *names.get("tickets", ()),
    ]
    tickets = (state.tickets.get(id) for id in ids if id)
    for name in [names.get("run"), *(ticket.run for ticket in tickets if ticket)]:
        if name is not None and (run := state.runs.get(name)) is not None:
            yield run.principal


def _forbidden(message: str) -> Refusal:
    return Refusal(Code.FORBIDDEN, message)
