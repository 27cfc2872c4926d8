"""The shelf's routes, through which a client's `reconcile` keeps the rows of its statements."""

from functools import partial

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ledger.errors import BadInput
from ledger.model.access import Role
from ledger.remote.shelf import PartNumber, ShelfChange, ShelfName
from ledger.stores import shelf_of
from ledgerd.http.answers import json_response
from ledgerd.http.limits import BODY_BYTES_MAX, Budget, Lane, read_body
from ledgerd.service import Service


def shelf(service: Service) -> list[str]:
    """The names of the files that hold the remembered rows of statements."""
    return shelf_of(service.home).names()


def shelf_part(service: Service, name: ShelfName, part: PartNumber) -> bytes:
    """2 MiB of one of those files, in base64. It is empty past the file's end."""
    return shelf_of(service.home).read(name, part)


class ShelfChanges:
    def __init__(self, service: Service, lane: Lane) -> None:
        self._service, self._lane = service, lane
        self._bytes = Budget(4 * BODY_BYTES_MAX, "bytes of statements waiting")

    async def answer(self, request: Request) -> Response:
        identity = await self._service.identities.of_bearer(request.headers.get("authorization"))
        identity.acting_as([Role.ADMIN])
        body = await read_body(request, self._bytes)
        try:
            await self._lane.run(partial(self._change, body))
        finally:
            self._bytes.give_back(len(body))
        return json_response({"ok": True})

    def _change(self, body: bytes) -> None:
        try:
            change = msgspec.json.decode(body, type=ShelfChange)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadInput(f"the body is no change to the shelf: {error}") from None
        kept = shelf_of(self._service.home)
        kept.delete(change.delete)
        if change.write is not None:
            kept.write(change.write.name, change.write.part, change.write.content)
