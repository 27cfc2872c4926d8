"""Messages from the real OpenAI and LangChain classes, and their dicts."""

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, message_to_dict
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseReasoningItem,
)

from ledger.errors import BadInput
from speculation.ahead.messages import Unreported, cleaned, is_final, turns_in
from speculation.ahead.shapes import fields_of, instruction, read


def call(id):
    return ResponseFunctionToolCall(type="function_call", call_id=id, name="ls", arguments="{}")


def output(id, **fields):
    return {"type": "function_call_output", "call_id": id, "output": "fine", **fields}


def thought(id):
    return ResponseReasoningItem(type="reasoning", id=id, summary=[])


def reply(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return ResponseOutputMessage(
        type="message", id="msg_1", role="assistant", status="completed", content=content
    )


@pytest.mark.parametrize("as_dicts", [False, True])
def test_responses_items(as_dicts):
    items = [
        *(thought("rs_1"), call("a"), call("b"), output("a", is_error=True), output("b")),
        *(thought("rs_2"), call("c"), output("c", status="incomplete")),
        *(thought("rs_3"), reply("Done.")),
    ]
    if as_dicts:
        items = [each if isinstance(each, dict) else each.model_dump() for each in items]
    assert cleaned(items) == [items[n] for n in (0, 2, 4, 8, 9)]
    assert is_final(items) and not any(is_final(items[:n]) for n in range(len(items)))
    assert not is_final([call("a"), reply("I am calling it.")])
    assert turns_in([{"role": "user", "content": "go"}, *items] * 2) == 2


@pytest.mark.parametrize("form", [lambda m: m, lambda m: m.model_dump(), message_to_dict, dumpd])
def test_langchain_messages(form):
    def asks(*ids):
        return AIMessage(
            [{"type": "tool_use", "id": id, "name": "ls", "input": {}} for id in ids],
            id="asks",
            tool_calls=[{"id": id, "name": "ls", "args": {}} for id in ids],
        )

    failed = form(ToolMessage("no", tool_call_id="a", status="error"))
    rest = [form(ToolMessage("fine", tool_call_id="b")), form(AIMessage("Done."))]
    messages = [form(asks("a", "b", "c")), failed, *rest]
    assert cleaned(messages) == [form(asks("b")), *rest]
    assert is_final(messages) and not is_final(messages[:1])
    conversation = [form(HumanMessage("go")), *messages]
    said = instruction("go on", conversation)
    assert (type(said), fields_of(said)["type"]) == (type(conversation[0]), "human")
    assert turns_in([*conversation, said, rest[-1]]) == 2


def test_a_chat_completions_object_stays_one():
    calls = [
        {"id": id, "type": "function", "function": {"name": "ls", "arguments": ""}} for id in "ab"
    ]
    asks = ChatCompletionMessage(role="assistant", tool_calls=calls)
    answer = {"role": "tool", "tool_call_id": "a", "content": "fine"}
    expected = ChatCompletionMessage(role="assistant", tool_calls=calls[:1])
    assert cleaned([asks, answer]) == [expected, answer]


@pytest.mark.parametrize(
    "message",
    [
        "text",
        {},
        {"role": "user", "parts": []},
        {"role": "assistant", "content": [{"toolUse": {}}]},
        {"role": "assistant", "content": None, "function_call": {"name": "ls"}},
        {"role": "tool", "content": "whose?"},
        {"type": "novelty"},
    ],
)
def test_an_unknown_shape(message):
    with pytest.raises(BadInput, match="does not know this shape"):
        read(message)


def test_an_edit_needs_a_message_that_reports_it():
    with pytest.raises(Unreported):
        cleaned([call("a"), reply("Done.")], edits=[1])
