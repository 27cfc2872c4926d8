"""What every command goes through: replay, the checks of time, due expiries, then its rule."""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import msgspec

from ledger.errors import BadInput, Code, Refusal
from ledger.model import instants
from ledger.model.commands import (
    Command,
    IssueDirectHold,
    IssueTicket,
    Promote,
    ResetClock,
    SetPlan,
)
from ledger.model.events import (
    CommandPaused,
    CommandRefused,
    Event,
    HoldTicket,
    PromotionReceipt,
    TicketPrepared,
    UndosApproved,
    VersionsReported,
)
from ledger.model.instants import SECOND, Instant
from ledger.model.parsing import Request
from ledger.model.results import Result, result_of, unrecorded
from ledger.rules import RULES
from ledger.rules.endings import expire_ticket, expiry_name
from ledger.rules.scope import check_command, principals_reached
from ledger.rules.undos import check_second_person
from ledger.rules.waves import sweep
from ledger.state.view import State
from ledger.write.batch import Batch

CLOCK_LAG_MAX = 5 * SECOND
_MESSAGE_LENGTH_MAX = 2_000
_YEAR_MAX = 9_900  # The longest TTL must still end in a year that Python can print.


class PromotionRequest(NamedTuple):
    """What an authorizer is shown: a promotion that has passed every other check."""

    id: str
    actor: str
    run: str
    revision: int
    principal: str
    decision: str
    branch: str
    approval: str | None
    tools: dict[str, str]  # The tool's alias, by ticket.


type Clock = Callable[[], datetime]
type Authorizer = Callable[[PromotionRequest], bool]


class Judge(msgspec.Struct):
    actor: str
    clock: Clock | None
    authorizer: Authorizer | None

    def judge(self, state: State, batch: Batch, requests: Sequence[Request]) -> list[Result]:
        """Give the results of as many requests as fit in this commit, which may be none.

        If the state is then paused, the last result stands once its command is finished.
        """
        if state.is_paused:
            paused = batch.event_at(state.head.position)
            assert isinstance(paused, CommandPaused)
            batch.resume(paused, sweep(state, paused.op, *paused.sweeps))
            return []
        ids, planned_runs = [], []
        for request in requests:
            ids.append((command := request.command).id)
            if type(command) is SetPlan:
                planned_runs.append(command.run)
        receipts = state.receipts.find(ids)
        if planned_runs:
            state.runs.expect(planned_runs)
        outcomes: list[Event | Result] = []
        for request in requests:
            id = request.command.id
            try:
                if request.caller is not None:
                    check_command(request.caller, state, request.command, self.read_clock())
                if id in receipts:
                    outcomes.append(_replay(batch, request, batch.event_at(receipts[id])))
                    continue
                if (main := self._record(state, batch, request)) is None:
                    break
                outcomes.append(main)
                receipts[id] = main.position
                if batch.is_full or state.is_paused:
                    break
            except Refusal as refusal:
                outcomes.append(unrecorded(id, refusal.code, refusal.message))
        return [found if isinstance(found, dict) else result_of(found) for found in outcomes]

    def _record(self, state: State, batch: Batch, request: Request) -> Event | None:
        """Return the command's main event, or None if the expiries before it fill the commit.

        A refusal that is not recorded is raised.
        """
        command = request.command
        imported = request.imported_at is not None
        actor = self.actor if request.caller is None else request.caller.actor
        clock = self._checked_clock(state, request)
        last = state.head.time
        now = clock if last is None or clock > last else last
        while (due := state.deadlines.first_due(now)) is not None:
            if batch.is_full:
                return None
            expiry = expire_ticket(state, state.tickets[due.id])
            batch.record(expiry, expiry_name(due), now, imported, actor)

        events = RULES[type(command)](state, command, now)
        try:
            main = next(events)
            if type(main) is UndosApproved:
                check_second_person(state, main, actor)
            if self.authorizer is not None and isinstance(main, PromotionReceipt):
                self._authorize(self.authorizer, state, command.id, main)
                if not imported:
                    self._check_still_live(state, main)
        except Refusal as refusal:
            if refusal.code is Code.UNAVAILABLE:
                raise  # Not recorded, so that the same id can be tried again.
            main, events = _refused(request, refusal), iter(())
        if type(main) is TicketPrepared:
            if request.intent is not None:
                main.intent_digest = batch.keep(
                    main.ticket, main.generation, "intent", request.intent
                )
            if request.result is not None:
                main.result_digest = batch.keep(
                    main.ticket, main.generation, "result", request.result
                )
        elif request.arguments is not None and type(main) is HoldTicket:
            main.arguments_digest = batch.keep(
                main.ticket, main.generation, "arguments", request.arguments
            )
        elif type(main) is VersionsReported:
            main.principals = principals_reached(request.caller)
        main.content_hash = request.content_hash

        at = clock if type(command) is ResetClock else now
        batch.record(chain((main,), events), command.id, at, imported, actor)
        return main

    def _checked_clock(self, state: State, request: Request) -> Instant:
        clock, last, at = self.read_clock(), state.head.time, request.imported_at
        if at is None:
            is_behind = last is not None and last - clock > CLOCK_LAG_MAX
            if is_behind and _needs_running_clock(request.command):
                assert last is not None
                raise Refusal(
                    Code.CLOCK_BEHIND,
                    f"the clock says {instants.to_text(clock)}, but the ledger has reached "
                    f"{instants.to_text(last)}: fix the clock, or reset_clock if it ran ahead",
                )
            return clock
        if state.head.import_closed:
            raise Refusal(
                Code.IMPORT_CLOSED, "this ledger has recorded a live command: import into a new one"
            )
        check_imported_time(at, clock, last)
        return at

    def read_clock(self) -> Instant:
        if self.clock is None:
            return instants.now()
        moment = self.clock()
        if not isinstance(moment, datetime) or moment.utcoffset() is None:
            raise BadInput(f"the clock must return an aware datetime, not {moment!r}")
        if moment.year > _YEAR_MAX:
            raise BadInput(f"the clock says {moment}, which is past the year {_YEAR_MAX}")
        return instants.from_datetime(moment)

    def _check_still_live(self, state: State, receipt: PromotionReceipt) -> None:
        clock = self.read_clock()
        for entry in receipt.tickets:
            if clock >= state.tickets[entry.ticket].expires_at:
                message = f"ticket {entry.ticket} expired while the authorizer was deciding"
                raise Refusal(Code.UNAVAILABLE, message)

    def _authorize(self, ask: Authorizer, state: State, id: str, receipt: PromotionReceipt) -> None:
        request = PromotionRequest(
            id=id,
            actor=self.actor,
            run=receipt.run,
            revision=receipt.revision,
            principal=receipt.principal,
            decision=receipt.decision,
            branch=receipt.branch,
            approval=receipt.approval,
            tools={entry.ticket: state.tickets[entry.ticket].tool for entry in receipt.tickets},
        )
        try:
            answer: object = ask(request)
        except Exception as error:
            raise Refusal(Code.UNAVAILABLE, f"the authorizer failed: {error!r}") from error
        if answer is False:
            raise Refusal(Code.UNAUTHORIZED, f"the authorizer refused promotion {id}")
        # A coroutine or an error object is truthy, and must not pass for a yes.
        if answer is not True:
            kind = type(answer).__name__
            raise Refusal(Code.UNAVAILABLE, f"the authorizer returned {kind}, not True or False")


