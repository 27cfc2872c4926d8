"""One `tools/call` of the client's, on its way through the session."""

import asyncio
import logging
from collections.abc import Callable

from speculation.loop.session import ToolSession
from speculation.mcp.messages import Message, as_object
from speculation.mcp.proxy.own_requests import OwnRequest
from speculation.mcp.proxy.speculator import ProxiedTool, require_success
from speculation.mcp.tools import contents_of
from speculation.values import is_same

_logger = logging.getLogger("specledger")


class ClientCall:
    def __init__(
        self,
        request: Message,
        alias: str,
        forward: Callable[[Message], asyncio.Future[Message]],
        to_client: Callable[[bytes], object],
    ) -> None:
        self.request, self._alias = request, alias
        self._arguments = as_object(request.params.get("arguments"))
        self._forward, self._to_client = forward, to_client
        self.is_forwarded = False
        # Set once the server has the call or a guess at it, so the next message may follow.
        self.is_placed = asyncio.Event()
        # Set once it is forwarded or over, so it cannot be sent after a later message.
        self.is_settled = asyncio.Event()

    def start(self, session: ToolSession, tool: ProxiedTool | None) -> None:
        """Eagerly, so that a read that was not guessed is sent at once."""
        self.task = asyncio.create_task(self._perform(session, tool), eager_start=True)

    def is_guessed_by(self, guess: OwnRequest) -> bool:
        return guess.tool == self.request.params["name"] and is_same(
            guess.message.params["arguments"], self._arguments
        )

    async def _perform(self, session: ToolSession, tool: ProxiedTool | None) -> None:
        async def normally() -> object:
            # The relay gives the client the answer, in its place among the server's messages.
            answer = await self._send()
            require_success(self._alias, answer)
            return answer if tool else contents_of(answer.result)

        try:
            output = await session.perform(tool or self._alias, self._arguments, normally)
            if isinstance(output, OwnRequest):
                self._serve(output)
        except Exception as error:
            if not self.is_forwarded:
                _logger.warning("%s runs without its session: %s", self._alias, error)
                self._send()
        finally:
            self._settle()

    def _send(self) -> asyncio.Future[Message]:
        self.is_forwarded = True
        self._settle()
        return self._forward(self.request)

    def _serve(self, guess: OwnRequest) -> None:
        answer = guess.answer.result().as_answer_to(self.request)
        for unshown in guess.logs:
            if unshown:
                self._to_client(unshown.pop())
        self._to_client(answer)

    def _settle(self) -> None:
        self.is_placed.set()
        self.is_settled.set()
