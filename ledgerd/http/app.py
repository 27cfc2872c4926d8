"""The routes, and what every response has in common."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import cache, partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ledger.errors import SpecledgerError
from ledgerd import metrics
from ledgerd.http import openapi
from ledgerd.http.answers import json_response, problem_of
from ledgerd.http.commands import Commands
from ledgerd.http.limits import Lane, TurnedAway
from ledgerd.http.pages import Pages
from ledgerd.http.reads import READERS, READS, Read
from ledgerd.service import Service

Endpoint = Callable[[Request], Awaitable[Response]]

_READY_SECONDS = 2


class Api:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._responses: Counter[int] = Counter()
        self._quick = Lane(8, 512, "reads waiting")
        self._heavy = Lane(2, 32, "reports and queries waiting")
        self._probes = Lane(1, 16, "probes waiting")
        self._document = cache(openapi.document)

    def application(self) -> Starlette:
        commands = Commands(self._service)
        endpoints: list[tuple[str, str, Endpoint]] = [
            ("POST", "/v1/commands", commands.apply),
            ("POST", "/v1/imports", commands.import_history),
            *(("GET", read.path, partial(self._read, read)) for read in READS),
            ("GET", "/healthz", self._health),
            ("GET", "/readyz", self._readiness),
            ("GET", "/metrics", self._metrics),
            ("GET", "/openapi.json", self._openapi),
            *Pages(self._service, self._heavy).endpoints(),
        ]
        routes = [
            Route(path, self._answering(call), methods=[verb]) for verb, path, call in endpoints
        ]
        return Starlette(routes=routes)

    def _answering(self, endpoint: Endpoint) -> Endpoint:
        async def answer(request: Request) -> Response:
            try:
                response = await endpoint(request)
            except (SpecledgerError, TurnedAway) as error:
                status, problem = problem_of(error)
                response = json_response(problem, status)
                if status == 408:
                    response.headers["Connection"] = "close"
            self._responses[response.status_code] += 1
            return response

        return answer

    async def _read(self, read: Read, request: Request) -> Response:
        identity = await self._service.identities.of_bearer(request.headers.get("authorization"))
        work = read.bound(self._service, identity.acting_as(read.roles), dict(request.query_params))
        lane = self._heavy if read.is_heavy else self._quick
        return await lane.run(lambda: json_response(work()))

    async def _health(self, _: Request) -> Response:
        return json_response({"ok": True})

    async def _readiness(self, _: Request) -> Response:
        """Commands work while a loop does not, so that shows here and does not count."""
        service = self._service
        try:
            await asyncio.wait_for(self._probes.run(service.log.end), _READY_SECONDS)
            has_store = True
        except (SpecledgerError, TurnedAway, TimeoutError):
            has_store = False
        is_ready = has_store and not service.is_draining
        loops = {loop.name: loop.status().ok for loop in service.loops}
        return json_response(
            {"ok": is_ready, "store": has_store, "loops": loops}, 200 if is_ready else 503
        )

    async def _metrics(self, request: Request) -> Response:
        identity = await self._service.identities.of_bearer(request.headers.get("authorization"))
        identity.acting_as(READERS)
        text = await self._quick.run(
            partial(metrics.exposition, self._service, dict(self._responses))
        )
        return Response(text, media_type="text/plain; version=0.0.4")

    async def _openapi(self, _: Request) -> Response:
        return json_response(self._document())
