"""Running a Pydantic AI tool out of its run's sight."""

import asyncio
import inspect
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic_ai import RunContext, Tool, ToolDefinition, ToolReturn, _usage_attribution
from pydantic_ai._run_context import _CURRENT_RUN_CONTEXT, _TOOL_FUNCTION_RUN_CONTEXT
from pydantic_ai.toolsets import ToolsetTool

from speculation.adapters.tools import FrameworkTool, Guessing, on_loop
from speculation.adapters.tripwire import Tripwire
from speculation.running import in_thread

_CONSTANT = ("conversation_id", "deps", "user_id")


class PydanticAITool(FrameworkTool):
    def contents(self, output: Any) -> object:
        return output.return_value if isinstance(output, ToolReturn) else output


def as_tool(tool: Tool[Any] | ToolDefinition | Callable[..., Any]) -> FrameworkTool:
    """The tool as the ledger knows it, for `as_tool(get_user).policy(evidence)`."""
    if not isinstance(tool, ToolDefinition):
        tool = (tool if isinstance(tool, Tool) else Tool(tool)).tool_def
    return PydanticAITool(tool.name, tool.parameters_json_schema)


def guessing(
    function: Tool[Any],
    tool: ToolsetTool[Any],
    ctx: RunContext[Any],
    loop: asyncio.AbstractEventLoop,
) -> Guessing:
    schema = function.function_schema

    async def guess(arguments: dict[str, Any], wire: Tripwire) -> Any:
        stand_in = wire.stand_in("ctx", **{name: getattr(ctx, name) for name in _CONSTANT})
        # A guess is a task of its own, so these do not reach the agent.
        _CURRENT_RUN_CONTEXT.set(stand_in)
        _TOOL_FUNCTION_RUN_CONTEXT.set(None)
        _usage_attribution._active.set(None)
        valid = tool.args_validator.validate_json(
            json.dumps(arguments), context=ctx.validation_context
        )
        positional, keywords = schema._call_args(valid, stand_in)
        call = partial(schema.function, *positional, **keywords)
        async with asyncio.timeout(tool.tool_def.timeout):
            if schema.is_async:
                return await on_loop(loop, call)
            output = await in_thread(call)
            return await on_loop(loop, lambda: output) if inspect.isawaitable(output) else output

    return guess
