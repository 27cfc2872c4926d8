"""Run hooks for the OpenAI Agents SDK."""

import asyncio
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from speculation.adapters.extras import require

require("agents", extra="openai-agents")

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    ModelResponse,
    RunContextWrapper,
    RunHooks,
    Tool,
    TResponseInputItem,
)
from agents.tool_context import ToolContext

from speculation.adapters.adapter import Adapter
from speculation.adapters.agent_run import AgentRun
from speculation.adapters.history import Acted, Event, Replied, Returned, Said, parsed_arguments
from speculation.adapters.openai_agents_run import Runner, current_runner
from speculation.adapters.openai_agents_tools import as_tool, guessing, intercept, interceptor_of

__all__ = ["Prefetch", "as_tool"]

_INERT_ITEMS = ("function_call", "function_call_output", "message", "reasoning")


class Prefetch(Adapter[RunContextWrapper[Any]], RunHooks[Any]):
    """Starts an agent's likely reads early. `run` and `principal` may take the context's wrapper.

    To add hooks of your own, subclass it and call `super()`.
    """

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        if (runner := current_runner()) is None:
            return
        run, events = self._run_of(runner, context), list(_events_in(input_items))
        runner.end_watched_calls()
        tools = [tool for tool in agent.tools if isinstance(tool, FunctionTool)]
        for tool in tools:
            intercept(tool)
        is_guarded, loop = self._is_guarded(agent), asyncio.get_running_loop()

        def begin_guessing() -> None:
            run.offer(
                (
                    run.tool(tool.qualified_name, tool, as_tool),
                    None if is_guarded else guessing(tool, context, loop),
                )
                for tool in tools
            )
            run.follow(events)

        runner.once_input_has_passed(begin_guessing)

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        runner = current_runner()
        if runner and any(item.type not in _INERT_ITEMS for item in response.output):
            self._run_of(runner, context).void()

    async def on_tool_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool
    ) -> None:
        if (runner := current_runner()) is None:
            return
        run, call_id = self._run_of(runner, context), getattr(context, "tool_call_id", None)
        if not (isinstance(tool, FunctionTool) and isinstance(context, ToolContext)):
            await runner.watch(tool, call_id, run.begin(tool.name, call_id, None))
            return
        own = run.tool(tool.qualified_name, tool, as_tool)
        arguments = parsed_arguments(context.tool_arguments)
        if interceptor := interceptor_of(tool):
            call = partial(run.call, own, call_id, arguments)
            runner.expect(interceptor, context.tool_arguments, call)
        else:
            await runner.watch(tool, call_id, run.begin(own, call_id, arguments))

    async def on_tool_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object
    ) -> None:
        if runner := current_runner():
            runner.end_watched_call(tool, getattr(context, "tool_call_id", None), result)

    async def on_handoff(
        self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]
    ) -> None:
        if runner := current_runner():
            run = self._run_of(runner, context)
            run.offer(())
            run.void()

    async def on_agent_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], output: Any
    ) -> None:
        if runner := current_runner():
            runner.end_watched_calls()
            await self.afinish_run(runner)

    def _run_of(self, runner: Runner, context: RunContextWrapper[Any]) -> AgentRun:
        end = partial(self.end_run, runner, may_rest=False)
        return self.run_of(
            runner, context, runner.conversation, context.context, partial(runner.at_end, end)
        )

    def _is_guarded(self, agent: Agent[Any]) -> bool:
        """A hook before a tool can refuse the call, by raising."""
        for hooks in (agent.hooks, self):
            if hooks is None or isinstance(hooks, self.harmless):
                continue
            if type(hooks).on_tool_start not in (AgentHooks.on_tool_start, Prefetch.on_tool_start):
                self.report_guard(hooks)
                return True
        return False


def _events_in(items: Iterable[Any]) -> Iterator[Event]:
    calls: dict[str, Any] = {}
    for item in (each if isinstance(each, dict) else vars(each) for each in items):
        kind, role = item.get("type") or "message", item.get("role")
        if kind not in _INERT_ITEMS:
            yield Acted(item.get("id") or item.get("call_id"))
        elif role == "user":
            yield Said(_text_of(item.get("content")))
        elif role == "assistant":
            yield Replied()
        elif kind == "function_call":
            calls[item["call_id"]] = item
        elif kind == "function_call_output" and (call := calls.get(item["call_id"])):
            arguments = parsed_arguments(call["arguments"]) or {}
            yield Returned(call["call_id"], call["name"], arguments, _text_of(item.get("output")))


def _text_of(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(part.get("text", "") for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""
