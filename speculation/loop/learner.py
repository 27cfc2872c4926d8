"""Tells the guesser what a session sees, in the moments when no caller is waiting."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ledger import Ledger
from ledger.errors import SpecledgerError
from speculation.learning.guesser import Guesser
from speculation.learning.habits import Habits
from speculation.learning.rules import short_name
from speculation.learning.thrift import BARS
from speculation.loop.limits import Backoff
from speculation.running import asking_ledger
from speculation.tools import Tool

_SHARE_SECONDS = 10

_logger = logging.getLogger("specledger")


class Shared(NamedTuple):
    """What the sessions of one open ledger have in common."""

    habits: Habits
    backoff: Backoff


_shared: WeakKeyDictionary[Ledger, Shared] = WeakKeyDictionary()


def shared_by(ledger: Ledger | None) -> Shared:
    new = Shared(Habits(), Backoff())
    return new if ledger is None else _shared.setdefault(ledger, new)


class Learner:
    def __init__(
        self,
        ledger: Ledger | None,
        habits: Habits,
        guess: Callable[[Tool, dict[str, Any], float], None],
    ) -> None:
        self._ledger, self._habits, self._guess = ledger, habits, guess
        self._tools: dict[str, Tool] = {}
        self._guesser = Guesser(habits, self._tools)
        self._names: dict[Tool | str, str] = {}
        self._news: list[Callable[[], object]] = []
        self._latest_context = copy_context()
        self._sharing: asyncio.Task[None] | None = None
        self._shared_at, self._patience_seconds = time.monotonic(), 0.0

    async def open(self, patience_seconds: float) -> None:
        self._patience_seconds = patience_seconds
        await self._share()

    async def close(self) -> None:
        self._catch_up()
        self._guesser.end()
        await self._share()

    def offer(self, tools: list[Tool]) -> None:
        """A transcript has a tool's short name, so rules use that unless two tools share it."""
        short = {tool: short_name(tool.name) for tool in tools}
        uses = Counter(short.values())
        self._names = {tool: name if uses[name] == 1 else tool.name for tool, name in short.items()}
        self._tools.clear()
        self._tools.update({self._names[tool]: tool for tool in tools})

    def begin(self) -> None:
        self._tell(self._guesser.begin)

    def heard(self, text: str) -> None:
        self._tell(partial(self._guesser.heard, text))

    def asked(self, tool: Tool | str, arguments: dict[str, Any]) -> None:
        self._tell(partial(self._guesser.asked, self._name_of(tool), arguments))

    def returned(self, tool: Tool | str, arguments: dict[str, Any], output: object) -> None:
        def tell() -> None:
            contents = output
            if isinstance(tool, Tool) and output is not None:
                contents = tool.contents(output)
            self._guesser.returned(self._name_of(tool), arguments, contents)

        self._tell(tell)

    def recall_words(self, text: str) -> None:
        self._tell(partial(self._guesser.recall_words, text))

    def recall_call(self, tool: Tool | str, arguments: dict[str, Any], contents: object) -> None:
        self._tell(partial(self._guesser.recall_call, self._name_of(tool), arguments, contents))

    def guess_again(self) -> None:
        """Its caller has the context variables of the session's start, which may have changed."""
        self._latest_context.copy().run(self._tell, lambda: None)

    def _name_of(self, tool: Tool | str) -> str:
        return self._names.get(tool) or short_name(tool if isinstance(tool, str) else tool.name)

    def _tell(self, news: Callable[[], object]) -> None:
        if self._ledger is not None:
            self._latest_context = copy_context()
            if not self._news:
                asyncio.get_running_loop().call_soon(lambda: self._latest_context.run(self._think))
            self._news.append(news)

    def _think(self) -> None:
        self._catch_up()
        for name, arguments, chance in self._guesser.likely(BARS[0]):
            if (tool := self._tools.get(name)) is not None:
                _try(partial(self._guess, tool, arguments, chance))
        if time.monotonic() > self._shared_at + _SHARE_SECONDS:
            self._shared_at = time.monotonic()
            self._sharing = asyncio.create_task(self._share())

    def _catch_up(self) -> None:
        news, self._news = self._news, []
        for each in news:
            _try(each)

    async def _share(self) -> None:
        if self._ledger is None:
            return
        try:
            sharing = asking_ledger(partial(self._habits.share, self._ledger))
            await asyncio.wait_for(sharing, self._patience_seconds)
        except (SpecledgerError, TimeoutError) as error:
            _logger.info("what was learned is not shared yet: %s", error)


def _try(step: Callable[[], object]) -> None:
    """Guessing looks into the application's own objects, and must never fail its calls."""
    try:
        step()
    except Exception as error:
        _logger.warning("guessing failed with %s", type(error).__name__)
