"""`POST /v1/commands` and `/v1/imports`."""

from codecs import BOM_UTF8

from starlette.requests import Request
from starlette.responses import Response

from ledger.errors import Code
from ledger.inputs.jsonl import parse_json
from ledger.model import parsing
from ledger.model.access import OPS_BY_ROLE, TOKEN_ROLES, Role
from ledger.model.commands import OPS, IssueHold, IssueTicket
from ledger.model.parsing import parse_or_refuse
from ledger.model.results import Result, unrecorded
from ledgerd.http.answers import TurnedAway, json_response, status_of
from ledgerd.http.bodies import Uploads
from ledgerd.http.limits import BODY_BYTES_MAX, COMMANDS_MAX
from ledgerd.http.quotas import Budget
from ledgerd.identities import Identity
from ledgerd.service import Service

_OPERATORS_OPS = OPS_BY_ROLE[Role.OPERATOR]


class Commands:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._uploads = Uploads(service.identities, 8 * BODY_BYTES_MAX, "bytes of commands waiting")
        self._commands = Budget(3 * COMMANDS_MAX, "commands waiting")
        self._urgent = Budget(3 * COMMANDS_MAX, "operator's commands waiting")

    async def answer(self, request: Request, *, imported: bool = False) -> Response:
        identity = await self._service.identities.of_request(request)
        if imported:
            identity.acting_as([Role.ADMIN])
        body = await self._uploads.read(request, identity)
        try:
            content = parse_json(body.removeprefix(BOM_UTF8))
            results = await self._results(
                identity, content if isinstance(content, list) else [content], imported
            )
        except parsing.Invalid as fault:
            return json_response(fault.result(None), 400)
        finally:
            self._uploads.forget(body, identity)
        if not isinstance(content, list):
            return json_response(results[0], status_of(results[0].get("code")))
        codes = {result.get("code") for result in results}
        is_barred = codes in ({Code.FORBIDDEN}, {Code.UNAUTHENTICATED})
        return json_response(results, status_of(codes.pop()) if is_barred else 200)

    async def _results(
        self, identity: Identity, commands: list[object], imported: bool
    ) -> list[Result]:
        if len(commands) > COMMANDS_MAX:
            raise TurnedAway(413, Code.INVALID, f"an array has at most {COMMANDS_MAX:,} commands")
        ops = list(map(_op_of, commands))
        # The kill switch must not wait behind agents' commands, even those of its own token.
        is_urgent = identity.is_operator and _OPERATORS_OPS.issuperset(ops)
        budget = self._urgent if is_urgent else self._commands
        budget.take(identity, len(commands))
        readiness = self._service.readiness
        readiness.requests_waiting += 1
        try:
            parsed = [_admitted(identity, commands[n], op, imported) for n, op in enumerate(ops)]
            results = await self._service.ledger.submit_async(parsed, is_urgent=is_urgent)
        finally:
            readiness.requests_waiting -= 1
            budget.give_back(identity, len(commands))
        # An erasure also fails when it cannot scrub, which says nothing about other commands.
        if results and ops[-1] != "erase":
            readiness.note(results[-1])
        for index, item in enumerate(parsed):
            is_issue = isinstance(item, parsing.Request) and isinstance(item.command, IssueTicket)
            if is_issue and results[index]["ok"] and not imported:
                is_hold = isinstance(item, parsing.Request) and isinstance(item.command, IssueHold)
                results[index] = self._service.identities.with_credentials(
                    results[index], identity, is_hold=is_hold
                )
        return results


def _op_of(command: object) -> str:
    op = command.get("op") if isinstance(command, dict) else None
    return op if isinstance(op, str) else ""


def _admitted(
    identity: Identity, command: object, op: str, imported: bool
) -> parsing.Request | Result:
    caller = identity.by_op.get(op)
    if caller is None and op in OPS:
        needed = " or ".join(role for role in TOKEN_ROLES if op in OPS_BY_ROLE[role])
        message = f"the role {identity.roles} cannot send {op}: that takes {needed}"
        return unrecorded(parsing.id_of(command), Code.FORBIDDEN, message)
    parsed = parse_or_refuse(command, imported=imported)
    if isinstance(parsed, parsing.Request):
        assert caller is not None
        parsed.caller = caller
    return parsed
