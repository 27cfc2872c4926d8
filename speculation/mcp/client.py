"""An MCP server's tools, through the official SDK."""

import asyncio
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

lazy from mcp import Client, MCPError
lazy from mcp.types import CallToolResult, ListToolsResult
lazy from mcp_types.methods import validate_server_result

from ledger.errors import BadInput, Unavailable
from speculation.exact import exact_json
from speculation.mcp.catalog import LISTING_SECONDS_MAX, Catalog
from speculation.mcp.messages import TOOLS_CHANGED, Fields, as_list
from speculation.mcp.tools import McpToolError, ServerTool, contents_of
from speculation.running import invoke
from speculation.tools import Work
lazy from speculation.mcp.sdk_transport import transport_to

_LIST_FRESH_SECONDS = 1


class McpTool(ServerTool):
    """One tool of an MCP server."""

    def __init__(self, server: McpServer, descriptor: dict[str, Any]) -> None:
        self._server = server
        super().__init__(server.name, descriptor)

    async def refresh(self) -> None:
        await self._server.refresh_if_stale()

    def work(self, arguments: Mapping[str, Any] | None = None, /, **keywords: Any) -> Work:
        named = exact_json({**(arguments or {}), **keywords}, f"the arguments of {self.name}")
        versions = self._server.versions

        async def call(_: object = None) -> CallToolResult:
            result = await self._server.client.call_tool(self.own_name, copy.deepcopy(named))
            if result.is_error:
                raise McpToolError(f"{self.name} failed: {text_of(result)}")
            return result

        bound = versions and partial(invoke, versions, **named)
        return Work(tool=self, input=named, early=call, normally=call, versions=bound)

    def contents(self, output: CallToolResult) -> object:
        return contents_of(output.model_dump(mode="json", by_alias=True))


class McpServer(Catalog[McpTool]):
    """An MCP server's tools, keyed by the server's names for them."""

    def __init__(self, server: Any, name: str, versions: Callable[..., Any] | None) -> None:
        new_tool = partial(McpTool, self)
        super().__init__(name, self._page_at, new_tool, fresh_seconds=_LIST_FRESH_SECONDS)
        self.client = Client(server, message_handler=self._hear, middleware=[self._sift])
        self.versions = versions

    async def listen_for_changes(self) -> None:
        """From 2026-07-28, a server announces a change only to a client that has asked."""
        tools = self.client.server_capabilities.tools
        if self.client.session.discover_result is not None and tools and tools.list_changed:
            with suppress(MCPError, RuntimeError):  # The list still goes stale with age.
                async with self.client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self.expire()

    async def _page_at(self, cursor: str | None) -> Fields:
        page = await self.client.list_tools(cursor=cursor, cache_mode="bypass")
        return page.model_dump(mode="json", by_alias=True, exclude_unset=True)

    async def _hear(self, message: object) -> None:
        if getattr(message, "method", None) == TOOLS_CHANGED:
            self.expire()

    async def _sift(self, request: Any, send: Callable[[Any], Awaitable[Fields]]) -> Fields:
        """The SDK refuses a whole page for one tool that breaks the protocol's schema."""
        page = await send(request)
        if request.method != "tools/list" or not as_list(page.get("tools")):
            return page
        return page | {"tools": [tool for tool in page["tools"] if self._is_valid(tool, page)]}

    def _is_valid(self, tool: object, page: Fields) -> bool:
        alone = page | {"tools": [tool]}
        try:
            validate_server_result("tools/list", self.client.protocol_version, alone)
            ListToolsResult.model_validate(alone, by_name=False).model_dump(mode="json")
        except ValueError:
            self.leave_out(tool, "it does not fit the protocol's schema")
            return False
        return True


@asynccontextmanager
async def connect(
    name: str,
    server: Any,
    *,
    versions: Callable[..., Any] | None = None,
    headers: Mapping[str, str] | None = None,
) -> AsyncIterator[McpServer]:
    """`server` is a command as a list of words, a URL, or whatever else the SDK's `Client` takes.

    `versions` takes a call's arguments, and gives the version of each thing that the server reads.
    `headers` go with each request to a URL.
    """
    if find_spec("mcp") is None:
        raise BadInput("MCP needs its extra: install `specledger[mcp]`")
    if headers and not isinstance(server, str):
        raise BadInput("headers are for a server at a URL")
    if isinstance(server, Sequence):
        address = server if isinstance(server, str) else list(map(str, server))
        server = transport_to(address, headers or {})
    resources = AsyncExitStack()
    try:
        try:
            connected = McpServer(server, name, versions)
            async with asyncio.timeout(LISTING_SECONDS_MAX):
                await resources.enter_async_context(connected.client)
            listening = asyncio.create_task(connected.listen_for_changes())
            resources.push_async_callback(_stop, listening)
            await connected.refresh()
        except BadInput:
            raise
        except Exception as error:
            problem = _cause_of(error)
            raise Unavailable(
                f"cannot list the tools of the MCP server {name}: {problem}"
            ) from error
        yield connected
    finally:
        # The caller's error is not passed in, since the SDK would wrap it in a group.
        await resources.aclose()


def text_of(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if block.type == "text")


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


def _cause_of(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return "it did not answer in time" if isinstance(error, TimeoutError) else str(error)
