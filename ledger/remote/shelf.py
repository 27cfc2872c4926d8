"""The shelf of a ledger that a server keeps."""

from collections.abc import Collection
from typing import Annotated

import msgspec

from ledger.remote.client import Client

# A digest of the source's name, and the SHA-256 of the file.
type ShelfName = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{16}-[0-9a-f]{64}$", max_length=81)]
type PartNumber = Annotated[int, msgspec.Meta(ge=0, le=2**16)]


class ShelfPart(msgspec.Struct, forbid_unknown_fields=True):
    name: ShelfName
    part: PartNumber
    content: bytes


class ShelfChange(msgspec.Struct, forbid_unknown_fields=True):
    write: ShelfPart | None = None
    delete: list[ShelfName] = []


class RemoteShelf:
    def __init__(self, url: str) -> None:
        self._client = Client(url)

    def names(self) -> list[str]:
        return self._client.get("/v1/shelf", list[str])

    def read(self, name: str, part: int) -> bytes:
        return self._client.get("/v1/shelf_part", bytes, name=name, part=part)

    def write(self, name: str, part: int, content: bytes) -> None:
        self._change(ShelfChange(write=ShelfPart(name, part, content)))

    def delete(self, names: Collection[str]) -> None:
        if names:
            self._change(ShelfChange(delete=list(names)))

    def _change(self, change: ShelfChange) -> None:
        self._client.post("/v1/shelf_changes", dict[str, bool], msgspec.json.encode(change))
