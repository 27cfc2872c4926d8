"""What is learned from transcripts, in any domain and any provider's form."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from ledger import BadInput, Ledger
from scenario import cli, cli_json
from speculation.learning.guesser import Guesser
from speculation.learning.habits import Habits
from speculation.learning.lessons import learn
from speculation.learning.thrift import USUAL_BAR, Thrift
from speculation.learning.transcripts import Asked, Returned, Said, conversations_in


def call(tool, output=None, **arguments):
    return [Asked(tool, arguments), Returned(tool, arguments, output)]


def follow(habits, happenings, tools):
    guesser = Guesser(habits, tools)
    guesser.begin()
    for each in happenings:
        {Said: guesser.heard, Asked: guesser.asked, Returned: guesser.returned}[type(each)](*each)
    return guesser


# For a number: a conversation's start, and the call that the model then makes.
PATTERNS = {
    "a list item's fields stay together": lambda n: (
        call("list_pods", [{"name": f"web-{n}{k}", "zone": f"z{n}{k}"} for k in range(3)]),
        ("get_logs", {"pod": f"web-{n}0", "zone": f"z{n}0"}),
    ),
    "a map's keys": lambda n: (
        call("get_fleet", json.dumps({"cars": {f"AB {n} CD": {"km": 1}, "XY 1": {"km": 2}}})),
        ("get_car", {"plate": f"AB {n} CD"}),
    ),
    "words of a plain text": lambda n: (
        call("git_log", f"Commit: {n:07x}abc\nAuthor: Some One\n"),
        ("git_show", {"revision": f"{n:07x}abc"}),
    ),
    "a number in the user's words": lambda n: (
        [Said(f"What happened to invoice #{n}?")],
        ("get_invoice", {"id": n, "lines": True}),
    ),
    "a date in words, and two codes in order": lambda n: (
        [Said(f"From A{n % 90 + 10} to B{n % 80 + 10} on {n % 27 + 1} March 2031, please")],
        (
            "search",
            {"a": f"A{n % 90 + 10}", "b": f"B{n % 80 + 10}", "on": f"2031-03-{n % 27 + 1:02}"},
        ),
    ),
    "an object as the argument": lambda n: (
        call("find", {"hits": [{"_id": f"doc-{n}"}]}, q=f"q{n}"),
        ("fetch", {"request": {"id": f"doc-{n}", "query": f"q{n}"}}),
    ),
    "a whole list": lambda n: (
        call("find", {"ids": [n, n + 1]}),
        ("fetch_many", {"ids": [n, n + 1]}),
    ),
    "an id as people type it": lambda n: (
        [Said(f"Where is w{n}77?")],
        ("get_order", {"id": f"#W{n}77"}),
    ),
    "a name in parts": lambda n: (
        [Said(f"Mia{'abcdefg'[n // 7 % 7]} Li here, at {n}1")],
        ("find", {"first": f"Mia{'abcdefg'[n // 7 % 7]}", "last": "Li", "zip": f"{n}1"}),
    ),
    "no arguments": lambda n: ([], ("list_projects", {})),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_is_learned_and_applied_to_new_values(home, pattern):
    taught = [PATTERNS[pattern](1_001 + 7 * n) for n in range(8)]
    start, (tool, arguments) = PATTERNS[pattern](4_242)
    with Ledger.open(home) as ledger:
        learn(ledger, [[*before, *call(name, **given)] for before, (name, given) in taught])
        (habits := Habits()).share(ledger)
    likely = [each[:2] for each in follow(habits, start, {tool}).likely(USUAL_BAR)]
    assert likely == [(tool, arguments)]


def test_no_value_is_stored_even_where_it_is_a_key(home):
    names = ["zebulon", "quixote", "xanthe", "ysolde", "wystan", "vashti"]
    conversations = [
        [
            Said(f"I am {name}, or {name}@example.com"),
            *call("who", {name: {"cases": [f"{name}-{n}" for n in range(4)]}}),
            *call("team", {"zebulon": {"desk": f"{name}-9"}, "other": {"desk": "0"}}),
            *call("own", {"zebulon": f"{name}-8", "ZX9 1AB": f"{name}-7"}, user="zebulon"),
            *(each for n in (0, 1, 2, 3, 7, 8, 9) for each in call("get", id=f"{name}-{n}")),
        ]
        for name in names
    ]
    with Ledger.open(home) as ledger:
        learn(ledger, conversations)
    assert subprocess.run(["grep", "-rqiE", "|".join([*names, "ZX9"]), home]).returncode == 1
    sources = {rule["arguments"].get("id") for rule in cli_json(home, "learn")["rules"]}
    assert {"team output.*.desk", "own output.*"} <= sources


def test_reading_one_output_again_proves_nothing(home):
    again = [
        *call("phones", {"divorce-lawyer": "555 01"}),
        *call("dial", to="555 01", x=["\ud800"]),
    ]
    with Ledger.open(home) as ledger:
        learn(ledger, [[*again[:2], *call("dial", to="555 01")] * 5, again])
    assert subprocess.run(["grep", "-rq", "divorce", home]).returncode == 1


def test_the_bar_follows_what_guesses_waste():
    def bar_after(chance, share_used):
        thrift, choose = Thrift(Habits(), 60), random.Random(1)
        for number in range(400):
            thrift.note_candidate(number, chance)
            if choose.random() < share_used:
                thrift.note_read(number)
        return thrift.bar

    assert Thrift(Habits(), 60).bar == USUAL_BAR
    assert bar_after(0.2, 0.9) < 0.2
    assert bar_after(0.35, 0.2) > 0.35


def test_huge_and_cyclic_outputs_cost_a_bounded_amount():
    cycle = []
    cycle += [cycle] * 50
    big = {"rows": [{f"k{n}": n} for n in range(100_000)], "text": "a1 " * 10**6}
    guesser = follow(Habits(), [*call("a", cycle), *call("b", big), Said("x1 " * 10**6)], {"a"})
    assert sum(len(s.facts) for each in guesser._seen.sightings.values() for s in each) <= 6_000


SAID, ARGUMENTS, OUTPUT = "Order #W1?", {"id": "#W1"}, '{"state": "sent"}'
TEXT = json.dumps(ARGUMENTS)
OPENAI = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": SAID},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": "1", "type": "function", "function": {"name": "get", "arguments": TEXT}}
        ],
    },
    {"role": "tool", "tool_call_id": "1", "content": OUTPUT},
]
ANTHROPIC = [
    {"role": "user", "content": [{"type": "text", "text": SAID}]},
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "1", "name": "get", "input": ARGUMENTS}],
    },
    {
        "role": "user",
        "content": [
            {
                "type": "tool_result",
                "tool_use_id": "1",
                "content": [{"type": "text", "text": OUTPUT}],
            }
        ],
    },
]
RESPONSES = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": SAID}]},
    {"type": "function_call", "id": "fc", "call_id": "1", "name": "get", "arguments": TEXT},
    {"type": "function_call_output", "call_id": "1", "output": OUTPUT},
]


def lines(values):
    return "\r\n".join(map(json.dumps, values)) + "\r\n\r\n"


def from_langchain(dump):
    from langchain_core import load, messages

    said = messages.convert_to_messages(OPENAI)
    dumps = {"dicts": messages.messages_to_dict, "load": load.dumpd}
    return json.dumps(dumps.get(dump, lambda all: [m.model_dump() for m in all])(said))


def from_pydantic_ai():
    from pydantic_ai import messages as m

    return m.ModelMessagesTypeAdapter.dump_json(
        [
            m.ModelRequest([m.UserPromptPart(SAID)]),
            m.ModelResponse([m.ToolCallPart("get", TEXT, "1")]),
            m.ModelRequest([m.ToolReturnPart("get", OUTPUT, "1")]),
        ]
    ).decode()


FILES = {
    "OpenAI": lambda: json.dumps(OPENAI, indent=2),
    "a byte order mark": lambda: "\ufeff" + json.dumps([OPENAI]),
    "a conversation to a line": lambda: lines([{"type": "chat", "messages": OPENAI}]),
    "a message to a line": lambda: lines({"type": "log", "message": m} for m in ANTHROPIC),
    "by name": lambda: json.dumps({"chat-1": {"traj": OPENAI}}),
    "Responses": lambda: json.dumps({"input": RESPONSES}),
    "LangChain's dicts": lambda: from_langchain("dicts"),
    "LangChain's dumpd": lambda: from_langchain("load"),
    "LangChain's models": lambda: from_langchain("models"),
    "Pydantic AI": from_pydantic_ai,
}


@pytest.mark.parametrize("form", FILES)
def test_each_form_of_transcript_reads_the_same(form):
    assert conversations_in(FILES[form]().encode(), "it") == [
        [Said(SAID), Asked("get", ARGUMENTS), Returned("get", ARGUMENTS, OUTPUT)]
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no tool calls"),
        (b'[{"role": 5, "tool_calls": [7, {"function": {"name": []}}]}]', "no tool calls"),
        (json.dumps(OPENAI).encode()[:-9], "not JSON.*line 1"),
        (json.dumps(OPENAI).encode("utf-16"), "not UTF-8"),
        (b"[" * 200_000, "nested too deep|not JSON"),
    ],
    ids=range(5),
)
def test_a_bad_transcript_is_refused_with_its_cause(content, cause):
    with pytest.raises(BadInput, match=cause):
        conversations_in(content, "it")


def test_learn_prints_its_rules_takes_all_files_or_none_and_forgets(home, tmp_path):
    (file := tmp_path / "chats.jsonl").write_text(lines([OPENAI] * 6))
    assert "no ledger" in cli(home, "learn", file, status=2).stderr
    cli(home, "init")
    cli(home, "learn", file, tmp_path / "missing", status=2)
    assert cli_json(home, "learn")["rules"] == []
    printed = cli(home, "learn", "-", input=file.read_text()).stdout
    assert "Read 6 calls in 6 conversations." in printed
    assert "id: the user's word like #XX" in printed
    assert cli_json(home, "learn", "--forget")["rules"] == []


@pytest.mark.skipif("TAU_BENCH_DATA" not in os.environ, reason="TAU_BENCH_DATA is not set")
def test_recorded_runs_teach_where_ids_come_from(home):
    cli(home, "init")
    learned = cli_json(home, "learn", Path(os.environ["TAU_BENCH_DATA"], "gpt-4o-airline.json"))
    assert (learned["conversations"], learned["calls"]) == (200, 1_164)
    best = next(rule for rule in learned["rules"] if rule["tool"] == "get_reservation_details")
    assert best["arguments"] == {"reservation_id": "get_user_details output.reservations[]"}
