"""A server's tools, listed again when they may have changed."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from ledger.errors import BadInput, Unavailable
from speculation.mcp.messages import Fields, as_list, as_object
from speculation.mcp.tools import ServerTool, descriptor_of

LISTING_SECONDS_MAX = 60
_PAGES_MAX = 1_000

_logger = logging.getLogger("specledger")


class Catalog[T: ServerTool](Mapping[str, T]):
    """Keyed by the server's names for its tools. A tool keeps its identity when it changes."""

    def __init__(
        self,
        name: str,
        list_page: Callable[[str | None], Awaitable[Fields]],
        new_tool: Callable[[Fields], T],
        *,
        fresh_seconds: float,
        on_change: Callable[[], object] = lambda: None,
    ) -> None:
        self.name = name
        self._list_page, self._new_tool, self._on_change = list_page, new_tool, on_change
        self._fresh_seconds, self._fresh_until = fresh_seconds, -math.inf
        self._asked_at = self._expired_at = -math.inf
        self._tools: dict[str, T] = {}
        self._listing = asyncio.Lock()
        self._warnings: set[str] = set()

    def expire(self) -> None:
        self._expired_at = time.monotonic()

    async def refresh(self) -> None:
        """List the tools now."""
        self.expire()
        await self.refresh_if_stale()

    async def refresh_if_stale(self) -> None:
        """A list also goes stale with age, since a server need not announce a change."""
        now, expired_at = time.monotonic(), self._expired_at
        try:
            async with asyncio.timeout(LISTING_SECONDS_MAX), self._listing:
                if now > self._fresh_until or self._asked_at < expired_at:
                    asked_at = time.monotonic()
                    self.adopt(await self._list_all(), asked_at)
        except TimeoutError:
            problem = f"{self.name} did not list its tools in {LISTING_SECONDS_MAX} s"
            raise Unavailable(problem) from None

    def adopt(self, tools: list[Any], asked_at: float) -> None:
        """Take in the whole list."""
        if asked_at < self._asked_at:
            return
        self._asked_at, self._fresh_until = asked_at, time.monotonic() + self._fresh_seconds
        before, listed = self._digests(), set()
        for tool in reversed(tools):  # Of two with one name, the last counts.
            try:
                descriptor = descriptor_of(as_object(tool))
                if isinstance(name := descriptor.get("name"), str) and name not in listed:
                    self._describe(name, descriptor)
                    listed.add(name)
            except (BadInput, RecursionError) as error:
                self.leave_out(tool, str(error))
        for name in self._tools.keys() - listed:
            self._tools[name].describe(None)
        if self._digests() != before:
            self._on_change()

    def leave_out(self, tool: object, reason: str) -> None:
        name = as_object(tool).get("name")
        self._warn(f"the tool {name!r:.100} of {self.name} is left out: {reason}")

    def __getitem__(self, name: str) -> T:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._tools))

    def __len__(self) -> int:
        return len(self._tools)

    async def _list_all(self) -> list[Any]:
        tools: list[Any] = []
        cursor, followed = None, set()
        for _ in range(_PAGES_MAX):
            page = await self._list_page(cursor)
            tools += as_list(page.get("tools"))
            if not isinstance(cursor := page.get("nextCursor"), str):
                return tools
            if cursor in followed:
                break
            followed.add(cursor)
        self._warn(f"the list of the tools of {self.name} has no last page, so some may be missing")
        return tools

    def _describe(self, name: str, descriptor: Fields) -> None:
        if name not in self._tools:
            self._tools[name] = self._new_tool(descriptor)
        elif repr(self._tools[name].descriptor) != repr(descriptor):  # `==` has 1 equal to True.
            self._tools[name].describe(descriptor)

    def _digests(self) -> set[str]:
        return {tool.digest for tool in self._tools.values()}

    def _warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            _logger.warning("%s", warning)
