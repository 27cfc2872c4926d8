"""A capability for Pydantic AI's `Agent`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from speculation.adapters.extras import require

require("pydantic_ai", extra="pydantic-ai")

from pydantic_ai import RunContext, Tool, messages
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from speculation.adapters.adapter import Adapter
from speculation.adapters.agent_run import AgentRun
from speculation.adapters.history import Acted, Event, Replied, Returned, Said, parsed_arguments
from speculation.adapters.pydantic_ai_guards import guard_of_run, unguarded_function
from speculation.adapters.pydantic_ai_tools import PydanticAITool, as_tool, guessing
from speculation.adapters.tools import FrameworkTool, Guessing

__all__ = ["Prefetch", "as_tool"]

# Innermost, so that every other hook still sees a call that is served from a guess.
_ORDERING = CapabilityOrdering(position="innermost")


class Prefetch(Adapter[RunContext[Any]], AbstractCapability[Any]):
    """Starts an agent's likely reads early. `run` and `principal` may take the `RunContext`."""

    @classmethod
    def get_serialization_name(cls) -> None:
        """An open ledger has no place in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return _ORDERING

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return _OneRun(self)


class _OneRun(AbstractCapability[Any]):
    def __init__(self, adapter: Prefetch) -> None:
        self._adapter, self._key = adapter, object()
        # The toolset within ours, and its tools, as of this step.
        self.toolset: AbstractToolset[Any] | None = None
        self.tools: dict[str, ToolsetTool[Any]] = {}

    def get_ordering(self) -> CapabilityOrdering:
        return _ORDERING

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Serving(toolset, self)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[Any]]) -> Any:
        may_rest = False
        try:
            result, may_rest = await handler(), True
        finally:
            await self._adapter.afinish_run(self._key, may_rest=may_rest)
        return result

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[messages.ModelResponse]],
    ) -> messages.ModelResponse:
        run = self.run_in(ctx)
        run.offer(self._offers(run, ctx, request_context))
        run.follow(_events_in(request_context.messages))
        response = await handler(request_context)
        run.follow(_events_in([*request_context.messages, response]))
        return response

    def run_in(self, ctx: RunContext[Any]) -> AgentRun:
        return self._adapter.run_of(self._key, ctx, ctx.conversation_id, [ctx.deps, ctx.user_id])

    def _offers(
        self, run: AgentRun, ctx: RunContext[Any], request: ModelRequestContext
    ) -> Iterator[tuple[FrameworkTool, Guessing | None]]:
        harmless = (_OneRun, *self._adapter.harmless)
        if guard := guard_of_run(ctx, harmless):
            self._adapter.report_guard(guard)
        shown = {each.name for each in request.model_request_parameters.function_tools}
        for name, tool in self.tools.items():
            assert self.toolset is not None
            function = unguarded_function(self.toolset, tool, harmless)
            if function is None or guard or name not in shown:
                yield self.stand_in(run, tool, function), None
            else:
                loop = asyncio.get_running_loop()
                yield self.stand_in(run, tool, function), guessing(function, tool, ctx, loop)

    def stand_in(
        self, run: AgentRun, tool: ToolsetTool[Any], function: Tool[Any] | None = None
    ) -> FrameworkTool:
        """Definitions are made anew for each step, so the validator says which tool this is."""
        name, schema = tool.tool_def.name, tool.tool_def.parameters_json_schema
        return run.tool(
            name,
            tool.args_validator,
            lambda _: PydanticAITool(name, schema, function and function.function),
        )


@dataclass
class _Serving(WrapperToolset[Any]):
    capability: _OneRun

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        self.capability.toolset, self.capability.tools = self.wrapped, tools
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        run, call = self.capability.run_in(ctx), ctx._tool_call
        # A guess has the model's own arguments, before validation gives them other types.
        arguments = parsed_arguments(call.args) if call and call.tool_name == name else None
        return await run.call(
            self.capability.stand_in(run, tool),
            ctx.tool_call_id,
            arguments,
            lambda: self.wrapped.call_tool(name, tool_args, ctx, tool),
        )


def _events_in(history: Sequence[messages.ModelMessage]) -> Iterator[Event]:
    arguments: dict[str, object] = {}
    for part in (part for message in history for part in message.parts):
        if isinstance(part, messages.UserPromptPart):
            contents = [part.content] if isinstance(part.content, str) else part.content
            texts = (getattr(each, "content", each) for each in contents)
            yield Said("\n".join(text for text in texts if isinstance(text, str)))
        elif isinstance(part, messages.TextPart):
            yield Replied()
        elif isinstance(part, messages.ToolCallPart):
            arguments[part.tool_call_id] = part.args
            yield Replied()
        elif isinstance(part, messages.ToolReturnPart):
            given = parsed_arguments(arguments.get(part.tool_call_id)) or {}
            yield Returned(part.tool_call_id, part.tool_name, given, part.content)
        elif isinstance(part, messages.NativeToolCallPart):
            yield Acted(part.tool_call_id)
