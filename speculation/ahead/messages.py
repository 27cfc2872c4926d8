"""A conversation's turns, and which of a step's messages are worth keeping."""

import re
from collections import defaultdict
from collections.abc import Sequence, Set
from itertools import takewhile
from typing import Any

from speculation.ahead import shapes
from speculation.ahead.shapes import Fields, Message, Reading, read

_REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_INTERRUPTION = re.compile(r"\[[^\]\n]{0,60}\binterrupted\b[^\]\n]{0,60}\]", re.I)


class Unreported(Exception):
    """Files were changed, and no message that can be kept says so."""


def is_same_instruction(one: str, other: str) -> bool:
    return one.strip().casefold() == other.strip().casefold()


def is_same_conversation(one: Sequence[Message], other: Sequence[Message]) -> bool:
    """Equal, but for how each instruction was typed, and any id that it was given."""
    return len(one) == len(other) and all(map(_is_same_message, one, other, strict=True))


def is_final(messages: Sequence[Message]) -> bool:
    """Whether the messages end with a reply of the assistant's that asks for no tool."""
    readings = [read(message) for message in messages]
    reply = list(takewhile(_is_from_model, reversed(readings)))
    if not reply or any(each.calls for each in reply):
        return False
    return reply[0].role == "assistant" and reply[0].fields.get("phase") != "commentary"


def turns_in(messages: Sequence[Message]) -> int:
    """How many of the user's instructions have had an answer."""
    turns, is_asked = 0, False
    for role in (read(message).role for message in messages):
        if role == "user":
            is_asked = True
        elif role == "assistant" and is_asked:
            turns, is_asked = turns + 1, False
    return turns


def cleaned(messages: Sequence[Message], edits: Sequence[int] = ()) -> list[Message]:
    """The messages without reasoning, interruptions, blanks, or failed or unanswered calls.

    `edits` has the number of messages that there were at each change to the files. From the first
    change on, a failed call stays, because it may be the one that made the change.
    """
    readings = [read(message) for message in messages]
    pairs = _pairs(readings, keeps_failures_from=min(edits, default=len(messages)))
    paired: defaultdict[int, set[str]] = defaultdict(set)
    for id, called_at, answered_at in pairs:
        paired[called_at].add(id)
        paired[answered_at].add(id)
    kept = [_cleaned(message, readings[n], paired[n]) for n, message in enumerate(messages)]
    for n in reversed(range(len(kept))):
        # The Responses API refuses a reasoning item without its reply, and a reply without its own.
        if readings[n].role == "thought":
            reply = takewhile(lambda m: _is_from_model(readings[m]), range(n + 1, len(kept)))
            kept[n] = kept[n] if any(kept[m] is not None for m in reply) else None
    for edited_at in edits:
        is_answered = any(called_at < edited_at <= at for _, called_at, at in pairs)
        is_followed = any(message is not None for message in kept[edited_at:])
        if not (is_answered if _awaits_result(readings[:edited_at]) else is_followed):
            raise Unreported("a call changed files, and the step gave no result for it")
    return [message for message in kept if message is not None]


def _is_same_message(one: Message, other: Message) -> bool:
    first, second = read(one), read(other)
    texts = first.fields.get("content"), second.fields.get("content")
    if first.role == second.role == "user" and all(isinstance(text, str) for text in texts):
        return is_same_instruction(*map(str, texts))
    return bool(one == other)


def _is_from_model(reading: Reading) -> bool:
    return reading.role not in ("user", "results")


def _awaits_result(readings: Sequence[Reading]) -> bool:
    waiting: set[str] = set()
    for reading in readings:
        waiting = waiting - reading.results.keys() | set(reading.calls)
    return bool(waiting)


def _pairs(readings: Sequence[Reading], keeps_failures_from: int) -> list[tuple[str, int, int]]:
    """Each call that stays: its id, and the places of the call and of its result."""
    pairs = []
    # A model may use one id again, so a result belongs to the latest call with that id.
    waiting: dict[str, int] = {}
    for n, reading in enumerate(readings):
        if reading.fields.get("interrupted"):
            continue
        for id, result in reading.results.items():
            called_at = waiting.pop(id, None)
            if called_at is not None and (n >= keeps_failures_from or not _has_failed(result)):
                pairs.append((id, called_at, n))
        waiting |= dict.fromkeys(reading.calls, n)
    return pairs


def _has_failed(result: Fields) -> bool:
    is_marked = result.get("is_error") or result.get("status") in ("error", "failed", "incomplete")
    return bool(is_marked) or _is_interruption(result.get("content", result.get("output")))


def _cleaned(message: Message, reading: Reading, paired: Set[str]) -> Message | None:
    if reading.fields.get("interrupted"):
        return None
    if reading.is_whole:
        return message if paired or not (reading.calls or reading.results) else None
    fields = _without_dropped(reading.fields, paired)
    if extras := fields.get("additional_kwargs"):  # LangChain keeps the provider's own calls too.
        fields["additional_kwargs"] = _without_dropped(extras, paired)
    content = fields.get("content")
    if isinstance(content, list | tuple):
        content = [block for block in content if _stays(shapes.block_fields(block), paired)]
        has_content = any(shapes.block_fields(b)["type"] != "reasoning" for b in content)
    else:
        has_content = _says_something(content)
    if not (has_content or paired or fields.get("refusal") or fields.get("audio")):
        return None
    # Chat APIs refuse empty content, and LangChain refuses None.
    blank = None if "role" in fields else ""
    is_blank = not (has_content or (content and isinstance(content, list)))
    return shapes.changed(message, {**fields, "content": blank if is_blank else content})


def _without_dropped(fields: Fields, paired: Set[str]) -> dict[str, Any]:
    kept = {
        name: value
        for name, value in fields.items()
        if name not in _REASONING_FIELDS or _is_responses_reasoning(value)
    }
    for name in shapes.CALL_LISTS:
        if calls := kept.get(name):
            kept[name] = [call for call in calls if shapes.id_of(call) in paired]
        if name in kept and not kept[name] and "role" in kept:
            del kept[name]
    return kept


def _stays(block: Fields, paired: Set[str]) -> bool:
    if block["type"] in _TEXT_BLOCKS:
        return _says_something(block.get("text"))
    if block["type"] == "tool_result":
        return str(block.get("tool_use_id")) in paired
    if (call := shapes.call_in(block)) is not None:
        return call in paired
    return block["type"] not in _REASONING_BLOCKS or _is_responses_reasoning(block)


def _is_responses_reasoning(part: object) -> bool:
    return isinstance(part, dict) and str(part.get("id")).startswith("rs_")


def _says_something(text: str | None) -> bool:
    return bool(text and text.strip()) and not _is_interruption(text)


def _is_interruption(content: object) -> bool:
    return isinstance(content, str) and _INTERRUPTION.fullmatch(content.strip()) is not None
