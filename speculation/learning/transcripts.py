"""Recorded conversations, as providers and frameworks write them."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from ledger.errors import BadInput

# Where an object keeps its conversation's messages.
_HOLDERS = ("messages", "traj", "trajectory", "conversation", "history", "input")
_KINDS = ("role", "type", "kind", "part_kind", "message")
_USER = ("user", "human", "user-prompt")
_CALLS = ("tool_use", "function_call", "function", "tool_call", "tool-call")
_RESULTS = ("tool", "tool_result", "function_call_output", "tool-return", "retry-prompt")
_SPACE = re.compile(r"\s*")


class Said(NamedTuple):
    text: str


class Asked(NamedTuple):
    tool: str
    arguments: dict[str, Any]


class Returned(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    output: object


type Happening = Said | Asked | Returned


def conversations_in(content: bytes, name: str) -> list[list[Happening]]:
    """The file is JSON or JSON Lines: one conversation's messages, or many conversations."""
    try:
        found = [list(_happenings(each)) for each in _conversations(_values(content, name))]
    except RecursionError:
        raise BadInput(f"{name} is nested too deep to be a transcript") from None
    if not any(isinstance(each, Asked) for happenings in found for each in happenings):
        raise BadInput(
            f"{name} has no tool calls to learn from. It must hold messages in the form of "
            "OpenAI, Anthropic, LangChain or Pydantic AI, as lists or under `messages`"
        )
    return found


def _values(content: bytes, name: str) -> list[Any]:
    try:
        text, decoder, values, at = content.decode("utf-8-sig"), json.JSONDecoder(), [], 0
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = decoder.raw_decode(text, at)
            values.append(value)
    except UnicodeDecodeError:
        raise BadInput(f"{name} is not UTF-8: save it as UTF-8") from None
    except ValueError as error:
        raise BadInput(f"{name} is not JSON or JSON Lines: {error}") from None
    return values


def _conversations(value: Any) -> Iterator[list[Any]]:
    if isinstance(value, dict):
        held = _messages_of(value)
        for each in value.values() if held is None else [held]:
            yield from _conversations(each)
    elif isinstance(value, list) and any(map(_is_message, value)):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _conversations(each)


def _messages_of(holder: dict[str, Any]) -> list[Any] | None:
    return next((holder[key] for key in _HOLDERS if isinstance(holder.get(key), list)), None)


def _is_message(value: object) -> bool:
    return (
        isinstance(value, dict) and _messages_of(value) is None and any(k in value for k in _KINDS)
    )


def _happenings(messages: list[Any]) -> Iterator[Happening]:
    # A model may use one id again, so a result belongs to the oldest call that still lacks one.
    unanswered: defaultdict[str, deque[Asked]] = defaultdict(deque)
    for kind, part in (pair for message in messages for pair in _parts(message)):
        id = str(_first(part, "tool_call_id", "tool_use_id", "call_id", "id"))
        if kind in _CALLS and (asked := _asked(part)):
            unanswered[id].append(asked)
            yield asked
        elif kind in _RESULTS and unanswered[id]:
            has_failed = part.get("is_error") or part.get("status") == "error"
            output = None if has_failed or kind == "retry-prompt" else _output(part)
            yield Returned(*unanswered[id].popleft(), output)
        elif kind in _USER and (text := _text(part.get("content"))):
            yield Said(text)


def _parts(message: Any) -> Iterator[tuple[object, dict[str, Any]]]:
    """A message, and the calls and results within it, each with its kind."""
    if not isinstance(message, dict):
        return
    # Logs and LangChain wrap a message in a record of their own.
    inner = _first(message, "message", "data", "kwargs")
    if isinstance(inner, dict):
        message = {"type": message.get("type"), **inner}
    kind = _first(message, "role", "part_kind", "type")
    # LangChain has each call in `tool_calls`, and may have it in the content too.
    calls = message.get("tool_calls")
    blocks = calls or (None if kind in _RESULTS else _first(message, "parts", "content"))
    for block in blocks if isinstance(blocks, list) else ():
        if isinstance(block, dict):
            yield "tool_call" if calls else _first(block, "part_kind", "type"), block
    yield kind, message


def _asked(part: dict[str, Any]) -> Asked | None:
    call = part["function"] if isinstance(part.get("function"), dict) else part
    name, arguments = _first(call, "name", "tool_name"), _first(call, "arguments", "input", "args")
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except ValueError:  # A model's own mistake, which its framework refused.
            return None
    arguments = {} if arguments is None else arguments
    is_named = isinstance(name, str) and name.isprintable() and 0 < len(name) <= 200
    return Asked(name, arguments) if is_named and isinstance(arguments, dict) else None


def _output(part: dict[str, Any]) -> object:
    output = _first(part, "content", "output")
    return _text(output) or output


def _text(content: object) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    blocks = (block for block in content if isinstance(block, dict))
    texts = (b.get("text") for b in blocks if str(b.get("type")).endswith("text"))
    return "\n".join(text for text in texts if isinstance(text, str))


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)