def _needs_running_clock(command: Command) -> bool:
    if isinstance(command, IssueDirectHold):
        return command.made_at is None
    return isinstance(command, (IssueTicket, Promote))


def check_imported_time(at: Instant, clock: Instant, last: Instant | None) -> None:
    if at > clock:
        raise Refusal(Code.BAD_TIME, f"{instants.to_text(at)} is in the future")
    if last is not None and at < last:
        raise Refusal(
            Code.BAD_TIME,
            f"{instants.to_text(at)} is before the last recorded time, "
            f"{instants.to_text(last)}: sort the history by time",
        )


def _replay(batch: Batch, request: Request, first: Event) -> Result:
    if first.content_hash != request.content_hash or not _same_bodies(batch, request, first):
        raise Refusal(
            Code.ID_CONFLICT,
            f"{request.command.id} is the id of a different command, at position {first.position}",
        )
    return {**result_of(first), "replayed": True}


def _same_bodies(batch: Batch, request: Request, first: Event) -> bool:
    """Whether a retry's bodies match the first command's.

    A body that is no longer stored, or never was, cannot be compared.
    """
    if request.arguments is not None and isinstance(first, HoldTicket):
        return batch.body(first.ticket, "arguments") in (None, request.arguments)
    if not isinstance(first, TicketPrepared):
        return request.intent is None or (isinstance(first, CommandRefused) and first.had_intent)
    if batch.body(first.ticket, "result") not in (None, request.result):
        return False
    if first.intent_digest is None:
        return request.intent is None
    return batch.body(first.ticket, "intent") in (None, request.intent)


def _refused(request: Request, refusal: Refusal) -> Event:
    command = request.command
    return CommandRefused(
        op=command.op,
        code=refusal.code.value,
        message=refusal.message[:_MESSAGE_LENGTH_MAX],
        run=getattr(command, "run", None),
        principal=getattr(command, "principal", None),
        subjects=_subjects(command),
        had_intent=request.intent is not None,
    )


def _subjects(command: Command) -> list[str]:
    names = (
        "ticket",
        "receipt",
        "hold",
        "effect",
        "decision",
        "tool_digest",
        "key",
        "call",
        "proposal",
    )
    return [
        *(getattr(command, name) for name in names if getattr(command, name, None)),
        *sorted(getattr(command, "tickets", ())),
        *(tool.digest for tool in getattr(command, "tools", ())),
    ]
