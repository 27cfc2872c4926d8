"""The OpenAI Agents adapter, on the real SDK with its scripted model."""

import asyncio
import json
import subprocess
import sys
from contextlib import nullcontext, suppress

import pytest
from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    RunConfig,
    RunContextWrapper,
    Runner,
    ToolGuardrailFunctionOutput,
    custom_span,
    function_tool,
    input_guardrail,
    set_trace_processors,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from agents.tool_context import ToolContext
from agents.tracing import TracingProcessor
from openai.types.responses.response_output_item import McpCall

from adapter_shop import OPEN_TICKETS, Shop, new_user, order_of, reads_of
from ledger import Ledger
from speculation.adapters import hosted
from speculation.adapters.openai_agents import Prefetch, as_tool


@pytest.fixture
def shop(home):
    set_trace_processors([])
    with Ledger.open(home) as ledger:
        yield Shop(ledger)
    assert not hosted._open


def model_of(shop, script):
    def respond(turn, step):
        async def responder(_):
            now = await asyncio.to_thread(step) if callable(step) else step
            if isinstance(now, tuple):
                await shop.athink(*now)
                return ModelStep([function_call(*now, call_id=f"c{turn}")])
            return ModelStep([assistant_message(now)] if isinstance(now, str) else now)

        return ModelStep.respond(responder)

    return ScriptedModel([respond(*each) for each in enumerate([*script, "Done."])])


def tools_of(shop, get_order=None, **options):
    def get_user(user_id: str):
        return shop.get_user(user_id)

    async def plain(order_id: str):
        return shop.get_order(order_id)

    def cancel(order_id: str):
        return shop.cancel(order_id)

    order = function_tool(get_order or plain, name_override="get_order", **options)
    return [function_tool(get_user), order, function_tool(cancel)]


def asking(shop, tools, user, script=None, **options):
    """The first arguments of a `Runner`."""
    model = model_of(shop, script or reads_of(user))
    return Agent("clerk", model=model, tools=tools, **options), f"I am {user}"


def prefetch(shop, **options):
    return Prefetch(shop.ledger, **{"principal": "ann", **options})


def trained(shop, tools=None):
    tools, plain, hooks = tools or tools_of(shop), tools_of(shop), prefetch(shop)
    shop.train(
        lambda user: Runner.run_sync(*asking(shop, plain, user), hooks=hooks),
        map(as_tool, tools[:2]),
    )
    return tools


async def streamed(*arguments, **options):
    result = Runner.run_streamed(*arguments, **options)
    async for _ in result.stream_events():
        pass
    return result


