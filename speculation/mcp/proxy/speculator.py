"""What the session may guess on this connection, and how a guess is made."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from typing import Any

from ledger.errors import SpecledgerError, Unavailable
from speculation.loop.session import ToolSession
from speculation.mcp.catalog import Catalog
from speculation.mcp.messages import VERSION_KEY, Fields, Message
from speculation.mcp.proxy.own_requests import OwnRequest, OwnRequests
from speculation.mcp.tools import McpToolError, ServerTool, contents_of
from speculation.running import Background
from speculation.tickets import NotSpeculated
from speculation.tools import READ_CLASSES, Work
from speculation.values import as_json

_LIST_FRESH_SECONDS = 5
_FIRST_LIST_SECONDS = 1
# What a client says of itself in each request. A guess says the same.
_ENVELOPE = {
    VERSION_KEY,
    "io.modelcontextprotocol/clientInfo",
    "io.modelcontextprotocol/clientCapabilities",
    "io.modelcontextprotocol/logLevel",
}
# These only label a call, and cannot change its answer.
_LABELS = {"progressToken", "traceparent", "tracestate", "claudecode/toolUseId"}
_FOREIGN_CALL = "a call with more to it than its arguments"

_logger = logging.getLogger("specledger")


class ProxiedTool(ServerTool):
    """Its output is the server's `Message`, or for a guess the `OwnRequest` that has it."""

    def __init__(self, speculator: Speculator, server: str, descriptor: Fields) -> None:
        self._speculator = speculator
        super().__init__(server, descriptor)

    @property
    def is_known_to_read(self) -> bool:
        entry = self.last_entry
        is_allowed = entry and entry.digest == self.digest and entry.tool_class in READ_CLASSES
        return self.claims_to_read or bool(is_allowed)

    async def refresh(self) -> None:
        await self._speculator.tools.refresh_if_stale()

    def work(self, /, **arguments: Any) -> Work:
        named = as_json(arguments, f"the arguments of {self.name}")
        return Work(
            tool=self,
            input=named,
            early=lambda _: self._speculator.guess(self, named),
            normally=None,
        )

    def contents(self, output: Message | OwnRequest) -> object:
        answer = output.answer.result() if isinstance(output, OwnRequest) else output
        return contents_of(answer.result)


class Speculator:
    def __init__(self, name: str, own: OwnRequests, on_guess: Callable[[], object]) -> None:
        self.session: ToolSession | None = None
        self.tools = Catalog(
            name,
            self._page_at,
            lambda descriptor: ProxiedTool(self, name, descriptor),
            fresh_seconds=_LIST_FRESH_SECONDS,
            on_change=self._start_afresh,
        )
        self._own, self._on_guess = own, on_guess
        self._envelope: Fields = {}
        self._pauses: set[Hashable] = set()
        self._barred: set[str] = set()
        self._listings = Background()
        self._has_listed = False

    def use(self, session: ToolSession | None) -> None:
        self.session = session
        self._offer()

    def void(self) -> None:
        if self.session is not None:
            self.session.void()

    def pause(self, reason: Hashable) -> None:
        """Guess nothing until `resume`, as during a write that the session cannot see."""
        self._pauses.add(reason)
        self._start_afresh()

    def resume(self, reason: Hashable) -> None:
        if reason in self._pauses:
            self._pauses.remove(reason)
            self._offer()

    def bar(self, tool: str) -> None:
        """Stop guessing a tool that asks things of the client."""
        self._barred.add(tool)
        self._offer()

    def note_envelope(self, request: Message) -> None:
        envelope = {key: value for key, value in request.meta.items() if key in _ENVELOPE}
        if envelope != self._envelope:
            self._envelope = envelope
            self.tools.expire()
            self.void()

    def note_call(self, call: Message) -> None:
        """Drop the guesses if none could stand for this call. Its like will probably follow."""
        is_plain = (
            call.params.keys() <= {"name", "arguments", "_meta"}
            and call.meta.keys() <= _ENVELOPE | _LABELS
            and isinstance(call.params.get("arguments", {}), dict)
        )
        (self.resume if is_plain else self.pause)(_FOREIGN_CALL)

    def list_soon(self) -> asyncio.Future[None]:
        return self._listings.start(self._list())

    async def tool_named(self, name: str) -> ProxiedTool | None:
        """A client that has cached the list may make a call before the proxy has seen it."""
        if not (self.tools or self._has_listed):
            self._has_listed = True
            await asyncio.wait([self.list_soon()], timeout=_FIRST_LIST_SECONDS)
        tool = self.tools.get(name)
        return tool if tool and tool.descriptor is not None else None

    async def guess(self, tool: ProxiedTool, arguments: Fields) -> OwnRequest:
        if tool.own_name in self._barred:
            raise NotSpeculated("needs_input")
        asyncio.get_running_loop().call_soon(self._on_guess)
        request = await self._ask("tools/call", name=tool.own_name, arguments=arguments)
        answer = request.answer.result()
        require_success(tool.name, answer)
        if answer.result.get("resultType", "complete") != "complete" or "task" in answer.result:
            self.bar(tool.own_name)
            raise NotSpeculated("not_final")
        return request

    async def _list(self) -> None:
        try:
            await self.tools.refresh_if_stale()
        except SpecledgerError as error:
            _logger.warning("not guessing: %s", error)

    async def _page_at(self, cursor: str | None) -> Fields:
        request = await self._ask("tools/list", **({} if cursor is None else {"cursor": cursor}))
        if "tools" not in (page := request.answer.result().result):
            raise Unavailable(f"{self.tools.name} did not list its tools")
        return page

    async def _ask(self, method: str, **params: object) -> OwnRequest:
        meta = {"_meta": self._envelope} if self._envelope else {}
        return await self._own.ask(method, params | meta)

    def _start_afresh(self) -> None:
        self.void()
        self._offer()

    def _offer(self) -> None:
        if self.session is not None:
            tools = () if self._pauses else self.tools.values()
            self.session.offer(tool for tool in tools if tool.own_name not in self._barred)


def require_success(tool: str, answer: Message) -> None:
    """The session tells a write that may yet land from a refused one by the error's type."""
    if answer.is_lost_answer:
        raise ConnectionError(f"the answer of {tool} was lost")
    if not isinstance(answer.fields.get("result"), dict) or answer.result.get("isError"):
        raise McpToolError(f"{tool} failed")
