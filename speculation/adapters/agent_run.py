"""An agent's runs in one conversation: their session, tools, and how much history has been seen."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from itertools import takewhile
from typing import Any

from speculation.adapters.handover import Handover
from speculation.adapters.history import Acted, Event, History, Returned, Said
from speculation.adapters.hosted import HostedSession
from speculation.adapters.setting import Setting
from speculation.adapters.tools import FrameworkTool, Guessing
from speculation.loop.session import ToolSession

_RECALLED_MAX = 100


class AgentRun:
    def __init__(self, session: HostedSession, tripped: set[str], given: object) -> None:
        self.session, self._tripped, self._setting = session, tripped, Setting(given)
        self._is_resumed = False
        # A guess serves only the object that it was made of, which is kept so that its id is too.
        self._tools: dict[tuple[str, int], tuple[object, FrameworkTool]] = {}
        self._offered: dict[str, FrameworkTool] = {}
        self._history, self._is_following = History(), False
        # A sync agent makes parallel calls in threads.
        self._following = threading.Lock()
        self._performed: set[str | None] = set()

    def resume(self, given: object) -> None:
        """The conversation's next turn begins."""
        offered = set(self._offered.values())
        self._tools = {key: pair for key, pair in self._tools.items() if pair[1] in offered}
        if not self._setting.is_like_now(given):
            self.offer(())  # The tools are bound to the last turn's context.
            self.void()
        self._setting, self._is_resumed = Setting(given), True

    def tool[T](self, name: str, own: T, as_tool: Callable[[T], FrameworkTool]) -> FrameworkTool:
        """What stands for the framework's `own` tool in this run."""
        if (key := (name, id(own))) not in self._tools:
            self._tools.setdefault(key, (own, as_tool(own)))
        return self._tools[key][1]

    def offer(self, tools: Iterable[tuple[FrameworkTool, Guessing | None]]) -> None:
        """The tools that the model may call next, and how to guess each, if it may be guessed."""
        offered = dict(tools)
        for _, tool in list(self._tools.values()):
            tool.guess_by(offered.get(tool), self._tripped)
        self._offered = {tool.name: tool for tool in offered}
        self.session.tell(lambda session: session.offer(offered))

    def follow(self, events: Iterable[Event]) -> None:
        """Take in the conversation so far, of which only the news matters."""
        with self._following:
            events = list(events)
            if self._is_resumed and not self._history.is_continued_by(events):
                self.void()
                self._history, self._is_following = History(), False
                self._performed.clear()
            self._is_resumed = False
            news = self._history.news_in(events)
            recalled: list[Event] = []
            if not self._is_following:
                said = list(takewhile(lambda event: isinstance(event, Said), reversed(news)))
                recalled, news = news[: len(news) - len(said)], said[::-1]
                self._is_following = True
            if recalled or news:
                self.session.tell(lambda session: self._pass_on(session, recalled, news))

    def void(self) -> None:
        self.session.tell(ToolSession.void)

    def begin(
        self, tool: FrameworkTool | str, call_id: str | None, arguments: dict[str, Any] | None
    ) -> Handover:
        self._performed.add(call_id)
        if arguments and isinstance(tool, FrameworkTool):
            arguments = tool.less_defaults(arguments)
        handover = Handover()
        self.session.start(
            lambda session: handover.perform(session, tool, arguments), handover.step_aside
        )
        return handover

    async def call(
        self,
        tool: FrameworkTool | str,
        call_id: str | None,
        arguments: dict[str, Any] | None,
        normally: Callable[[], Awaitable[Any]],
    ) -> Any:
        with self.begin(tool, call_id, arguments) as handover:
            served = await asyncio.wrap_future(handover.verdict)
            return served.output if served else handover.returned(await normally())

    def _pass_on(self, session: ToolSession, recalled: list[Event], news: list[Event]) -> None:
        for event in recalled[-_RECALLED_MAX:]:
            if isinstance(event, Said):
                session.recall_words(event.text)
            elif isinstance(event, Returned):
                tool = self._offered.get(event.tool)
                contents = tool.recalled(event.contents) if tool else event.contents
                session.recall_call(tool or event.tool, event.arguments, contents)
        for event in news:
            if isinstance(event, Said):
                session.heard(event.text)
            elif isinstance(event, Acted) or (
                isinstance(event, Returned) and event.call_id not in self._performed
            ):
                session.void()
