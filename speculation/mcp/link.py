"""A connection to a server, which carries messages without reading more of them than it must."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from ledger.errors import BadInput
from speculation.mcp.messages import Id, Message
lazy from speculation.mcp.http_link import HttpLink
lazy from speculation.mcp.stdio_link import StdioLink

# A URL, or a command as its words.
type Address = str | Sequence[str]
# It also gets the id of the request that drew the message, if the transport tells.
type Receiver = Callable[[Message, Id | None], object]


class Link(Protocol):
    # Done once the server is gone, with the exit status that stands for that.
    ended: asyncio.Future[int]

    def send(self, message: Message, *, is_ordered: bool = True) -> None:
        """Ordered messages reach the server in order, and wait for no other."""

    def end_input(self) -> None:
        """Nothing more will be sent."""

    def terminate(self) -> None:
        """Do not wait for the server to finish its work."""

    async def close(self) -> None: ...


async def open_link(address: Address, headers: Mapping[str, str], receive: Receiver) -> Link:
    if isinstance(address, str):
        return HttpLink(address, headers, receive)
    if headers:
        raise BadInput("headers are for a server at a URL, and this one is a command")
    return await StdioLink.start(address, receive)
