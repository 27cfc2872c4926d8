"""An MCP server's tools, through the official SDK."""

import copy
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

lazy from mcp import Client
lazy from mcp.types import CallToolResult

from ledger.errors import BadInput, SpecledgerError, Unavailable
from speculation.running import invoke
from speculation.tools import Tool, Work
from speculation.values import as_json

_TIMEOUT_SECONDS = 60
_PAGES_MAX = 1_000


class McpToolError(SpecledgerError):
    """The server said that the call failed."""


class McpTool(Tool):
    """One tool of an MCP server.

    Only the policy can class it as a read: the server's own annotations count for nothing.
    """

    kind = "mcp"
    classes = ("PURE_READ", "ISOLATED_COMPUTE")

    def __init__(self, server: McpServer, descriptor: dict[str, Any]) -> None:
        self._server, self._own_name = server, descriptor["name"]
        super().__init__(f"{server.name}.{self._own_name}", descriptor)

    def describe(self, descriptor: Any) -> None:
        self.descriptor = descriptor
        super().describe(descriptor)

    async def refresh(self) -> None:
        """List the server's tools again before each early call: it need not announce a change."""
        await self._server.refresh()

    def work(self, arguments: Mapping[str, Any] | None = None, /, **keywords: Any) -> Work:
        named = as_json({**(arguments or {}), **keywords}, f"the arguments of {self.name}")
        versions = self._server.versions

        async def call(_: object = None) -> CallToolResult:
            result = await self._server.client.call_tool(self._own_name, copy.deepcopy(named))
            if result.is_error:
                raise McpToolError(f"{self.name} failed: {text_of(result)}")
            return result

        bound = versions and partial(invoke, versions, **named)
        return Work(tool=self, input=named, early=call, normally=call, versions=bound)


class McpServer(Mapping[str, McpTool]):
    """An MCP server's tools, keyed by the server's names for them."""

    def __init__(self, client: Client, name: str, versions: Callable[..., Any] | None) -> None:
        self.client, self.name, self.versions = client, name, versions
        self._tools: dict[str, McpTool] = {}

    async def refresh(self) -> None:
        listed: dict[str, Any] = {}
        cursor = None
        for _ in range(_PAGES_MAX):
            page = await self.client.list_tools(cursor=cursor, cache_mode="bypass")
            for tool in page.tools:
                listed[tool.name] = tool.model_dump(mode="json", by_alias=True, exclude_unset=True)
            if (cursor := page.next_cursor) is None:
                break
        for name in self._tools.keys() | listed.keys():
            if name not in self._tools:
                self._tools[name] = McpTool(self, listed[name])
            elif self._tools[name].descriptor != listed.get(name):
                self._tools[name].describe(listed.get(name))

    def __getitem__(self, name: str) -> McpTool:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._tools))

    def __len__(self) -> int:
        return len(self._tools)


@asynccontextmanager
async def connect(
    name: str, server: Any, *, versions: Callable[..., Any] | None = None
) -> AsyncIterator[McpServer]:
    """`server` is a command as a list of words, a URL, or whatever else the SDK's `Client` takes.

    `versions` takes a call's arguments, and gives the version of each thing that the server reads.
    """
    try:
        from mcp import Client, StdioServerParameters
    except ImportError:
        raise BadInput("MCP needs its extra: install `specledger[mcp]`") from None
    if isinstance(server, Sequence) and not isinstance(server, str):
        server = StdioServerParameters(command=str(server[0]), args=list(map(str, server[1:])))
    resources = AsyncExitStack()
    try:
        try:
            client = Client(server, read_timeout_seconds=_TIMEOUT_SECONDS)
            connected = McpServer(await resources.enter_async_context(client), name, versions)
            await connected.refresh()
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            raise Unavailable(f"cannot list the tools of the MCP server {name}: {cause}") from error
        yield connected
    finally:
        # The caller's error is not passed in, since the SDK would wrap it in a group.
        await resources.aclose()


def text_of(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if block.type == "text")
