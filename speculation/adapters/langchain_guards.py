"""Which tools the agent's other middleware may refuse, change, hide or want approved."""

import inspect
from collections.abc import Iterator
from typing import Any

from langchain.agents import middleware as builtin
from langgraph.prebuilt import ToolNode

from speculation.adapters.adapter import Adapter
from speculation.adapters.langchain_graph import Graph

_HARMLESS = (
    builtin.ContextEditingMiddleware,
    builtin.ModelCallLimitMiddleware,
    builtin.ModelFallbackMiddleware,
    builtin.ModelRetryMiddleware,
    builtin.TodoListMiddleware,
    builtin.ToolErrorMiddleware,
    builtin.ToolRetryMiddleware,
)
# The variables by which `create_agent` chains one hook to the next.
_LINKS = ("outer", "inner", "handler")


def guarded_names(
    adapter: Adapter[Any], graph: Graph, node: ToolNode, model_handler: object
) -> set[str]:
    """Middleware that is not known to be harmless guards every tool."""
    everything = set(node.tools_by_name)
    if graph.pauses_before(node):
        adapter.report_guard("a breakpoint")
        return everything
    guarded: set[str] = set()
    chains = (node._wrap_tool_call, node._awrap_tool_call, model_handler)
    for hook in (*graph.hooks_after_model(), *(each for c in chains for each in _chained(c))):
        if hook is adapter or type(hook) in _HARMLESS or isinstance(hook, adapter.harmless):
            continue
        if (names := _names_guarded_by(hook)) is None:
            adapter.report_guard(hook)
            return everything
        guarded |= names
    return guarded


def _names_guarded_by(hook: Any) -> set[str] | None:
    """By exact type, since a subclass may guard more."""
    if type(hook) is builtin.HumanInTheLoopMiddleware:
        return set(hook.interrupt_on)
    if type(hook) is builtin.ToolCallLimitMiddleware and hook.tool_name:
        return {hook.tool_name}
    if type(hook) is builtin.PIIMiddleware and not hook.apply_to_tool_results:
        return set()
    return None


def _chained(handler: Any) -> Iterator[object]:
    """The middleware behind a handler. A link that cannot be followed stands for itself."""
    handler = inspect.unwrap(handler, stop=inspect.ismethod)
    if inspect.ismethod(handler):
        yield handler.__self__
    elif getattr(handler, "__module__", None) == "langchain.agents.factory":
        cells = dict(zip(handler.__code__.co_freevars, handler.__closure__ or (), strict=True))
        links = [cells[name].cell_contents for name in _LINKS if name in cells]
        for link in links:
            yield from _chained(link)
        if not (links or handler.__name__.startswith("_execute_model")):
            yield handler
    elif handler is not None:
        yield handler
