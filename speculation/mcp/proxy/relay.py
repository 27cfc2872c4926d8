"""Passes messages between the client and the server, and `tools/call` through the session."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ledger.model.commands import TEXT_LENGTH_MAX
from speculation.mcp.link import Link
from speculation.mcp.messages import TOOLS_CHANGED, Id, Message, as_list, well_formed
from speculation.mcp.proxy import effects
from speculation.mcp.proxy.calls import ClientCall
from speculation.mcp.proxy.own_requests import OwnRequests
from speculation.mcp.proxy.screen import Screen
from speculation.mcp.proxy.speculator import Speculator

# A write that was given up on may still land.
_DOUBT_SECONDS = 60
# No answer is due soon to these, and they draw no request from the server.
_IDLE_METHODS = ("ping", "subscriptions/listen")


class _Forwarded(NamedTuple):
    request: Message
    answer: asyncio.Future[Message]
    sent_at: float


class Relay:
    link: Link

    def __init__(
        self,
        name: str,
        to_client: Callable[[bytes], object],
        wait_for_session: Callable[[], Awaitable[object]],
    ) -> None:
        self._name, self._to_client, self._wait_for_session = name, to_client, wait_for_session
        self._own = OwnRequests(self._send_own)
        self.speculator = Speculator(name, self._own, self._place_guessed_calls)
        self._screen = Screen(
            self._own,
            is_client_waiting=lambda: bool(self._awaited() or self._tasks),
            show=self._show,
            answer=self._send_own,
            bar=self.speculator.bar,
        )
        self._forwarded: dict[Id, _Forwarded] = {}
        self._calls: set[ClientCall] = set()
        self._tasks: set[str] = set()

    async def from_client(self, message: Message) -> None:
        """Returns once the next message cannot overtake this one."""
        if message.method in ("tools/call", "tools/list"):
            self.speculator.note_envelope(message)
        name = message.params.get("name")
        if message.method == "tools/call" and message.id is not None and isinstance(name, str):
            await self._call(message, name)
        elif message.cancelled_id is not None:
            self._cancel(message, message.cancelled_id)
        elif effects.may_write(message):
            await self._settle_calls()
            self._forward_write(message)
        else:
            self._forward(message)

    def from_server(self, message: Message, drawn_by: Id | None) -> None:
        if self._own.owns(message.answered_id):
            self._own.take_answer(message)
        elif message.method is None:
            self._to_client(message.line)
            self._take_answer(message)
        else:
            if message.method == TOOLS_CHANGED:
                self.speculator.tools.expire()
                if self.speculator.tools:
                    self.speculator.list_soon()
            if effects.tells_of_change(message):
                self.speculator.void()
            self._follow_tasks(message, None)
            self._screen.take(message, drawn_by)

    async def end_input(self) -> None:
        """The client has no more to say, but may still be reading the answers."""
        self.speculator.pause("the end")
        await self._settle_calls()
        await asyncio.sleep(0)  # The guesses send their cancellations.
        self.link.end_input()
        if awaited := self._awaited():
            await asyncio.wait([each.answer for each in awaited])

    async def abandon_calls(self) -> None:
        self.speculator.pause("the end")
        await asyncio.sleep(0)  # A call that has just been answered is not cancelled.
        for call in self._calls:
            call.task.cancel()
        await asyncio.gather(*(call.task for call in self._calls), return_exceptions=True)

    async def _call(self, request: Message, name: str) -> None:
        tool = await self.speculator.tool_named(name)
        await self._wait_for_session()
        if not (tool and tool.is_known_to_read):
            await self._settle_calls()
        if (session := self.speculator.session) is None:
            self._forward_write(request)
            return
        self.speculator.note_call(request)
        # The ledger would refuse to record a name that is too long, or is not valid text.
        alias = well_formed(f"{self._name}.{name}")[:TEXT_LENGTH_MAX]
        call = ClientCall(request, alias, self._forward, self._to_client)
        call.start(session, tool)
        self._calls.add(call)
        call.task.add_done_callback(lambda _: self._calls.discard(call))
        self._place_guessed_calls()
        await call.is_placed.wait()

    def _place_guessed_calls(self) -> None:
        for call in self._calls:
            if any(map(call.is_guessed_by, self._own.running_guesses())):
                call.is_placed.set()

    async def _settle_calls(self) -> None:
        """A call whose guess fails is sent late, and must not come after a write that followed it.

        Waiting for the guess could hold the write up for long, so the call is sent now instead.
        """
        for call in [call for call in self._calls if not call.is_settled.is_set()]:
            for guess in filter(call.is_guessed_by, self._own.running_guesses()):
                guess.give_up("write")
            await call.is_settled.wait()

    def _cancel(self, notice: Message, id: Id) -> None:
        call = next((call for call in self._calls if call.request.id == id), None)
        if call is not None:
            call.task.cancel()
        if call is None or call.is_forwarded:
            self.link.send(notice)
        if self._forwarded.pop(id, None) is not None:
            self._resume_after_doubt(id)

    def _forward_write(self, message: Message) -> None:
        if message.is_batch:  # Its answers are not followed, so it never counts as over.
            self.speculator.pause("a batch")
        elif message.request_id is not None:
            self.speculator.pause(("request", message.request_id))
        else:
            self.speculator.void()
        self._forward(message)

    def _forward(self, message: Message) -> asyncio.Future[Message]:
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        if message.request_id is not None:
            self._forwarded[message.request_id] = _Forwarded(message, answer, time.monotonic())
        self.link.send(message)
        return answer

    def _take_answer(self, answer: Message) -> None:
        if answer.id is None or (forwarded := self._forwarded.pop(answer.id, None)) is None:
            return
        request = forwarded.request
        self._follow_tasks(answer, request)
        if answer.is_lost_answer:
            self._resume_after_doubt(answer.id)
        else:
            self.speculator.resume(("request", answer.id))
        if request.method == "tools/list" and "tools" in answer.result:
            self._take_page(forwarded, answer)
        if not forwarded.answer.done():
            forwarded.answer.set_result(answer)

    def _take_page(self, listing: _Forwarded, page: Message) -> None:
        if listing.request.params.get("cursor") is not None:
            return
        if page.result.get("nextCursor") is None:
            self.speculator.tools.adopt(as_list(page.result["tools"]), listing.sent_at)
        else:
            self.speculator.tools.expire()
            self.speculator.list_soon()

    def _follow_tasks(self, message: Message, request: Message | None) -> None:
        """A task goes on working after its call has been answered."""
        for task, is_running in effects.tasks_in(message, request):
            if is_running:
                self._tasks.add(task)
                self.speculator.pause(("task", task))
            else:
                self._tasks.discard(task)
                self.speculator.resume(("task", task))

    def _resume_after_doubt(self, id: Id) -> None:
        loop = asyncio.get_running_loop()
        loop.call_later(_DOUBT_SECONDS, self.speculator.resume, ("request", id))

    def _show(self, message: Message) -> None:
        self._to_client(message.line)

    def _send_own(self, message: Message) -> None:
        self.link.send(message, is_ordered=False)

    def _awaited(self) -> list[_Forwarded]:
        forwarded = self._forwarded.values()
        return [each for each in forwarded if each.request.method not in _IDLE_METHODS]
