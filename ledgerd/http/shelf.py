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
from ledgerd.http.bodies import Uploads
from ledgerd.http.limits import BODY_BYTES_MAX
from ledgerd.http.quotas import Lane
from ledgerd.service import Service


def shelf(service: Service) -> list[str]:
    """The names of the files that hold the remembered rows of statements."""
    return shelf_of(service.home).names()


def shelf_part(service: Service, name: ShelfName, part: PartNumber) -> bytes:
    """2 MiB of one of those files, in base64. It is empty past the file's end."""
    return shelf_of(service.home).read(name, part)


class ShelfChanges:
    def __init__(self, service: Service) -> None:
        self._service = service
        # Its own threads, since a write can wait for the store where a read would not.
        self._lane = Lane(2, 512, "statements waiting")
        self._uploads = Uploads(
            service.identities, 4 * BODY_BYTES_MAX, "bytes of statements waiting"
        )

    async def answer(self, request: Request) -> Response:
        identity = await self._service.identities.of_request(request)
        identity.acting_as([Role.ADMIN])
        body = await self._uploads.read(request, identity)
        try:
            await self._lane.run(identity, partial(self._change, body))
        finally:
            self._uploads.forget(body, identity)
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
