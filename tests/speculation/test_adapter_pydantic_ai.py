"""The Pydantic AI adapter, on the real framework with a scripted model."""

import asyncio
import json
from contextlib import suppress
from functools import partial

import pytest
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    ToolReturn,
    UsageLimits,
)
from pydantic_ai.capabilities import AbstractCapability, Hooks, Instrumentation
from pydantic_ai.messages import ModelResponse, NativeToolCallPart, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from adapter_shop import OPEN_TICKETS, Shop, new_user, order_of, reads_of
from ledger import Ledger
from speculation.adapters import hosted
from speculation.adapters.pydantic_ai import Prefetch, as_tool


@pytest.fixture
def shop(home):
    with Ledger.open(home) as ledger:
        yield Shop(ledger)
    assert not hosted._open


def model_of(shop, script):
    async def respond(history, _):
        user = history[0].parts[0].content.split()[-1]
        turn = sum(isinstance(message, ModelResponse) for message in history)
        step = [*script(user), "Done."][turn]
        step = await asyncio.to_thread(step) if callable(step) else step
        if isinstance(step, tuple):
            await shop.athink(*step)
            step = [ToolCallPart(step[0], json.dumps(step[1]), f"c{turn}")]
        return ModelResponse([TextPart(step)] if isinstance(step, str) else step)

    async def stream(history, info):
        [part] = (await respond(history, info)).parts
        if isinstance(part, TextPart):
            yield part.content
        else:
            yield {0: DeltaToolCall(part.tool_name, part.args, tool_call_id=part.tool_call_id)}

    return FunctionModel(respond, stream_function=stream)


def tools_of(shop, get_order=None, **options):
    def get_user(user_id: str):
        return shop.get_user(user_id)

    async def with_metadata(order_id: str):
        return ToolReturn(shop.get_order(order_id), metadata={"of": order_id})

    def cancel(order_id: str):
        return shop.cancel(order_id)

    return [get_user, Tool(get_order or with_metadata, name="get_order", **options), cancel]


def agent_of(shop, tools, *capabilities, script=reads_of, **options):
    model, outputs = model_of(shop, script), [str, DeferredToolRequests]
    return Agent(model, tools=tools, capabilities=capabilities, output_type=outputs, **options)


def prefetch(shop, **options):
    return Prefetch(shop.ledger, **{"principal": "ann", **options})


def trained(shop, tools=None):
    tools, teacher = tools or tools_of(shop), agent_of(shop, tools_of(shop), prefetch(shop))
    shop.train(lambda user: teacher.run_sync(f"I am {user}"), map(as_tool, tools[:2]))
    return tools


def told(result):
    parts = (part for message in result.all_messages() for part in message.parts)
    return [{**vars(part), "timestamp": None} for part in parts], result.usage.tool_calls


async def streamed(agent, prompt):
    async with agent.run_stream(prompt) as result:
        await result.get_output()
    return result


