"""The shapes of a message: chat messages, OpenAI Responses items, and LangChain's messages.

Each can be a dict or its library's object, and is given back in the form that it came in.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

lazy from langchain_core.messages import HumanMessage

from ledger.errors import BadInput

type Message = Any
type Fields = Mapping[str, Any]
# `thought` is a reasoning item. `other` is kept as it is, like a system prompt or a hosted call.
type Role = Literal["user", "assistant", "results", "thought", "other"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("user", "human", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("assistant", "ai", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("tool", "ToolMessageChunk"), "results"),
    **dict.fromkeys(("system", "developer", "SystemMessageChunk"), "other"),
}
_CALL_BLOCKS = ("tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call")
CALL_LISTS = ("tool_calls", "invalid_tool_calls", "tool_call_chunks")
# The Responses items that need no answer from the application.
_SELF_CONTAINED_ITEMS = frozenset({
    "additional_tools", "code_interpreter_call", "compaction", "compaction_trigger",
    "configuration_update", "current_time_reminder", "file_search_call", "image_generation_call",
    "item_reference", "mcp_call", "mcp_list_tools", "program", "program_output",
    "reasoning_deadline", "web_search_call",
})  # fmt: skip


class Reading(NamedTuple):
    """What a message means, whatever its shape."""

    role: Role
    fields: Fields
    calls: Sequence[str] = ()
    # Each result's fields, by the id of its call.
    results: Mapping[str, Fields] = {}
    # True if it has no parts to keep or drop separately.
    is_whole: bool = False


def read(message: Message) -> Reading:
    fields = fields_of(message)
    kind = str(fields.get("type") or "message")
    if kind in ("message", "chat") or kind in _ROLES:
        return _read_message(message, fields, str(fields.get("role") or kind))
    return _read_item(message, fields, kind)


def fields_of(message: Message) -> Fields:
    if isinstance(message, Mapping):
        return message[key] if (key := _wrapper_of(message)) else message
    if hasattr(type(message), "model_fields"):
        return dict(iter(message))
    if isinstance(message, tuple) and len(message) == 2:  # LangChain's (role, content).
        return {"role": message[0], "content": message[1]}
    raise _unknown(message)


def blocks_of(fields: Fields) -> list[Any]:
    content = fields.get("content")
    return list(content) if isinstance(content, list | tuple) else []


def block_fields(block: Any) -> Fields:
    fields = {"type": "text", "text": block} if isinstance(block, str) else fields_of(block)
    if not isinstance(fields.get("type"), str):
        raise _unknown(block)
    return fields


def call_in(block: Fields) -> str | None:
    """The id of the call that a content block makes, if it makes one."""
    return id_of(block) if block["type"] in _CALL_BLOCKS else None


def id_of(call: Any) -> str:
    fields = fields_of(call)
    if (id := fields.get("call_id") or fields.get("id")) is None:
        raise BadInput("RunAhead cannot match a tool call that has no id with its result")
    return str(id)


def changed(message: Message, fields: Fields) -> Message:
    """The message with these fields in place of its own, in its own form."""
    if isinstance(message, Mapping):
        return {**message, key: dict(fields)} if (key := _wrapper_of(message)) else dict(fields)
    if isinstance(message, tuple):
        return fields["role"], fields["content"]
    own = fields_of(message)
    update = {name: fields.get(name) for name in own if fields.get(name) is not own[name]}
    return message.model_copy(update=update) if update else message


def instruction(text: str, conversation: Sequence[Message]) -> Message:
    """A message from the user, in the form of their last one."""
    spoken = (each for each in reversed(conversation) if read(each).role == "user")
    last: Message = next(spoken, conversation[-1] if conversation else {})
    is_langchain = fields_of(last).get("type") in (*_ROLES, "chat")
    if not is_langchain:
        return {"role": "user", "content": text}
    if not isinstance(last, Mapping):
        return HumanMessage(text)
    fields = {"type": "human", "content": text}
    match _wrapper_of(last):
        case "data":
            return {"type": "human", "data": fields}
        case "kwargs":
            return {**last, "id": [*last["id"][:-1], "HumanMessage"], "kwargs": fields}
    return fields


def _wrapper_of(message: Fields) -> str | None:
    """Where LangChain's `message_to_dict` or `dumpd` has put a message's fields."""
    key = "kwargs" if "lc" in message else "data"
    inner = message.get(key)
    if not (isinstance(inner, Mapping) and "content" in inner):
        return None
    return key if "content" not in message and "type" in inner else None


def _read_message(message: Message, fields: Fields, speaker: str) -> Reading:
    listed = [call for name in CALL_LISTS[:2] for call in fields.get(name) or ()]
    has_content = isinstance(fields.get("content"), str | list | tuple | None) and (
        listed or fields.keys() & {"content", "refusal", "audio"}
    )
    role = _ROLES.get(speaker)
    if role == "results" and fields.get("tool_call_id") is not None:
        return Reading(role, fields, results={str(fields["tool_call_id"]): fields}, is_whole=True)
    if role is None or role == "results" or not has_content or fields.get("function_call"):
        raise _unknown(message)
    blocks = [block_fields(block) for block in blocks_of(fields)]
    calls = [*map(id_of, listed), *filter(None, map(call_in, blocks))]
    results = {str(b.get("tool_use_id")): b for b in blocks if b["type"] == "tool_result"}
    return Reading("results" if results else role, fields, calls, results)


def _read_item(item: Message, fields: Fields, kind: str) -> Reading:
    if kind == "reasoning":
        return Reading("thought", fields, is_whole=True)
    if kind in _SELF_CONTAINED_ITEMS or fields.get("execution") == "server":
        return Reading("other", fields, is_whole=True)
    if kind == "mcp_approval_request" or (kind.endswith("_call") and fields.get("call_id")):
        return Reading("assistant", fields, calls=[id_of(fields)], is_whole=True)
    if kind.endswith("_call_output") or kind in ("tool_search_output", "mcp_approval_response"):
        call = fields.get("approval_request_id") or id_of(fields)
        return Reading("results", fields, results={call: fields}, is_whole=True)
    raise _unknown(item)


def _unknown(message: Message) -> BadInput:
    """The error gives the shape alone, since it is logged and the content is the user's."""
    shape = f"a {type(message).__name__}"
    if isinstance(message, Mapping):
        labels = (f"{k}={message[k]!r:.40}" if k in ("type", "role") else str(k) for k in message)
        shape += f" with {', '.join(labels) or 'no keys'}"
    return BadInput(
        f"RunAhead does not know this shape of message: {shape}. It takes chat messages with "
        "content blocks or `tool_calls`, OpenAI Responses items, and LangChain's messages"
    )
