"""Chat messages, with content blocks or with `tool_calls`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

type Message = Mapping[str, Any]

_REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")
_INTERRUPTION = re.compile(r"\[[^\]\n]{0,60}\binterrupted\b[^\]\n]{0,60}\]", re.I)


def is_final(message: Message) -> bool:
    """Whether the message is the assistant's, and asks for no tool."""
    calls = message.get("tool_calls") or _blocks(message, "tool_use")
    return message.get("role") == "assistant" and not calls


def turns_in(messages: Sequence[Message]) -> int:
    """How many of the user's instructions have had an answer."""
    turns, is_asked = 0, False
    for message in messages:
        if message.get("role") == "user" and not _blocks(message, "tool_result"):
            is_asked = True
        elif message.get("role") == "assistant" and is_asked:
            turns, is_asked = turns + 1, False
    return turns


def cleaned(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """The messages without reasoning, interruptions, blanks, or failed or unanswered calls."""
    kept: list[dict[str, Any]] = []
    # A model may use one id again, so a call is matched only with the results that follow it.
    starts = [n for n, message in enumerate(messages) if message.get("role") == "assistant"]
    for start, end in zip([0, *starts], [*starts, len(messages)], strict=True):
        exchange = [message for message in messages[start:end] if not message.get("interrupted")]
        succeeded = _succeeded(exchange)
        kept += filter(None, (_cleaned(message, succeeded) for message in exchange))
    return kept


def _succeeded(exchange: Sequence[Message]) -> set[str]:
    called, answered = set(), set()
    for message in exchange:
        called |= {
            call["id"]
            for call in (*(message.get("tool_calls") or ()), *_blocks(message, "tool_use"))
        }
        results = [message] if message.get("role") == "tool" else _blocks(message, "tool_result")
        for result in results:
            if not (result.get("is_error") or _is_interruption(result.get("content"))):
                answered.add(result.get("tool_call_id") or result.get("tool_use_id"))
    return called & answered


def _cleaned(message: Message, succeeded: set[str]) -> dict[str, Any] | None:
    kept = {name: value for name, value in message.items() if name not in _REASONING_FIELDS}
    if message.get("role") == "tool":
        return kept if message.get("tool_call_id") in succeeded else None
    calls = [call for call in kept.pop("tool_calls", None) or () if call["id"] in succeeded]
    content = message.get("content")
    if isinstance(content, list | tuple):
        content = [block for block in map(_as_dict, content) if _stays(block, succeeded)]
    elif not _says_something(content):
        content = None
    if not (content or calls):
        return None
    return {**kept, "content": content or None, **({"tool_calls": calls} if calls else {})}


def _stays(block: Message, succeeded: set[str]) -> bool:
    match block.get("type"):
        case "text":
            return _says_something(block.get("text"))
        case "tool_use":
            return block.get("id") in succeeded
        case "tool_result":
            return block.get("tool_use_id") in succeeded
    return block.get("type") not in _REASONING_BLOCKS


def _says_something(text: str | None) -> bool:
    return bool(text and text.strip()) and not _is_interruption(text)


def _is_interruption(content: object) -> bool:
    return isinstance(content, str) and _INTERRUPTION.fullmatch(content.strip()) is not None


def _blocks(message: Message, kind: str) -> list[Message]:
    content = message.get("content")
    blocks = map(_as_dict, content) if isinstance(content, list | tuple) else ()
    return [block for block in blocks if block.get("type") == kind]


def _as_dict(block: Any) -> Message:
    """A provider's library gives blocks as pydantic models."""
    return block if isinstance(block, Mapping) else dict(block.model_dump(exclude_none=True))
