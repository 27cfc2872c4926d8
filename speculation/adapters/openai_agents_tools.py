"""Getting between the SDK and a function tool, and running one out of its run's sight."""

import ast
import asyncio
import functools
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from agents import FunctionTool, RunContextWrapper, ToolOutputText, function_tool
from agents.run_internal.agent_tool_configuration import _current_run
from agents.run_internal.guardrails import _input_guardrail_tool_gate
from agents.run_internal.run_cancellation import _scope
from agents.tool import _SYNC_FUNCTION_TOOL_MARKER, _FailureHandlingFunctionToolInvoker
from agents.tracing.scope import Scope
from agents.tracing.traces import NoOpTrace
from agents.usage import _span_usage_scopes

from speculation.adapters.openai_agents_run import current_runner
from speculation.adapters.tools import FrameworkTool, Guessing, on_loop
from speculation.adapters.tripwire import Tripwire
from speculation.running import in_thread

type Invoke = Callable[[Any, str], Awaitable[Any]]

_REPR_LENGTH_MAX = 2**16
# An interceptor's attribute that is itself, since `functools.wraps` copies it to any wrapper.
_MARK = "_specledger_interceptor"


class OpenAIAgentsTool(FrameworkTool):
    def contents(self, output: Any) -> object:
        if isinstance(output, dict) and output.get("type") == "text":
            return output.get("text")
        return output.text if isinstance(output, ToolOutputText) else output

    def recalled(self, contents: object) -> object:
        """The SDK's history has a dict or a list as its `repr`."""
        is_repr = isinstance(contents, str) and contents.startswith(("{'", "['", "[{'"))
        if is_repr and len(text := str(contents)) < _REPR_LENGTH_MAX:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return ast.literal_eval(text)
        return contents


def as_tool(tool: FunctionTool | Callable[..., Any]) -> FrameworkTool:
    """The tool as the ledger knows it, for `as_tool(get_user).policy(evidence)`."""
    own = tool if isinstance(tool, FunctionTool) else function_tool(tool)
    function = getattr(own, "__wrapped__", None)
    return OpenAIAgentsTool(own.qualified_name, own.params_json_schema, function)


def intercept(tool: FunctionTool) -> None:
    """Wrap the tool in place. In a run that has no `Prefetch`, the wrapper only passes calls on."""
    holder, attribute = _place_of_invoke(tool)
    invoke = getattr(holder, attribute)
    # The SDK rebinds a tool's own method when it copies the tool, and compares it in an approval.
    is_pinned = holder is tool and (tool.needs_approval or getattr(invoke, "__self__", 0) is tool)
    if is_pinned or interceptor_of(tool):
        return

    @functools.wraps(invoke)
    async def interceptor(context: Any, arguments: str) -> Any:
        runner = current_runner()
        perform = runner and runner.claim(interceptor, arguments)
        normally = functools.partial(invoke, context, arguments)
        return await (perform(normally) if perform else normally())

    setattr(interceptor, _MARK, interceptor)
    setattr(holder, attribute, interceptor)


def interceptor_of(tool: FunctionTool) -> Invoke | None:
    invoke: Invoke = getattr(*_place_of_invoke(tool))
    return invoke if getattr(invoke, _MARK, None) is invoke else None


def guessing(
    tool: FunctionTool, context: RunContextWrapper[Any], loop: asyncio.AbstractEventLoop
) -> Guessing | None:
    """None for a tool that the SDK guards, and for a sub-agent."""
    is_guarded = tool.needs_approval or tool.tool_input_guardrails or tool.is_enabled is not True
    is_hidden = tool.defer_loading or tool.allowed_callers
    invoke = interceptor_of(tool)
    if invoke is None or is_guarded or is_hidden or tool._is_agent_tool:
        return None

    async def guess(arguments: dict[str, Any], wire: Tripwire) -> Any:
        stand_in = wire.stand_in(
            "ctx", context=context.context, tool_name=tool.name, _function_tool_arguments=None
        )
        _leave_the_run()

        async def call() -> Any:
            return await invoke(stand_in, json.dumps(arguments))

        async with asyncio.timeout(tool.timeout_seconds):
            if getattr(tool.on_invoke_tool, _SYNC_FUNCTION_TOOL_MARKER, False):
                # On the agent's loop, it would take one of the few threads that real calls need.
                return await in_thread(lambda: asyncio.run(call()))
            return await on_loop(loop, call)

    return guess


def _place_of_invoke(tool: FunctionTool) -> tuple[object, str]:
    """Within the SDK's error handling, so that a failure is still an exception."""
    if isinstance(tool.on_invoke_tool, _FailureHandlingFunctionToolInvoker):
        return tool.on_invoke_tool, "_invoke_tool_impl"
    return tool, "on_invoke_tool"


def _leave_the_run() -> None:
    """A guess is a task of its own, so this does not reach the agent."""
    _current_run.set(None)
    _input_guardrail_tool_gate.set(None)
    _scope.set(None)
    _span_usage_scopes.set(())
    Scope.set_current_span(None)
    Scope.set_current_trace(NoOpTrace())  # type: ignore[no-untyped-call]
