"""The proxy's life, from starting the server to leaving nothing behind."""

import asyncio
import signal
from collections.abc import Mapping
from contextlib import suppress

from speculation.mcp.link import Address, Link, open_link
from speculation.mcp.messages import Message
from speculation.mcp.proxy.client_pipes import ClientPipes
from speculation.mcp.proxy.keeper import Keeper
from speculation.mcp.proxy.relay import Relay

_LAST_ANSWERS_SECONDS = 30
_FLUSH_SECONDS = 5


async def serve(name: str, server: Address, headers: Mapping[str, str], keeper: Keeper) -> int:
    """Relay until the client or the server has gone, and give the server's exit status."""
    loop = asyncio.get_running_loop()
    has_signal = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, has_signal.set)
    client = ClientPipes()
    relay = Relay(name, client.send, keeper.wait_for_session)
    link = relay.link = await open_link(server, headers, relay.from_server)
    signalled = asyncio.create_task(_terminate_on(has_signal, link))
    keeping = asyncio.create_task(keeper.keep(relay.speculator.use))
    relaying = asyncio.create_task(_relay_input(client, relay))
    try:
        ends = (keeping, relaying, link.ended, signalled)
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    finally:
        relaying.cancel()
        await relay.abandon_calls()
        keeping.cancel()
        await asyncio.gather(link.close(), asyncio.wait([keeping, relaying]))
        with suppress(TimeoutError):
            await asyncio.wait_for(client.flush(), _FLUSH_SECONDS)
    for task in (keeping, relaying):
        if not task.cancelled():
            task.result()
    return link.ended.result() if link.ended.done() else 0


async def _terminate_on(has_signal: asyncio.Event, link: Link) -> None:
    await has_signal.wait()
    link.terminate()


async def _relay_input(client: ClientPipes, relay: Relay) -> None:
    while (line := await client.receive()) is not None:
        await relay.from_client(Message.read(line))
    with suppress(TimeoutError):
        await asyncio.wait_for(relay.end_input(), _LAST_ANSWERS_SECONDS)
