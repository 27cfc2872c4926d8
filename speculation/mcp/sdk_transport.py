"""The SDK's client over one of our links, so that it sees a server just as the proxy does.

The SDK's own transports give up on a long call, a large event, or a list with one broken string.
"""

import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from speculation.mcp.link import Address, open_link
from speculation.mcp.messages import Message, well_formed
from speculation.running import uninterrupted


@asynccontextmanager
async def transport_to(address: Address, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    arriving, arrived = anyio.create_memory_object_stream[SessionMessage](math.inf)
    leaving, left = anyio.create_memory_object_stream[SessionMessage](math.inf)

    def receive(message: Message, _: object) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ValueError):
            arriving.send_nowait(_for_the_sdk(message))

    async def send() -> None:
        async for each in left:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            link.send(Message.read(line.encode()))

    with arriving, arrived, leaving, left:
        link = await open_link(address, headers, receive)
        link.ended.add_done_callback(lambda _: arriving.close())
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(send)
                try:
                    yield arrived, leaving
                finally:
                    leaving.close()
        finally:
            with anyio.CancelScope(shield=True):
                await uninterrupted(link.close())


def _for_the_sdk(message: Message) -> SessionMessage:
    try:
        parsed = jsonrpc_message_adapter.validate_python(well_formed(message.fields), by_name=False)
    except ValueError, RecursionError:
        if message.answered_id is None:
            raise ValueError("it is not JSON-RPC") from None
        # Calls have no time limit, so the caller would wait for ever.
        return _for_the_sdk(Message.error(message.id, "the server's answer is not JSON-RPC"))
    return SessionMessage(parsed)
