"""The routes, and what every response has in common."""

from collections.abc import Awaitable, Callable
from functools import cache, partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ledger.errors import Code, Refusal, SpecledgerError
from ledger.model.access import Role
from ledger.remote.client import Problem
from ledgerd.http import openapi
from ledgerd.http.answers import TurnedAway, headers_for, json_response, problem_of
from ledgerd.http.changes import Changes
from ledgerd.http.commands import Commands
from ledgerd.http.habits import add_habits, forget_habits
from ledgerd.http.health import Health
from ledgerd.http.pages import Pages
from ledgerd.http.quotas import Lane
from ledgerd.http.reads import READS, Read
from ledgerd.http.shelf import change_shelf
from ledgerd.service import Service

Endpoint = Callable[[Request], Awaitable[Response]]


class Api:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._health = Health(service)
        self._quick = Lane(8, 512, "reads waiting")
        self._heavy = Lane(2, 32, "reports waiting")
        # SQL has a lane of its own, so that slow queries cannot hold up the other pages.
        self._sql = Lane(2, 8, "queries waiting")
        # So has `status`, which is wanted most when look-ups are stuck.
        self._own_lanes = {"/v1/query": self._sql, "/v1/status": Lane(2, 512, "reads waiting")}
        self._document = cache(openapi.document)
        commands, pages = Commands(service), Pages(service, self._quick, self._heavy, self._sql)
        statements, habits = Changes(service, "statements"), Changes(service, "habits")
        self.routes: dict[tuple[str, str], Endpoint] = {
            ("POST", "/v1/commands"): commands.answer,
            ("POST", "/v1/imports"): partial(commands.answer, imported=True),
            ("POST", "/v1/shelf_changes"): statements.route(change_shelf, Role.ADMIN),
            ("POST", "/v1/add_habits"): habits.route(add_habits, Role.SELECTOR),
            ("POST", "/v1/forget_habits"): habits.route(forget_habits, Role.ADMIN),
            **{("GET", read.path): partial(self._read, read) for read in READS},
            ("GET", "/healthz"): self._health.liveness,
            ("GET", "/readyz"): self._health.readiness,
            ("GET", "/metrics"): self._health.metrics,
            ("GET", "/openapi.json"): self._openapi,
            **{(verb, path): page for verb, path, page in pages.endpoints()},
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Route by exact path. A framework's router and middleware cost as much as a command."""
        request = Request(scope, receive)
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        try:
            response = await self.routes.get((method, scope["path"]), self._unrouted)(request)
        except (SpecledgerError, TurnedAway) as error:
            status, problem = problem_of(error)
            response = json_response(problem, status)
            response.headers.update(headers_for(error, status))
        self._health.responses[response.status_code] += 1
        await response(scope, receive, send)

    async def _unrouted(self, request: Request) -> Response:
        allowed = ", ".join(verb for verb, path in self.routes if path == request.scope["path"])
        if not allowed:
            raise Refusal(Code.NOT_FOUND, "there is no such route: see /openapi.json")
        response = json_response(Problem(Code.INVALID, f"this route takes {allowed}"), 405)
        response.headers["Allow"] = allowed
        return response

    async def _read(self, read: Read, request: Request) -> Response:
        identity = await self._service.identities.of_request(request)
        work = read.bound(self._service, identity.acting_as(read.roles), dict(request.query_params))
        lane = self._own_lanes.get(read.path, self._heavy if read.is_heavy else self._quick)
        return await lane.run(identity, lambda: json_response(work()))

    async def _openapi(self, _: Request) -> Response:
        return json_response(self._document())
