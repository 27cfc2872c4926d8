"""A ledger that a server keeps. Its log is read over HTTP, and checked here like any other."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import msgspec

from ledger.bodies import Body
from ledger.client import Client
from ledger.errors import BadInput
from ledger.home import Home
from ledger.locks import Turnstile
from ledger.log.source import Page
from ledger.settings import load_settings
from ledger.stores.backend import Copy, Founding, Lock, Store


class LogPage(msgspec.Struct):
    """Events in Avro's single-object encoding, in order, and where the log ends."""

    events: list[bytes]
    end: int


class RemoteBackend:
    def __init__(self, home: Home, url: str) -> None:
        self._home = home
        self.client = Client(url)
        self.name = self.client.url

    def exists(self) -> bool:
        return True  # A server does not start without one.

    def founding(self) -> Founding:
        return "", self.client.get("/v1/key", dict[str, str])["key"]

    def end(self) -> int:
        return self.client.get("/v1/log", LogPage, limit=0).end

    def page(self, after: int, limit: int) -> Page:
        if after < 0:
            return []
        events = self.client.get("/v1/log", LogPage, after=after, limit=limit).events
        return list(enumerate(events, after + 1))

    def lock(self, name: str) -> Lock:
        """It keeps out only this host's processes."""
        self._home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Turnstile(self._home.path, name, load_settings(self._home).lock_timeout_ms)

    def open_store(self) -> Store:
        self._refuse()

    def create(self, pages: Iterable[list[tuple[str, bytes]]], bodies: Iterable[Body]) -> None:
        self._refuse()

    def copy_out(self, copy: Copy) -> None:
        self._refuse()

    def token_rows(self, statement: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise BadInput(f"this needs the store itself: run it in the home of {self.name}")
