"""A tool session's runs as one story, its traces, and what `stats` says of it."""

from datetime import UTC, datetime, timedelta

import pytest

import scenario as s
from ledger.model.ids import conversation_of
from projections.questions.story import story_of
from serving import Server

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
CHAT = "chat-1"
TOLD = [
    ("first", "run normally", None),
    ("spare", "unused guess", "not needed"),
    ("write", "run normally", None),
    ("used", "used guess", None),
    ("cut-off", "unused guess", "publish_policy"),
    ("waiting", "open guess", None),
]
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def guess(id, run):
    issue = s.ticket(id, run=run, branch="guess", tool_digest="#search")
    return [s.plan(run=run), *s.ready(issue), s.end_call(id)]


def call(id):
    return [s.start_call(id, run=CHAT), s.end_call(id)]


def observed(tool, mode, outcome, ready_seconds=0, asked_seconds=0):
    seen = {"run": CHAT, "kind": "session", "mode": mode, "outcome": outcome}
    seen |= {"started_at": NOON, "ended_at": NOON + timedelta(seconds=9)}
    if outcome == "hit":
        seen["completed_at"] = NOON + timedelta(seconds=ready_seconds)
        seen["accepted_at"] = NOON + timedelta(seconds=asked_seconds)
    use = {"calls": int(outcome != "none"), "wasted": int(outcome == "miss")}
    return seen | {"tools": {tool: use}}


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    scene = s.Scenario(tmp_path_factory.mktemp("chat"))
    used = {"run": f"{CHAT}/guess/0a"}
    observations = [
        observed("search", "speculated", "hit", 0.2, 1),
        observed("search", "speculated", "hit", 2, 0.5),
        observed("search", "speculated", "miss"),
        observed("search", "normal", "none"),
        observed("lookup", "shadow", "hit", 0.3, 1),
        *[observed("lookup", "shadow", "miss")] * 2,
        *[observed("lookup", "shadow", "none")] * 3,
    ]
    with scene.ledger:
        scene.given(
            s.plan(run=CHAT),
            s.command("record_trace", **{**s.PLAN, "run": CHAT}, trace_id=TRACE),
            call("first"),
            guess("used", **used),
            guess("spare", f"{CHAT}/guess/0b"),
            call("write"),
            s.decide(**used, branch="guess"),
            s.promote("used", **used, id="promotion"),
            s.discard("spare"),
            guess("cut-off", f"{CHAT}/guess/0c"),
            s.policy(s.tool("search", "PURE_READ")),
            guess("waiting", f"{CHAT}/guess/0d"),
            guess("of-another", "chat-10/guess/0a"),
            guess("no-guess", f"{CHAT}/guess/who"),
            s.command("record_observations", observations=observations),
            s.command("record_trace", **s.PLAN, trace_id="1" * 32),
            s.plan(revision=2),
            s.ticket("later", revision=2, tool_digest="#search"),
        )
    return scene.home


def story(home, id):
    return story_of(*s.source(home), id)


@pytest.mark.parametrize(("id", "kind"), [(CHAT, "run"), (TRACE, "trace")])
def test_a_conversation_has_its_calls_in_the_order_asked_for(chat, id, kind):
    told = story(chat, id)
    assert told.kinds == [kind]
    assert [(row["call"], row["how"], row["reason"]) for row in told.conversation] == TOLD
    assert [row["ticket"] for row in told.tickets] == ["used", "spare", "cut-off", "waiting"]
    assert {row["conversation"] for row in told.tickets + told.calls} == {CHAT}


def test_show_gives_each_call_one_line(chat):
    lines = s.cli(chat, "show", CHAT).stdout.splitlines()
    assert lines[1] == "run normally: 2, unused guess: 2, used guess: 1, open guess: 1"
    assert [line.split()[-1] for line in lines[5:11]] == [id for id, *_ in TOLD]
    assert any(line.startswith(TRACE) for line in lines)
    assert not any("/guess/" in line for line in lines)


def test_the_page_tells_the_same(chat):
    with Server(chat) as server:
        page = server.acting_as("auditor").get("/show", params={"id": CHAT}).text
    assert [page.count(how) for how in (">used guess", ">unused guess", ">run normally")] == [
        1,
        2,
        2,
    ]
    assert TRACE in page


@pytest.mark.parametrize(
    ("id", "traces"),
    [
        ("first", [TRACE]),
        ("used", [TRACE]),
        ("promotion", [TRACE]),
        ("trip", ["1" * 32]),
        ("later", []),
    ],
)
def test_a_story_has_the_traces_of_its_revision(chat, id, traces):
    told = story(chat, id)
    assert ([row["trace_id"] for row in told.traces], told.conversation) == (traces, [])


def test_a_guess_has_a_story_of_its_own(chat):
    told = story(chat, f"{CHAT}/guess/0b")
    assert ([row["ticket"] for row in told.tickets], told.conversation) == (["spare"], [])


def test_a_filter_by_run_takes_in_its_guesses(chat):
    runs = {row["run"] for row in s.cli_json(chat, "history", "--run", CHAT)}
    assert runs == {CHAT, *(f"{CHAT}/guess/0{letter}" for letter in "abcd")}
    assert {conversation_of(run) for run in runs} == {CHAT}


def test_stats_keeps_what_was_saved_apart_from_what_would_be(chat):
    stats = s.cli_json(chat, "stats")
    assert stats["sessions"] == [
        {"tool": "search", "reads": 3, "started": 2, "share": 0.667}
        | {"saved_seconds": 0.7, "wasted_calls": 1}
    ]
    assert stats["shadow"] == [
        {"tool": "lookup", "calls": 4, "would_start": 1}
        | {"would_save_seconds": 0.3, "would_waste_calls": 2}
    ]
    assert [row["tool"] for row in stats["by_tool"]] == ["search"]
    assert {
        row["mode"]: (row["calls"], row["wasted_calls"], row["saved_seconds"])
        for row in stats["overall"]
    } == {"speculated": (3, 1, 0.7), "shadow": (0, 0, 0), "normal": (0, 0, 0)}
