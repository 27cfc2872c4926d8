"""Running a LangChain tool out of its graph's sight, and replaying the result within it."""

import asyncio
import copy
import inspect
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

from langchain.agents.middleware import ToolCallRequest
from langchain_core import tools
from langchain_core.callbacks import (
    AsyncCallbackManagerForToolRun,
    BaseCallbackHandler,
    CallbackManagerForToolRun,
)
from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langchain_core.tools.base import _format_output, _get_runnable_config_param
from langchain_core.tracers.context import _configure_hooks, tracing_v2_callback_var
from langgraph.prebuilt import ToolNode, ToolRuntime
from langsmith import tracing_context

from speculation.adapters.langchain_graph import RUNTIME_KEY, contents_of, runtime_of
from speculation.adapters.tools import FrameworkTool, Guessing, on_loop
from speculation.adapters.tripwire import Tripwire
from speculation.running import in_thread

_ENTRY_POINTS = ("invoke", "ainvoke", "run", "arun")
_STEP_KEYS = ("__pregel_", "checkpoint_", "langgraph_")


class Guessed(NamedTuple):
    # What the tool's function returned, and the message that LangChain makes of it.
    response: object
    message: ToolMessage


class LangChainTool(FrameworkTool):
    def contents(self, output: Any) -> object:
        message = output.message if isinstance(output, Guessed) else output
        return contents_of(message) if isinstance(message, ToolMessage) else None


def as_tool(tool: BaseTool | Callable[..., Any]) -> FrameworkTool:
    """The tool as the ledger knows it, for `as_tool(get_user).policy(evidence)`."""
    own = tool if isinstance(tool, BaseTool) else tools.tool(tool)
    schema: Any = own.tool_call_schema
    if not isinstance(schema, dict):
        is_v2 = hasattr(schema, "model_json_schema")
        try:
            schema = schema.model_json_schema() if is_v2 else schema.schema()
        except Exception:  # A `ToolNode` also runs tools whose arguments have no JSON form.
            schema = {}
    function = getattr(own, "func", None) or getattr(own, "coroutine", None)
    return LangChainTool(own.name, schema, function)


def guessing(
    tool: BaseTool, node: ToolNode, config: RunnableConfig, loop: asyncio.AbstractEventLoop | None
) -> Guessing | None:
    """None for a tool that is given its graph's state, its store or its call's id."""
    if node.tools_by_name.get(tool.name) is not tool or _has_own_entry_point(tool):
        return None
    injected = node._injected_args[tool.name]
    if injected.state or injected.store or injected.all_injected_keys - {injected.runtime}:
        return None
    return partial(_guess, tool, injected.runtime, config, loop if _is_async(tool) else None)


def replaying(request: ToolCallRequest, guessed: Guessed) -> ToolCallRequest:
    """The call still goes through LangChain, which gives it its id, callbacks and stream events."""

    def run(*_: object, **__: object) -> object:
        return guessed.response

    async def arun(*_: object, **__: object) -> object:
        return guessed.response

    assert request.tool is not None
    tool, injected = copy.copy(request.tool), request.tool._injected_args_keys
    vars(tool).update(_run=run, _arun=arun, _injected_args_keys=injected)
    return request.override(tool=tool)


async def _guess(
    tool: BaseTool,
    runtime_parameter: str | None,
    run_config: RunnableConfig,
    loop: asyncio.AbstractEventLoop | None,
    arguments: dict[str, Any],
    wire: Tripwire,
) -> Guessed:
    watchers: list[BaseCallbackHandler] = [_Watcher(wire)]
    new_manager = AsyncCallbackManagerForToolRun if loop else CallbackManagerForToolRun
    manager = new_manager(run_id=uuid.uuid4(), handlers=watchers, inheritable_handlers=watchers)
    config = _constant_part(run_config, wire)
    config["callbacks"] = manager.get_child()
    context = runtime_of(run_config).context
    method: Callable[..., Any] = tool._arun if loop else tool._run

    def call() -> Any:
        if runtime_parameter:  # The schema checks its type, and reads every field.
            arguments[runtime_parameter] = ToolRuntime({}, context, {}, _discard, None, None)
        positional, keywords = tool._to_args_and_kwargs(arguments, None)
        if runtime_parameter in keywords:
            keywords[runtime_parameter] = wire.stand_in("runtime", context=context, config=config)
        if "run_manager" in inspect.signature(method).parameters:
            keywords["run_manager"] = manager
        if config_parameter := _get_runnable_config_param(method):
            keywords[config_parameter] = config
        return method(*positional, **keywords)

    # A guess is a task of its own, so these do not reach the agent.
    var_child_runnable_config.set(config)
    tracing_v2_callback_var.set(None)
    for variable, *_ in _configure_hooks:
        variable.set(None)
    with tracing_context(enabled=False, parent=False):
        response = await (on_loop(loop, call) if loop else in_thread(call))
    has_artifact = tool.response_format == "content_and_artifact"
    content = response[0] if has_artifact and isinstance(response, tuple) else response
    message = _format_output(content, None, "guess", tool.name, "success")
    if message is content and isinstance(content, ToolOutputMixin | list):
        wire.trip("a Command or a message of its own")
    return Guessed(response, cast(ToolMessage, message))


def without_steps(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if not key.startswith(_STEP_KEYS)}


def _constant_part(config: RunnableConfig, wire: Tripwire) -> RunnableConfig:
    configurable = config["configurable"]
    graph = {key: wire.stand_in("the graph") for key in configurable if key.startswith("__pregel_")}
    graph[RUNTIME_KEY] = wire.stand_in("runtime", context=runtime_of(config).context)
    return RunnableConfig(
        tags=list(config.get("tags", ())),
        metadata=without_steps(config.get("metadata", {})),
        configurable=without_steps(configurable) | graph,
    )


class _Watcher(BaseCallbackHandler):
    """The user would miss a guess's events, and its model's tokens and usage."""

    run_inline = True

    def __init__(self, wire: Tripwire) -> None:
        self._wire = wire

    def on_custom_event(self, *_: Any, **__: Any) -> None:
        self._wire.trip("custom events")

    def on_llm_start(self, *_: Any, **__: Any) -> None:
        self._wire.trip("a model")

    on_chat_model_start = on_llm_start


def _is_async(tool: BaseTool) -> bool:
    if isinstance(tool, tools.StructuredTool | tools.Tool):
        return tool.coroutine is not None
    return type(tool)._arun is not BaseTool._arun


def _has_own_entry_point(tool: BaseTool) -> bool:
    """A guess would skip it, and whatever it checks."""
    methods = (getattr(tool, name) for name in _ENTRY_POINTS)
    return any(not method.__module__.startswith("langchain_core.") for method in methods)


def _discard(_: object) -> None:
    pass