WAYS = {
    "run_sync": Agent.run_sync,
    "run": lambda agent, prompt: asyncio.run(agent.run(prompt)),
    "run_stream": lambda agent, prompt: asyncio.run(streamed(agent, prompt)),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_guesses_serve_the_same_messages(shop, way):
    tools, prompt = trained(shop), f"I am {new_user()}"
    result = way(agent_of(shop, tools, prefetch(shop)), prompt)
    assert shop.called == []
    assert shop.rows(OPEN_TICKETS) == [(0,)]
    assert told(result) == told(way(agent_of(shop, tools), prompt))


def test_conversations_at_once_keep_their_own_deps_and_loop(shop):
    async def get_order(ctx: RunContext[str], order_id: str):
        shop.get_order(order_id)
        loops.add(asyncio.get_running_loop())
        return ctx.deps

    async def converse():
        runs = (agent.run(prompt, deps=name, conversation_id=f"chat-{name}") for name in "ab")
        results = await asyncio.gather(*runs)
        assert loops == {asyncio.get_running_loop()}
        return [result.all_messages()[-2].parts[0].content for result in results]

    tools, prompt, loops = trained(shop, tools_of(shop, get_order)), f"I am {new_user()}", set()
    agent = agent_of(shop, tools, prefetch(shop, principal=lambda ctx: ctx.deps))
    assert asyncio.run(converse()) == ["a", "b"]
    runs = "SELECT DISTINCT conversation, principal FROM tickets ORDER BY ALL"
    assert shop.rows(runs) == [("chat-a", "a"), ("chat-b", "b")]


def raising(error):
    def reach(_):
        raise error

    return reach


REACHES = {
    "history": lambda ctx: len(ctx.messages),
    "call id": lambda ctx: ctx.tool_call_id,
    "retry": raising(ModelRetry("try again")),
    "approval": raising(ApprovalRequired()),
}


@pytest.mark.parametrize("reach", REACHES.values(), ids=REACHES)
def test_a_guess_that_fails_or_reaches_into_its_run_is_not_served(shop, reach):
    def get_order(ctx: RunContext, order_id: str):
        shop.get_order(order_id)
        return reach(ctx)

    tools, user = trained(shop, tools_of(shop, get_order)), new_user()
    result = agent_of(shop, tools, prefetch(shop)).run_sync(f"I am {user}")
    assert shop.called == [("get_order", order_of(user))]
    assert told(result) == told(agent_of(shop, tools).run_sync(f"I am {user}"))


class Logging(AbstractCapability):
    async def before_tool_execute(self, ctx, *, args, **_):
        return args


def test_a_guarded_tool_is_never_guessed(shop):
    tools, ours = trained(shop), prefetch(shop)
    orders = FunctionToolset(tools[1:])
    limited = agent_of(shop, tools, ours)
    limited.run_sync = partial(limited.run_sync, usage_limits=UsageLimits(tool_calls_limit=9))
    before = Hooks(before_tool_execute=lambda ctx, *, args, **_: args)
    for agent, guessed in [
        (agent_of(shop, tools_of(shop, requires_approval=True), ours), 1),
        (agent_of(shop, tools_of(shop, args_validator=lambda ctx, order_id: None), ours), 1),
        (agent_of(shop, tools_of(shop, prepare=lambda ctx, definition: definition), ours), 1),
        (agent_of(shop, tools[:1], ours, toolsets=[orders.approval_required()]), 1),
        (agent_of(shop, tools[:1], ours, toolsets=[orders.filtered(lambda *_: True)]), 1),
        (limited, 0),
        (agent_of(shop, tools, ours, Logging()), 0),
        (agent_of(shop, tools, before, ours), 0),
        (agent_of(shop, tools[:1], ours, Instrumentation(), toolsets=[orders.renamed({})]), 2),
        (agent_of(shop, tools[:1], ours, toolsets=[lambda ctx: orders]), 2),
        (agent_of(shop, tools, prefetch(shop, harmless=[Logging]), Logging()), 2),
    ]:
        shop.guessed, shop.awaited = [], ("get_user", "get_order")[:guessed]
        agent.run_sync(f"I am {new_user()}")
        assert tuple(name for name, _ in shop.guessed) == shop.awaited


def test_other_hooks_see_a_served_result(shop):
    after = Hooks(after_tool_execute=lambda ctx, *, result, **_: "redacted")
    result = agent_of(shop, trained(shop), prefetch(shop), after).run_sync(f"I am {new_user()}")
    assert (shop.called, result.all_messages()[-2].parts[0].content) == ([], "redacted")


@pytest.mark.parametrize("writer", ["tool", "provider"])
def test_a_write_voids_the_guesses(shop, writer):
    def write():
        shop.wait_for_guess("get_order", order_of(user))
        if writer == "tool":
            return "cancel", {"order_id": order_of(user)}
        shop.cancel(order_of(user))
        return [NativeToolCallPart("cancel"), ToolCallPart(*reads_of(user)[1])]

    tools, user = trained(shop), new_user()
    script = [reads_of(user)[0], write, reads_of(user)[1]]
    agent = agent_of(shop, tools, prefetch(shop), script=lambda _: script)
    assert "'open'" not in str(told(agent.run_sync(f"I am {user}")))


def test_a_later_turn_guesses_from_earlier_ones(shop):
    def converse(user):
        history = agent.run_sync(f"I am {user}").all_messages()
        hosted.close_all()  # As after a long pause, or in another process.
        shop.forget_guesses()
        agent.run_sync("The last", message_history=history)

    def script(user):
        return [reads_of(user)[0], "Which order?", reads_of(user)[1]]

    tools = tools_of(shop)
    agent = agent_of(shop, tools, prefetch(shop), script=script)
    shop.train(converse, map(as_tool, tools[:2]))
    converse(new_user())
    assert shop.called == []


@pytest.mark.parametrize("deps", ["same", "other"])
def test_a_guess_outlives_its_turn_unless_the_deps_change(shop, deps):
    def script(user):
        get_user, get_order = reads_of(user)
        return [get_user, lambda: shop.think(*get_order) or "Which order?", get_order]

    agent, user = agent_of(shop, trained(shop), prefetch(shop), script=script), new_user()
    history = agent.run_sync(f"I am {user}", deps="same").all_messages()
    agent.run_sync("The last", message_history=history, deps=deps)
    reads = (shop.guessed + shop.called).count(("get_order", order_of(user)))
    assert reads == (1 if deps == "same" else 2)


def test_a_session_closes_on_an_error_a_cancellation_or_an_early_exit(shop):
    async def hanging(order_id: str):
        shop.get_order(order_id)
        await asyncio.Event().wait()

    async def leave():
        task = asyncio.create_task(agent.run(f"I am {(user := new_user())}"))
        await shop.athink(*reads_of(user)[1])
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        assert not hosted._open
        async with agent.iter(f"I am {new_user()}") as run:
            async for _ in run:
                if hosted._open:
                    break

    agent = agent_of(shop, trained(shop, tools_of(shop, hanging)), prefetch(shop))
    hosted.close_all()
    asyncio.run(leave())
    with pytest.raises(ZeroDivisionError):
        agent_of(shop, [], prefetch(shop), script=lambda _: [lambda: 1 / 0]).run_sync("I am ann")
    assert shop.rows(OPEN_TICKETS) == [(0,)]


def test_a_read_does_not_overtake_a_write_of_the_same_turn(shop):
    async def cancel(order_id: str):
        return shop.cancel(order_id)

    def script(user):
        order = {"order_id": order_of(user)}
        return [[ToolCallPart("cancel", order, "c0"), ToolCallPart("get_order", order, "c1")]]

    agent = agent_of(shop, [*trained(shop)[:2], cancel], prefetch(shop), script=script)
    result = agent.run_sync(f"I am {new_user()}")
    assert result.all_messages()[-2].parts[1].content == {"status": "cancelled"}


@pytest.mark.parametrize(
    ("spelled", "is_served"), [({"limit": 10}, True), ({"limit": 5}, False), ({"scale": 1}, False)]
)
def test_a_default_that_is_spelled_out_matches_a_guess(shop, spelled, is_served):
    """Validation makes 1.0 of a `scale` that is spelled out."""

    def get_order(order_id: str, limit: int = 10, scale: float = 1):
        return shop.get_order(order_id)

    def script(user):
        return [reads_of(user)[0], lambda: ask(order_of(user))]

    def ask(order):
        shop.wait_for_guess("get_order", order)
        shop.awaited = ()
        return "get_order", {"order_id": order, **spelled}

    tools, user = trained(shop, tools_of(shop, get_order)), new_user()
    agent_of(shop, tools, prefetch(shop), script=script).run_sync(f"I am {user}")
    assert shop.called == ([] if is_served else [("get_order", order_of(user))])
