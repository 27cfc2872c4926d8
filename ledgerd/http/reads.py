"""The routes that only read. Each is a typed function, and its parameters are the query's."""

import inspect
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Annotated, Any, get_type_hints

import msgspec
from msgspec import Meta

from ledger.errors import BadInput, Code, Refusal
from ledger.inputs.moments import parse_as_of, parse_period
from ledger.model.access import Caller, Role
from ledger.reads import lookups
from ledger.remote.reader import LogPage
from ledger.stores.interfaces import PAGE_EVENTS
from ledgerd.http.habits import habits
from ledgerd.http.shelf import shelf, shelf_part
from ledgerd.limited_sql import ROWS_MAX, Rows, run_limited
from ledgerd.service import Service
from ledgerd.status import Status
from projections.audit import Audit
from projections.books import open_books
from projections.cache.catching_up import project
from projections.cache.projector import no_progress
from projections.evidence import checkpoints, receipts
from projections.questions import history as histories
from projections.questions import reports
from projections.questions.query import answer_to
from projections.questions.story import Story, story_of

Position = Annotated[int, Meta(ge=0, le=2**62)]
READERS = (Role.AUDITOR, Role.OPERATOR)


def status(service: Service) -> Status:
    """Where the ledger stands, what is stuck, and how this server's loops are."""
    return service.status()


def log(
    service: Service, after: Position = 0, limit: Annotated[int, Meta(ge=0, le=PAGE_EVENTS)] = 1_000
) -> LogPage:
    """The events after a position, as their stored bytes in base64."""
    return LogPage(service.log.events(after, limit) if limit else [], service.log.end())


def audit(service: Service, as_of: str | None = None) -> Audit:
    """The hold equation, and every check."""
    return service.audit(parse_as_of(as_of))


def show(service: Service, id: str, as_of: str | None = None) -> Story:
    """The story of any id."""
    return story_of(service.log, service.home, id, parse_as_of(as_of))


def history(
    service: Service,
    run: str | None = None,
    principal: str | None = None,
    actor: str | None = None,
    tool: str | None = None,
    type: str | None = None,
    period: str | None = None,
    since: str | None = None,
    until: str | None = None,
    zone: str = "UTC",
    after: Position = 0,
    limit: Annotated[int, Meta(ge=1, le=ROWS_MAX)] = 100,
) -> list[dict[str, Any]]:
    """Events, oldest first. For the next page, give the last one's position as `after`."""
    window = parse_period(period, since, until, zone, datetime.now(UTC))
    wanted = histories.Filter(
        run=run, principal=principal, actor=actor, tool=tool, types=[type] if type else ()
    )
    with open_books(service.log, service.home) as books:
        books.show_period(window)
        return list(books.select(histories.page_of(books, wanted, after, limit).sql))


def report(
    service: Service,
    name: str,
    period: str | None = None,
    since: str | None = None,
    until: str | None = None,
    zone: str = "UTC",
    seed: str = "",
) -> Rows:
    """A named report's first 10,000 rows."""
    window = parse_period(period, since, until, zone, datetime.now(UTC))
    reports.report_sql(name)
    with open_books(service.log, service.home) as books:
        reports.prepare(books, window, seed=seed)
        columns, rows = answer_to(books, reports.report_query(books, name))
        kept = [list(row) for row in islice(rows, ROWS_MAX + 1)]
    return Rows(columns, kept[:ROWS_MAX], len(kept) > ROWS_MAX)


def query(service: Service, sql: str) -> Rows:
    """One SELECT over the views, within 10 s, 1 GB and 10,000 rows."""
    project(service.log, service.home, "new", no_progress)
    return run_limited(service.home, sql)


def key(service: Service) -> dict[str, str]:
    """The verifier key."""
    return {"key": str(checkpoints.verifier_key(service.log, service.home))}


def checkpoint(service: Service) -> dict[str, str]:
    """A signed checkpoint of the whole log."""
    return {"checkpoint": checkpoints.checkpoint(service.log, service.home, service.home)}


def proof(service: Service, receipt: str) -> dict[str, str]:
    """A tlog-proof of a command's main event."""
    return {"proof": str(receipts.prove(service.log, service.home, receipt, service.home))}


class Read:
    """A route for a function of the service, or of `ledger.reads.lookups`.

    An admin may call any.
    """

    def __init__(self, function: Callable[..., Any], *roles: Role, is_heavy: bool = False) -> None:
        self.path, self.roles, self.is_heavy = f"/v1/{function.__name__}", roles, is_heavy
        self.summary = function.__doc__
        self._function = function
        hints = get_type_hints(function, include_extras=True)
        self.answer_type = hints["return"]
        _, *parameters = inspect.signature(function).parameters.values()
        self.terms_type = msgspec.defstruct(
            "Terms",
            [
                (p.name, hints[p.name], msgspec.NODEFAULT if p.default is p.empty else p.default)
                for p in parameters
            ],
            forbid_unknown_fields=True,
        )

    def bound(self, service: Service, caller: Caller, query: dict[str, str]) -> Callable[[], Any]:
        try:
            terms = msgspec.structs.asdict(msgspec.convert(query, self.terms_type, strict=False))
        except msgspec.ValidationError as error:
            raise BadInput(f"the query string is wrong: {error}") from None
        if any("\0" in value for value in query.values()):
            raise BadInput("the query string has a NUL")
        if self._function is lookups.outbox and caller.is_confined:
            raise Refusal(Code.FORBIDDEN, "the outbox has every principal's work")
        if self._function.__module__ == lookups.__name__:
            return partial(service.ledger.look_up, self._function, caller, **terms)
        return partial(self._function, service, **terms)


READS = [
    Read(lookups.policy, *READERS, Role.SELECTOR, Role.EXECUTOR),
    Read(lookups.outlook, Role.SELECTOR),
    Read(lookups.result, Role.SELECTOR),
    Read(lookups.result_to_validate, Role.SELECTOR),
    Read(lookups.outbox, Role.EXECUTOR),
    Read(lookups.intent, Role.EXECUTOR, Role.SELECTOR),
    Read(lookups.effect, *READERS, Role.EXECUTOR, Role.SELECTOR),
    Read(lookups.ticket, *READERS, Role.EXECUTOR, Role.SELECTOR),
    Read(lookups.hold, *READERS, Role.EXECUTOR, Role.SELECTOR, Role.HOLDER),
    Read(lookups.hold_arguments, Role.SELECTOR, Role.HOLDER),
    Read(lookups.expiry_due, *READERS, Role.EXECUTOR),
    Read(lookups.needs_second_person, *READERS),
    Read(lookups.first_sights, *READERS),
    Read(status, *READERS),
    Read(log, *READERS),
    Read(habits, *READERS, Role.SELECTOR),
    Read(shelf, *READERS),
    Read(shelf_part, *READERS),
    *(
        Read(function, *READERS, is_heavy=True)
        for function in (audit, show, history, report, query, key, checkpoint, proof)
    ),
]