WAYS = {
    "run_sync": Runner.run_sync,
    "run": lambda *arguments, **options: asyncio.run(Runner.run(*arguments, **options)),
    "run_streamed": lambda *arguments, **options: asyncio.run(streamed(*arguments, **options)),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_guesses_serve_the_same_items(shop, way):
    tools, user = trained(shop), new_user()
    result = way(*asking(shop, tools, user), hooks=prefetch(shop))
    assert (shop.called, hosted._open) == ([], set())
    assert shop.rows(OPEN_TICKETS) == [(0,)]
    assert result.to_input_list() == way(*asking(shop, tools, user)).to_input_list()


def test_a_tool_made_from_a_schema_is_guessed(shop):
    async def invoke(context: RunContextWrapper, arguments: str):
        return shop.get_order(json.loads(arguments)["order_id"])

    tools = tools_of(shop)
    tools[1] = FunctionTool("get_order", "An order.", tools[1].params_json_schema, invoke)
    Runner.run_sync(*asking(shop, trained(shop, tools), new_user()), hooks=prefetch(shop))
    assert shop.called == []


def test_conversations_at_once_keep_their_own_context_and_loop(shop):
    async def get_order(ctx: RunContextWrapper[str], order_id: str):
        shop.get_order(order_id)
        loops.add(asyncio.get_running_loop())
        return ctx.context

    async def converse(name):
        config = RunConfig(group_id=f"chat-{name}")
        asked = asking(shop, tools, user)
        result = await Runner.run(*asked, context=name, hooks=hooks, run_config=config)
        assert loops == {asyncio.get_running_loop()}
        return result.to_input_list()[-2]["output"]

    async def both():
        return await asyncio.gather(converse("a"), converse("b"))

    tools, user, loops = trained(shop, tools_of(shop, get_order)), new_user(), set()
    hooks = prefetch(shop, principal=lambda wrapper: wrapper.context)
    assert asyncio.run(both()) == ["a", "b"]
    runs = "SELECT DISTINCT conversation, principal FROM tickets ORDER BY ALL"
    assert shop.rows(runs) == [("chat-a", "a"), ("chat-b", "b")]


REACHES = {"call id": lambda ctx: ctx.tool_call_id, "error": lambda _: 1 / 0}


@pytest.mark.parametrize("reach", REACHES.values(), ids=REACHES)
def test_a_guess_that_fails_or_reaches_into_its_run_is_not_served(shop, reach):
    def get_order(ctx: ToolContext, order_id: str):
        shop.get_order(order_id)
        return reach(ctx)

    tools, user = trained(shop, tools_of(shop, get_order)), new_user()
    result = Runner.run_sync(*asking(shop, tools, user), hooks=prefetch(shop))
    assert shop.called == [("get_order", order_of(user))]
    assert result.to_input_list() == Runner.run_sync(*asking(shop, tools, user)).to_input_list()


def test_output_guardrails_apply_and_traces_have_no_guess(shop):
    class Spans(TracingProcessor):
        def on_span_end(self, span):
            names.append(getattr(span.span_data, "name", None))

        def ignore(self, *_): ...

        on_span_start = on_trace_start = on_trace_end = shutdown = force_flush = ignore

    def get_order(order_id: str):
        with custom_span("within"):
            return shop.get_order(order_id)

    redact = tool_output_guardrail(lambda _: ToolGuardrailFunctionOutput.reject_content("no"))
    tools, names = trained(shop, tools_of(shop, get_order, tool_output_guardrails=[redact])), []
    set_trace_processors([Spans()])
    result = Runner.run_sync(*asking(shop, tools, new_user()), hooks=prefetch(shop))
    assert (shop.called, result.to_input_list()[-2]["output"]) == ([], "no")
    assert (names.count("get_order"), names.count("within")) == (1, 0)


class Logging(AgentHooks):
    async def on_tool_start(self, *_): ...


def test_a_guarded_tool_is_never_guessed(shop):
    allow = tool_input_guardrail(lambda _: ToolGuardrailFunctionOutput.allow())
    trained(shop)
    for guard, hooks, harmless, guessed in [
        ({"needs_approval": True}, None, [], 1),
        ({"tool_input_guardrails": [allow]}, None, [], 1),
        ({"is_enabled": lambda *_: True}, None, [], 1),
        ({}, Logging(), [], 0),
        ({}, Logging(), [Logging], 2),
    ]:
        shop.guessed, shop.awaited = [], ("get_user", "get_order")[:guessed]
        asked = asking(shop, tools_of(shop, **guard), new_user(), hooks=hooks)
        result = Runner.run_sync(*asked, hooks=prefetch(shop, harmless=harmless))
        assert bool(result.interruptions) == ("needs_approval" in guard)
        assert tuple(name for name, _ in shop.guessed) == shop.awaited


def test_a_subclass_that_precedes_calls_is_a_guard(shop):
    class Checking(Prefetch):
        async def on_tool_start(self, *arguments):
            await asyncio.sleep(0.1)  # Long enough for a guess to run.
            await super().on_tool_start(*arguments)

    tools = trained(shop)
    for harmless, guessed in [([], ()), ([Checking], ("get_user", "get_order"))]:
        shop.awaited, hooks = guessed, Checking(shop.ledger, principal="ann", harmless=harmless)
        Runner.run_sync(*asking(shop, tools, new_user()), hooks=hooks)
        assert tuple(name for name, _ in shop.guessed) == guessed


def test_an_approved_call_is_recorded(shop):
    agent, prompt = asking(shop, tools_of(shop, needs_approval=True), new_user())
    hooks = prefetch(shop, run="chat")
    paused = Runner.run_sync(agent, prompt, hooks=hooks)
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    assert Runner.run_sync(agent, state, hooks=hooks).final_output == "Done."
    assert shop.rows("SELECT run, tool, outcome FROM calls ORDER BY tool") == [
        ("chat", "get_order", "returned"),
        ("chat", "get_user", "returned"),
    ]


@pytest.mark.parametrize("way", ["run", "run_streamed"])
@pytest.mark.parametrize("is_refused", [False, True])
def test_nothing_is_guessed_until_the_input_has_passed(shop, way, is_refused):
    class Signalling(Prefetch):
        async def on_llm_start(self, *arguments):
            await super().on_llm_start(*arguments)
            has_started.set()

    @input_guardrail
    async def check(*_):
        await has_started.wait()
        assert not any(turn.run._offered for turn in hooks._runs.values()) and hooks._runs
        return GuardrailFunctionOutput(None, tripwire_triggered=is_refused)

    tools, has_started = trained(shop), asyncio.Event()
    hooks, shop.awaited = Signalling(shop.ledger, principal="ann"), shop.awaited * (not is_refused)
    with pytest.raises(InputGuardrailTripwireTriggered) if is_refused else nullcontext():
        WAYS[way](*asking(shop, tools, new_user(), input_guardrails=[check]), hooks=hooks)
    assert len(shop.guessed) == (0 if is_refused else 2)


@pytest.mark.parametrize("writer", ["tool", "provider", "hand-off", "sub-agent"])
def test_a_write_voids_the_guesses(shop, writer):
    def write():
        shop.wait_for_guess("get_order", order_of(user))
        if writer == "tool":
            return cancel
        if writer == "sub-agent":
            return "other", {"input": "cancel it"}
        shop.cancel(order_of(user))
        if writer == "hand-off":
            return "transfer_to_other", {}
        remote = McpCall(id="m", type="mcp_call", name="cancel", server_label="s", arguments="{}")
        return [remote, function_call(*read, call_id="read")]

    tools, user = trained(shop), new_user()
    read, cancel = reads_of(user)[1], ("cancel", {"order_id": order_of(user)})
    call = function_call(*(cancel if writer == "sub-agent" else read), call_id="other")
    other = Agent("other", tools=tools, model=ScriptedModel([[call], [assistant_message("Done.")]]))
    all_tools = [*tools, other.as_tool("other", "Another agent.")]
    asked = asking(shop, all_tools, user, [reads_of(user)[0], write, read], handoffs=[other])
    told = str(Runner.run_sync(*asked, hooks=prefetch(shop)).to_input_list())
    assert "cancelled" in told and "open" not in told


def test_a_later_turn_guesses_from_earlier_ones(shop):
    def converse(user):
        agent, prompt = asking(shop, tools, user, [reads_of(user)[0], "Which?", reads_of(user)[1]])
        history = Runner.run_sync(agent, prompt, hooks=hooks).to_input_list()
        shop.forget_guesses()
        Runner.run_sync(agent, [*history, {"role": "user", "content": "The last"}], hooks=hooks)

    tools, hooks = tools_of(shop), prefetch(shop)
    shop.train(converse, map(as_tool, tools[:2]))
    converse(new_user())
    assert shop.called == []


@pytest.mark.parametrize("context", ["same", "other"])
def test_a_guess_outlives_its_turn_unless_the_context_changes(shop, context):
    get_user, get_order = reads_of(user := new_user())
    script = [get_user, lambda: shop.think(*get_order) or "Which order?", get_order]
    agent, prompt = asking(shop, trained(shop), user, script)
    options = {"hooks": prefetch(shop), "run_config": RunConfig(group_id=user)}
    history = Runner.run_sync(agent, prompt, context="same", **options).to_input_list()
    history.append({"role": "user", "content": "The last"})
    Runner.run_sync(agent, history, context=context, **options)
    reads = (shop.guessed + shop.called).count(("get_order", order_of(user)))
    assert reads == (1 if context == "same" else 2)


def test_a_session_closes_on_an_error_or_a_cancellation(shop):
    async def hanging(order_id: str):
        shop.get_order(order_id)
        await asyncio.Event().wait()

    async def leave():
        task = asyncio.create_task(
            Runner.run(*asking(shop, tools, user := new_user()), hooks=hooks)
        )
        await shop.athink(*reads_of(user)[1])
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        stream = Runner.run_streamed(*asking(shop, tools, user := new_user()), hooks=hooks)
        await shop.athink(*reads_of(user)[1])
        stream.cancel()
        for session in hosted._open.copy():  # The SDK has no hook that could wait for them.
            await asyncio.wait_for(asyncio.wrap_future(session.closed), 10)

    tools, hooks = trained(shop, tools_of(shop, hanging)), prefetch(shop)
    asyncio.run(leave())
    with pytest.raises(ZeroDivisionError) as kept:
        Runner.run_sync(*asking(shop, tools, new_user(), [lambda: 1 / 0]), hooks=hooks)
    assert kept.traceback and shop.rows(OPEN_TICKETS) == [(0,)]


def test_a_script_that_dies_still_shares_what_it_learned(shop):
    program = """
import sys
from agents import Agent, Runner, function_tool, set_trace_processors
from agents.testing import ScriptedModel, function_call
from ledger import Ledger
from speculation.adapters.openai_agents import Prefetch

set_trace_processors([])
def get_user(user_id: str): ...
model = ScriptedModel([[function_call("get_user", {"user_id": "user_1"}, call_id="c")]])
hooks = Prefetch(Ledger.open(sys.argv[1]), principal="ann")
agent = Agent("clerk", model=model, tools=[function_tool(get_user)])
Runner.run_sync(agent, "I am user_1", hooks=hooks)
"""
    home = shop.ledger.home.path
    ended = subprocess.run([sys.executable, "-c", program, home], capture_output=True, text=True)
    assert "UnexpectedModelCall" in ended.stderr.splitlines()[-1]
    assert shop.ledger.habits.read().counts
    assert shop.rows("SELECT tool, outcome FROM calls") == [("get_user", "returned")]


def test_a_default_that_a_strict_schema_requires_is_guessed(shop):
    def get_order(order_id: str, limit: int = 10, note: str | None = None):
        return shop.get_order(order_id)

    def ask():
        shop.wait_for_guess("get_order", order_of(user))
        shop.awaited = ()
        return "get_order", {"order_id": order_of(user), "limit": 10, "note": None}

    tools, user = trained(shop, tools_of(shop, get_order)), new_user()
    Runner.run_sync(*asking(shop, tools, user, [reads_of(user)[0], ask]), hooks=prefetch(shop))
    assert shop.called == []
