"""What a LangGraph invocation can tell of itself. Middleware has no public way to ask."""

from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack
from typing import Any, Self
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime

from speculation.adapters.history import Acted, Event, Replied, Returned, Said

RUNTIME_KEY = "__pregel_runtime"
_INERT_BLOCKS = (
    "text", "reasoning", "thinking", "redacted_thinking", "reasoning_content", "refusal",
    "tool_call", "tool_use", "function_call",
)  # fmt: skip

# For each invocation, the step of its last tools, and what each node had been triggered by.
_at_last_tools: WeakKeyDictionary[Any, tuple[int, dict[str, Any]]] = WeakKeyDictionary()


class Graph:
    def __init__(self, invocation: Any) -> None:
        self.invocation = invocation
        # It unwinds however the invocation ends.
        self.exits: ExitStack | AsyncExitStack = invocation.stack

    @classmethod
    def of(cls, config: RunnableConfig) -> Self | None:
        """None outside a graph."""
        try:
            return cls(config["configurable"]["__pregel_call"].keywords["schedule_task"].__self__)
        except AttributeError, KeyError:
            return None

    def tool_node(self, name: str) -> ToolNode | None:
        node = getattr(self.invocation.nodes.get(name), "bound", None)
        return node if isinstance(node, ToolNode) else None

    def pauses_before(self, node: ToolNode) -> bool:
        """Whether a breakpoint lets someone review the model's calls."""
        before, after = self.invocation.interrupt_before, self.invocation.interrupt_after
        return "*" in (before, after) or (
            any(self.tool_node(name) is node for name in before)
            or any(self.tool_node(name) is not node for name in after)
        )

    def hooks_after_model(self) -> Iterator[object]:
        for name, node in self.invocation.nodes.items():
            if name.endswith(".after_model"):
                hook = node.bound.func or node.bound.afunc
                yield getattr(hook, "__self__", hook)

    def has_run_other_nodes(self) -> bool:
        """Whether more than one node, taken to be the model, has run since the last tools.

        What ran before an invocation's first tools is not known.
        """
        invocation = self.invocation
        triggers = invocation.checkpoint["versions_seen"]
        now = invocation.step, {name: dict(seen) for name, seen in triggers.items()}
        last, _at_last_tools[invocation] = _at_last_tools.get(invocation), now
        if last is None:
            return True
        step, before = last
        running = {task.name for task in invocation.tasks.values()}
        have_run = {name for name in triggers if triggers[name] != before.get(name)} - running
        return invocation.step - step > 2 or len(have_run) > 1 or len(running) > 1


def runtime_of(config: RunnableConfig) -> Runtime[Any]:
    runtime: Runtime[Any] = config["configurable"][RUNTIME_KEY]
    return runtime


def events_in(state: object) -> Iterator[Event]:
    messages = state.get("messages") if isinstance(state, Mapping) else state
    messages = getattr(messages, "messages", messages)
    calls: dict[str | None, ToolCall] = {}
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, HumanMessage):
            yield Said(str(message.text))
        elif isinstance(message, AIMessage):
            calls |= {call["id"]: call for call in message.tool_calls}
            if _used_a_providers_tool(message):
                yield Acted(message.id)
            elif not message.tool_calls:
                yield Replied()
        elif isinstance(message, ToolMessage) and (call := calls.get(message.tool_call_id)):
            yield Returned(message.tool_call_id, call["name"], call["args"], contents_of(message))


def contents_of(message: ToolMessage) -> object:
    if message.status == "error":
        return None
    return message.content if isinstance(message.content, str) else message.text or message.content


def _used_a_providers_tool(message: AIMessage) -> bool:
    blocks = (block for block in message.content if isinstance(block, dict))
    return bool(message.additional_kwargs.get("tool_outputs")) or any(
        block.get("type") not in _INERT_BLOCKS for block in blocks
    )
