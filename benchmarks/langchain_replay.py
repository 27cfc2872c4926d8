"""Replays recorded conversations through LangChain, with and without the middleware."""

import asyncio
import time
from collections import deque
from typing import Any
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from recorded_backend import READS, Backend

from speculation.adapters.langchain import Prefetch, as_tool
from speculation.learning.transcripts import Asked, Returned, Said

READ_SECONDS = 0.2
THOUGHT_SECONDS = 0.3
AT_ONCE = 10


class Replay:
    """A read's wait runs from the model's request to its next turn, framework included."""

    def __init__(self, happenings):
        self.left = deque(each for each in happenings if not isinstance(each, Asked))
        self.backend, self.waits, self._asked = Backend(happenings, READ_SECONDS), [], None

    async def reply(self, messages):
        if self._asked is not None:
            (call, asked_at), self._asked = self._asked, None
            if call.tool.startswith(READS):
                self.waits.append(time.perf_counter() - asked_at)
                assert messages[-1].text == call.output
            self.backend.move_on(call)
        await asyncio.sleep(THOUGHT_SECONDS)
        if not (self.left and isinstance(self.left[0], Returned)):
            return AIMessage("Done.")
        self._asked = (call := self.left.popleft()), time.perf_counter()
        request = {"name": call.tool, "args": call.arguments, "id": f"call-{len(messages)}"}
        return AIMessage("", tool_calls=[request])


class Model(BaseChatModel):
    replay: Any
    _llm_type = "recorded"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, *_, **__):
        raise NotImplementedError("the replay is async")

    async def _agenerate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=await self.replay.reply(messages))])


def tools_of(backend, names):
    schema = {"type": "object", "properties": {}}
    return [
        StructuredTool(name=name, args_schema=schema, coroutine=backend.function(name))
        for name in names
    ]


async def wait_per_read(conversations, names, middleware):
    room, waits = asyncio.Semaphore(AT_ONCE), []

    async def converse(replay, agent):
        messages, config = [], {"configurable": {"thread_id": uuid4().hex}}
        async with room:
            while replay.left:
                said = replay.left.popleft()
                assert isinstance(said, Said)
                state = await agent.ainvoke({"messages": [*messages, said.text]}, config)
                messages = state["messages"]
        waits.extend(replay.waits)

    replays = list(map(Replay, conversations))
    agents = [
        create_agent(Model(replay=each), tools_of(each.backend, names), middleware=middleware)
        for each in replays
    ]
    await asyncio.gather(*map(converse, replays, agents, strict=True))
    calls = sum(replay.backend.calls.total() for replay in replays)
    return sum(waits) / len(waits), calls / len(waits) - 1


async def time_waiting(ledger, conversations, names):
    reads = tools_of(Backend([]), [name for name in names if name.startswith(READS)])
    ledger.publish_policy([as_tool(tool).policy({"test": "it reads"}) for tool in reads])
    before, _ = await wait_per_read(conversations, names, [])
    after, wasted = await wait_per_read(conversations, names, [Prefetch(ledger, principal="user")])
    times = f"{before * 1000:.0f} ms for each read, then {after * 1000:.0f}"
    return f"{times}: down {1 - after / before:.1%}, with {wasted:.2f} wasted"
