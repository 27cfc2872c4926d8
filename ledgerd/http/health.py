"""`/healthz`, `/readyz` and `/metrics`, which answer soon whatever the store does."""

import asyncio
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor

from prometheus_client.core import Metric
from starlette.requests import Request
from starlette.responses import Response

from ledger.errors import SpecledgerError, Unavailable
from ledgerd import metrics
from ledgerd.http.answers import STATUSES, json_response
from ledgerd.http.reads import READERS
from ledgerd.service import Service

_POLL_SECONDS = 0.02
# Together these stay within the 10 s that Prometheus waits by default.
_TOKEN_SECONDS = 3
_LEDGER_SECONDS = 5


class Health:
    def __init__(self, service: Service) -> None:
        self.responses = Counter(dict.fromkeys(STATUSES, 0))
        self._service = service
        self._thread = ThreadPoolExecutor(1, "specledger")
        self._reading: Future[list[Metric] | None] | None = None

    async def liveness(self, _: Request) -> Response:
        return json_response({"ok": True})

    async def readiness(self, _: Request) -> Response:
        """A loop that is down is reported, but commands still work, so the server stays ready.

        The fault's words are left out, since this route takes no token.
        """
        service = self._service
        service.readiness.refresh()
        while service.readiness.is_undecided:
            await asyncio.sleep(_POLL_SECONDS)
        is_writable = service.readiness.fault is None
        is_ready = is_writable and not service.is_draining
        loops = {loop.name: loop.status().ok for loop in service.loops}
        return json_response(
            {"ok": is_ready, "store": is_writable, "loops": loops}, 200 if is_ready else 503
        )

    async def metrics(self, request: Request) -> Response:
        service = self._service
        try:
            identity = await service.identities.of_request(request, _TOKEN_SECONDS)
        except Unavailable:
            # The tokens are in the store too. This one may have been revoked since we last read
            # it, so it is told about the server, and nothing about the ledger.
            if (known := service.identities.last_known(request)) is None:
                raise
            known.acting_as(READERS)
            service.readiness.refresh()
            of_ledger = None
        else:
            identity.acting_as(READERS)
            service.readiness.refresh()
            of_ledger = await self._ledger_metrics()
        text = metrics.exposition(service, self.responses, of_ledger)
        return Response(text, media_type="text/plain; version=0.0.4")

    async def _ledger_metrics(self) -> list[Metric] | None:
        # Scrapes share a reading that has yet to start, so they cannot pile up behind a slow one.
        if self._reading is None or self._reading.running() or self._reading.done():
            self._reading = self._thread.submit(self._read)
        reading = asyncio.wrap_future(self._reading)
        await asyncio.wait([reading], timeout=_LEDGER_SECONDS)
        return reading.result() if reading.done() else None

    def _read(self) -> list[Metric] | None:
        try:
            return list(metrics.of_ledger(self._service))
        except SpecledgerError:
            return None
