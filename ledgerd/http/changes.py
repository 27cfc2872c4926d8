"""Routes that change what is kept beside the log."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, get_type_hints

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ledger.errors import BadInput
from ledger.model.access import Role
from ledgerd.http.answers import json_response
from ledgerd.http.bodies import Uploads
from ledgerd.http.limits import BODY_BYTES_MAX
from ledgerd.http.quotas import Lane
from ledgerd.service import Service

# The type of its second parameter is that of the request's body.
type Change = Callable[[Service, Any], None]


class Changes:
    def __init__(self, service: Service, what: str) -> None:
        self._service, self._what = service, what
        # Its own threads, since a write can wait for the store where a read would not.
        self._lane = Lane(2, 512, f"{what} waiting")
        self._uploads = Uploads(service.identities, 4 * BODY_BYTES_MAX, f"bytes of {what} waiting")

    def route(self, change: Change, role: Role) -> Callable[[Request], Awaitable[Response]]:
        _, body_type, _ = get_type_hints(change).values()
        return partial(self._answer, role, partial(self._make, change, body_type))

    async def _answer(
        self, role: Role, make: Callable[[bytes], None], request: Request
    ) -> Response:
        identity = await self._service.identities.of_request(request)
        identity.acting_as([role])
        body = await self._uploads.read(request, identity)
        try:
            await self._lane.run(identity, partial(make, body))
        finally:
            self._uploads.forget(body, identity)
        return json_response({"ok": True})

    def _make(self, change: Change, body_type: Any, body: bytes) -> None:
        try:
            terms = msgspec.json.decode(body, type=body_type)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadInput(f"the body is no change to the {self._what}: {error}") from None
        change(self._service, terms)
