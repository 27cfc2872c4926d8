"""A ledger that a server keeps. Its log is read over HTTP, and checked here like any other."""

import msgspec

from ledger.log.source import Page
from ledger.remote.client import Client


class LogPage(msgspec.Struct):
    """Events in Avro's single-object encoding, in order, and where the log ends."""

    events: list[bytes]
    end: int


class RemoteReader:
    def __init__(self, url: str, token: str | None) -> None:
        self._client = Client(url, token)
        self.name = self._client.url

    def exists(self) -> bool:
        return True  # A server does not start without a ledger.

    def founding(self) -> tuple[str, str]:
        return "", self._client.get("/v1/key", dict[str, str])["key"]

    def end(self) -> int:
        return self._client.get("/v1/log", LogPage, limit=0).end

    def page(self, after: int, limit: int) -> Page:
        if after < 0:
            return []
        events = self._client.get("/v1/log", LogPage, after=after, limit=limit).events
        return list(enumerate(events, after + 1))
