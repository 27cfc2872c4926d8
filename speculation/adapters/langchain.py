"""Middleware for LangChain's `create_agent`, whose tool hooks also fit a LangGraph `ToolNode`."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from speculation.adapters.extras import require

require("langchain", extra="langchain")

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime

from speculation.adapters.adapter import Adapter
from speculation.adapters.agent_run import AgentRun
from speculation.adapters.handover import Handover
from speculation.adapters.history import Replied
from speculation.adapters.langchain_graph import Graph, events_in, runtime_of
from speculation.adapters.langchain_guards import guarded_names
from speculation.adapters.langchain_tools import as_tool, guessing, replaying, without_steps

__all__ = ["Prefetch", "as_tool"]

type Loop = asyncio.AbstractEventLoop | None

_GUARDING_HOOKS = (
    "wrap_tool_call", "awrap_tool_call", "wrap_model_call", "awrap_model_call",
    "after_model", "aafter_model",
)  # fmt: skip


class Prefetch(Adapter[Runtime[Any]], AgentMiddleware[Any, Any]):
    """Starts an agent's likely reads early. `run` and `principal` may take the `Runtime`."""

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        self._before_model(request, handler, None)
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        self._before_model(request, handler, asyncio.get_running_loop())
        return await handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        with self._calling(request, None) as handover:
            if served := handover.verdict.result():
                return handler(replaying(request, served.output))
            return handover.returned(handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        with self._calling(request, asyncio.get_running_loop()) as handover:
            if served := await asyncio.wrap_future(handover.verdict):
                return await handler(replaying(request, served.output))
            return handover.returned(await handler(request))

    def _before_model(self, request: ModelRequest[Any], handler: object, loop: Loop) -> None:
        config = get_config()
        if (graph := Graph.of(config)) and (node := graph.tool_node("tools")):
            run = self._run_in(graph, config, graph.invocation)
            guarded = self._guarded_names(graph, node, handler)
            self._offer(run, request.tools, node, guarded, config, loop)
            run.follow(events_in(request.state))

    @contextmanager
    def _calling(self, request: ToolCallRequest, loop: Loop) -> Iterator[Handover]:
        config, call = request.runtime.config, request.tool_call
        graph = Graph.of(get_config())
        run = self._run_in(graph, config, key := graph.invocation if graph else object())
        node = graph and graph.tool_node(config["metadata"]["langgraph_node"])
        if graph and node and self._is_only_hook_of(node):
            # A hand-built graph has no hook before its model, and its other nodes may write.
            if graph.has_run_other_nodes():
                run.void()
            guarded = self._guarded_names(graph, node, None)
            self._offer(run, request.runtime.tools, node, guarded, config, loop)
            run.follow(events_in(request.state))
        else:  # If the run resumes here, the user's last words were heard before its interrupt.
            run.follow([*events_in(request.state), Replied()])
        # A name that the model made up must stay out of the log.
        tool = run.tool(call["name"], request.tool, as_tool) if request.tool else "unknown"
        try:
            with run.begin(tool, call["id"], call["args"]) as handover:
                yield handover
        finally:
            if graph is None:
                self.end_run(key, may_rest=False)

    def _guarded_names(self, graph: Graph, node: ToolNode, model_handler: object) -> set[str]:
        """A subclass's own hook may refuse a call, as other middleware may."""
        is_ours = (getattr(type(self), name) is getattr(Prefetch, name) for name in _GUARDING_HOOKS)
        if all(is_ours) or isinstance(self, self.harmless):
            return guarded_names(self, graph, node, model_handler)
        self.report_guard(self)
        return set(node.tools_by_name)

    def _is_only_hook_of(self, node: ToolNode) -> bool:
        hooks = {node._wrap_tool_call, node._awrap_tool_call}
        return hooks <= {self.wrap_tool_call, self.awrap_tool_call, None}

    def _run_in(self, graph: Graph | None, config: RunnableConfig, key: Hashable) -> AgentRun:
        def end_with_graph() -> None:
            if graph and isinstance(graph.exits, AsyncExitStack):
                graph.exits.push_async_callback(self.afinish_run, key)
            elif graph:
                graph.exits.callback(self.finish_run, key)

        runtime, settings = runtime_of(config), config["configurable"]
        metadata, tags = without_steps(config.get("metadata", {})), config.get("tags", [])
        given = [runtime.context, without_steps(settings), metadata, tags]
        return self.run_of(key, runtime, settings.get("thread_id"), given, end_with_graph)

    def _offer(
        self,
        run: AgentRun,
        tools: Iterable[object],
        node: ToolNode,
        guarded: set[str],
        config: RunnableConfig,
        loop: Loop,
    ) -> None:
        run.offer(
            (
                run.tool(tool.name, tool, as_tool),
                None if tool.name in guarded else guessing(tool, node, config, loop),
            )
            for tool in tools
            if isinstance(tool, BaseTool)
        )
