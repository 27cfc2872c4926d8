"""Which tools Pydantic AI, or another capability, may refuse, change, hide or want approved."""

from typing import Any

from pydantic_ai import RunContext, Tool, capabilities, toolsets
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool
from pydantic_ai.toolsets._capability_owned import CapabilityOwnedToolset, _AttributingToolset
from pydantic_ai.toolsets._dynamic import DynamicToolset
from pydantic_ai.toolsets.combined import _CombinedToolsetTool
from pydantic_ai.toolsets.function import FunctionToolsetTool

_GUARDING_HOOKS = (
    "after_model_request", "after_tool_validate", "before_tool_execute", "before_tool_validate",
    "get_wrapper_toolset", "prepare_tools", "wrap_model_request", "wrap_tool_execute",
    "wrap_tool_validate",
)  # fmt: skip
_HARMLESS = (
    capabilities.IncludeToolReturnSchemas,
    capabilities.Instrumentation,
    capabilities.SetToolMetadata,
    capabilities.ToolSearch,
)
_TRANSPARENT = (
    _AttributingToolset,
    CapabilityOwnedToolset,
    toolsets.PrefixedToolset,
    toolsets.RenamedToolset,
)


def guard_of_run(ctx: RunContext[Any], harmless: tuple[type, ...]) -> object | None:
    """What may refuse or change any call of this run."""
    if ctx.usage_limits is not None and ctx.usage_limits.tool_calls_limit is not None:
        return "tool_calls_limit"
    others: list[AbstractCapability[Any]] = []
    if ctx.root_capability is not None:
        ctx.root_capability.apply(others.append)
    unknown = (each for each in others if not isinstance(each, harmless))
    return next((each for each in unknown if _may_guard(each)), None)


def unguarded_function(
    toolset: AbstractToolset[Any], tool: ToolsetTool[Any], harmless: tuple[type, ...]
) -> Tool[Any] | None:
    """The function behind a tool, if nothing stands between it and the model."""
    definition = tool.tool_def
    if definition.kind != "function" or definition.sequential or definition.defer_loading:
        return None
    while not isinstance(toolset, FunctionToolset):
        if type(toolset) is toolsets.CombinedToolset and isinstance(tool, _CombinedToolsetTool):
            toolset, tool = tool.source_toolset, tool.source_tool
        elif type(toolset) is DynamicToolset and toolset._toolset is not None:
            toolset = toolset._toolset
        elif isinstance(toolset, toolsets.WrapperToolset) and _is_transparent(toolset, harmless):
            toolset = toolset.wrapped
        else:
            return None
    if type(toolset).call_tool is not FunctionToolset.call_tool:
        return None
    function = isinstance(tool, FunctionToolsetTool) and toolset.tools.get(tool.original_name or "")
    return None if not function or function.prepare or function.args_validator else function


def _is_transparent(toolset: AbstractToolset[Any], harmless: tuple[type, ...]) -> bool:
    if isinstance(toolset, toolsets.PreparedToolset):
        # The agent's own, which runs the capabilities' `prepare_tools`.
        return toolset.prepare_func.__module__ == "pydantic_ai.agent"
    return type(toolset) in _TRANSPARENT or isinstance(toolset, harmless)


def _may_guard(capability: AbstractCapability[Any]) -> bool:
    kind = type(capability)
    if isinstance(capability, capabilities.Hooks) and kind is capabilities.Hooks:
        return any(capability._registry.get(hook) for hook in _GUARDING_HOOKS)
    return kind not in _HARMLESS and any(
        getattr(kind, hook) is not getattr(AbstractCapability, hook) for hook in _GUARDING_HOOKS
    )
