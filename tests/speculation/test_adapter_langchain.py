"""The LangChain adapter, on the real framework with a scripted model."""

import asyncio
import gc
import multiprocessing
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Annotated, Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    after_model,
    before_model,
    wrap_model_call,
)
from langchain.tools import InjectedState, InjectedToolCallId, ToolException, ToolRuntime, tool
from langchain_core.callbacks import BaseCallbackHandler, dispatch_custom_event
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from adapter_shop import OPEN_TICKETS, Shop, new_user, order_of, reads_of
from ledger import Ledger
from ledger.errors import BadInput
from speculation import ToolSession, speculating
from speculation.adapters import conversations, hosted
from speculation.adapters.langchain import Prefetch, as_tool


class Model(BaseChatModel):
    """Follows the script of the user who is named last. A function in it runs as a turn's start."""

    shop: Any
    script: Any = reads_of
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        user = next(m for m in messages if isinstance(m, HumanMessage)).text.split()[-1]
        turn = sum(isinstance(message, AIMessage) for message in messages)
        step = [*self.script(user), "Done."][turn]
        step = step() if callable(step) else step
        if isinstance(step, tuple):
            self.shop.think(*step)
            step = AIMessage("", tool_calls=[{"name": step[0], "args": step[1], "id": f"c{turn}"}])
        message = AIMessage(step) if isinstance(step, str) else step
        return ChatResult(generations=[ChatGeneration(message=message)])


@pytest.fixture
def shop(home, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    with Ledger.open(home) as ledger:
        yield Shop(ledger)
    assert not hosted._open


def tools_of(shop, get_order=None):
    @tool
    def get_user(user_id: str):
        """A user."""
        return shop.get_user(user_id)

    @tool("get_order", response_format="content_and_artifact")
    def with_artifact(order_id: str):
        """An order."""
        return shop.get_order(order_id), {"artifact": order_id}

    @tool
    def cancel(order_id: str):
        """Cancel an order."""
        return shop.cancel(order_id)

    own = tool("get_order", description="An order.")(get_order) if get_order else with_artifact
    return [get_user, own, cancel]


def trained(shop, tools=None):
    tools = tools or tools_of(shop)
    teacher = agent_of(shop, tools_of(shop), Prefetch(shop.ledger, principal="ann"))
    shop.train(lambda user: teacher.invoke(hello(user)), map(as_tool, tools[:2]))
    return tools


def agent_of(shop, tools, *middleware, script=reads_of, **options):
    return create_agent(Model(shop=shop, script=script), tools, middleware=middleware, **options)


def prefetch(shop, **options):
    return Prefetch(shop.ledger, **{"principal": "ann", **options})


def hello(user):
    return {"messages": [HumanMessage(f"I am {user}")]}


def told(state):
    return [message.model_dump(exclude={"id"}) for message in state["messages"]]


def plainly(shop, tools, user, **options):
    """The same conversation with no adapter."""
    shop.awaited = ()
    return agent_of(shop, tools, **options).invoke(hello(user))


async def last_of(stream):
    return [each async for each in stream][-1]


WAYS = {
    "invoke": lambda agent, state: agent.invoke(state),
    "stream": lambda agent, state: list(agent.stream(state, stream_mode="values"))[-1],
    "ainvoke": lambda agent, state: asyncio.run(agent.ainvoke(state)),
    "astream": lambda agent, state: asyncio.run(
        last_of(agent.astream(state, stream_mode="values"))
    ),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_guesses_serve_the_same_messages(shop, way):
    tools, user = trained(shop), new_user()
    state = way(agent_of(shop, tools, prefetch(shop)), hello(user))
    assert shop.called == []
    assert shop.rows(OPEN_TICKETS) == [(0,)]
    assert told(state) == told(plainly(shop, tools, user))


def test_callbacks_see_each_call_once_and_no_guess(shop):
    class Seen(BaseCallbackHandler):
        def on_tool_start(self, tool, text, *, tool_call_id, inputs, **_):
            events.append((tool["name"], tool_call_id, inputs))

        def on_tool_end(self, output, **_):
            events.append(output.content)

    def get_order(order_id: str, runtime: ToolRuntime):
        return shop.get_order(order_id)

    tools, user, events = trained(shop, tools_of(shop, get_order)), new_user(), []
    agent_of(shop, tools, prefetch(shop)).invoke(hello(user), {"callbacks": [Seen()]})
    assert shop.called == []
    with_adapter, events = events, []
    agent_of(shop, tools).invoke(hello(user), {"callbacks": [Seen()]})
    assert with_adapter == events


def test_conversations_at_once_keep_their_own_context_and_loop(shop):
    async def get_order(order_id: str, runtime: ToolRuntime[Any], config: RunnableConfig):
        shop.get_order(order_id)
        loops.add(asyncio.get_running_loop())
        return f"{runtime.context} {config['configurable']['thread_id']}"

    async def converse():
        def run(name):
            return agent.ainvoke(hello(user), {"configurable": {"thread_id": name}}, context=name)

        states = await asyncio.gather(*map(run, "abc"))
        assert loops == {asyncio.get_running_loop()}
        return [state["messages"][-2].content for state in states]

    tools, user, loops = trained(shop, tools_of(shop, get_order)), new_user(), set()
    agent = agent_of(shop, tools, prefetch(shop, principal=lambda runtime: runtime.context))
    assert asyncio.run(converse()) == ["a a", "b b", "c c"]
    assert ("get_order", order_of(user)) in shop.guessed


def test_a_real_call_runs_in_the_frameworks_thread(shop):
    class Before(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            threads.append(threading.get_ident())
            return handler(request)

    def get_order(order_id: str):
        return threads[-1] == threading.get_ident()

    threads = []
    agent = agent_of(shop, tools_of(shop, get_order), Before(), prefetch(shop, run="chat"))
    assert agent.invoke(hello(new_user()))["messages"][-2].content == "true"
    assert shop.rows("SELECT DISTINCT run, principal FROM calls") == [("chat", "ann")]


@pytest.mark.parametrize("writer", ["tool", "provider"])
def test_a_write_voids_the_guesses(shop, writer):
    def write():
        shop.wait_for_guess("get_order", order_of(user))
        if writer == "tool":
            return "cancel", {"order_id": order_of(user)}
        shop.cancel(order_of(user))
        call = {"name": "get_order", "args": {"order_id": order_of(user)}, "id": "read"}
        return AIMessage([{"type": "server_tool_use", "name": "cancel"}], tool_calls=[call])

    tools, user = trained(shop), new_user()
    script = [reads_of(user)[0], write, reads_of(user)[1]]
    state = agent_of(shop, tools, prefetch(shop), script=lambda _: script).invoke(hello(user))
    assert "open" not in str([message.content for message in state["messages"]])


def reaching_for(shop, what):
    def get_order(order_id: str, runtime: ToolRuntime):
        shop.get_order(order_id)
        try:
            return REACHES[what](runtime)
        except BaseException:
            if speculating():
                return "caught"
            raise

    return get_order


def fail(_):
    raise ToolException("no such order")


REACHES = {
    "state": lambda runtime: len(runtime.state["messages"]),
    "call id": lambda runtime: runtime.tool_call_id,
    "stream": lambda _: get_stream_writer()("working"),
    "event": lambda _: dispatch_custom_event("working", {}),
    "interrupt": lambda _: interrupt("sure?"),
    "command": lambda _: Command(update={"messages": [ToolMessage("mine", tool_call_id="c1")]}),
}


@pytest.mark.parametrize("what", REACHES)
def test_a_guess_that_reaches_into_its_run_is_not_served(shop, what):
    tools, user = trained(shop, tools_of(shop, reaching_for(shop, what))), new_user()
    state = agent_of(shop, tools, prefetch(shop)).invoke(hello(user))
    assert shop.called == [("get_order", order_of(user))]
    assert told(state) == told(plainly(shop, tools, user))


def test_errors_are_the_frameworks_own(shop):
    def get_order(order_id: str):
        fail(shop.get_order(order_id))

    def script(user):
        return [*reads_of(user), ("made up!", {}), ("cancel", {"wrong": 1})]

    tools, user = trained(shop, tools_of(shop, get_order)), new_user()
    with pytest.raises(ToolException, match="no such order"):
        agent_of(shop, tools, prefetch(shop)).invoke(hello(new_user()))
    assert shop.rows("SELECT error FROM calls WHERE NOT speculated AND outcome = 'raised'") == [
        ("ToolException",)
    ]
    tools[1].handle_tool_error = True
    state = agent_of(shop, tools, prefetch(shop), script=script).invoke(hello(user))
    assert told(state) == told(plainly(shop, tools, user, script=script))


class Logging(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        return handler(request)


def test_a_guarded_tool_is_never_guessed(shop):
    def with_state(order_id: str, state: Annotated[dict, InjectedState]):
        return shop.get_order(order_id)

    def with_id(order_id: str, id: Annotated[str, InjectedToolCallId]):
        return shop.get_order(order_id)

    class Checking(Prefetch):
        def wrap_tool_call(self, request, handler):
            return super().wrap_tool_call(request, handler)

    tools, ours = trained(shop), prefetch(shop)
    passing_on = wrap_model_call(lambda request, handler: handler(request))
    for agent, guessed in [
        (agent_of(shop, tools, ours, HumanInTheLoopMiddleware({"get_order": True})), 1),
        (
            agent_of(
                shop, tools, ToolCallLimitMiddleware(tool_name="get_order", run_limit=1), ours
            ),
            1,
        ),
        (agent_of(shop, tools_of(shop, with_state), ours), 1),
        (agent_of(shop, tools_of(shop, with_id), ours), 1),
        (agent_of(shop, tools, ToolCallLimitMiddleware(run_limit=5), ours), 0),
        (agent_of(shop, tools, ours, Logging()), 0),
        (agent_of(shop, tools, Logging(), ours), 0),
        (agent_of(shop, tools, ours, passing_on), 0),
        (agent_of(shop, tools, ours, after_model(lambda state, runtime: None)), 0),
        (agent_of(shop, tools, ours, interrupt_before=["tools"]), 0),
        (agent_of(shop, tools, Checking(shop.ledger, principal="ann")), 0),
        (agent_of(shop, tools, Checking(shop.ledger, principal="ann", harmless=[Checking])), 2),
        (agent_of(shop, tools, passing_on, ours, ToolRetryMiddleware()), 2),
        (agent_of(shop, tools, prefetch(shop, harmless=[Logging]), Logging()), 2),
    ]:
        shop.guessed, shop.awaited = [], ("get_user", "get_order")[:guessed]
        agent.invoke(hello(new_user()))
        assert tuple(name for name, _ in shop.guessed) == shop.awaited


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_hand_built_graph_guesses_from_its_first_call(shop, way):
    tools, user, ours = trained(shop), new_user(), prefetch(shop)
    node = ToolNode(tools, wrap_tool_call=ours.wrap_tool_call, awrap_tool_call=ours.awrap_tool_call)
    graph = StateGraph(MessagesState).add_node("tools", node)
    graph.add_node("model", lambda state: {"messages": Model(shop=shop).invoke(state["messages"])})
    graph.add_edge(START, "model").add_edge("tools", "model")
    shop.awaited = ("get_order",)
    state = WAYS[way](graph.add_conditional_edges("model", tools_condition).compile(), hello(user))
    assert ("get_order", order_of(user)) not in shop.called
    assert told(state) == told(plainly(shop, tools, user))


@pytest.mark.parametrize("after_the_writer", ["model", END])
def test_another_node_of_a_hand_built_graph_voids_the_guesses(shop, after_the_writer):
    def write(_):
        if not shop.cancelled:
            shop.wait_for_guess("get_order", order_of(user))
            shop.cancel(order_of(user))

    tools, user, ours = trained(shop), new_user(), prefetch(shop)
    graph = StateGraph(MessagesState).add_node("writer", write)
    graph.add_node("tools", ToolNode(tools, wrap_tool_call=ours.wrap_tool_call))
    graph.add_node("model", lambda state: {"messages": Model(shop=shop).invoke(state["messages"])})
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "writer").add_edge("writer", after_the_writer)
    if after_the_writer == END:
        graph.add_edge("tools", "model")
    shop.awaited = ()
    assert "cancelled" in graph.compile().invoke(hello(user))["messages"][-2].content


def test_a_node_that_ends_a_turn_voids_the_guesses(shop):
    def write(_):
        shop.wait_for_guess("get_order", order_of(user))
        shop.cancel(order_of(user))

    tools, user, ours = trained(shop), new_user(), prefetch(shop)
    model = Model(shop=shop, script=lambda _: [reads_of(user)[0], "Which?", reads_of(user)[1]])
    graph = StateGraph(MessagesState).add_node("writer", write)
    graph.add_node("tools", ToolNode(tools, wrap_tool_call=ours.wrap_tool_call))
    graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition, {"tools": "tools", END: "writer"})
    agent, thread = graph.compile(InMemorySaver()), {"configurable": {"thread_id": user}}
    shop.awaited = ()
    agent.invoke(hello(user), thread)
    assert "cancelled" in agent.invoke({"messages": ["The last"]}, thread)["messages"][-2].content


def test_an_approved_call_resumes_and_is_recorded(shop):
    review, thread = HumanInTheLoopMiddleware({"get_order": True}), {"thread_id": "chat"}
    agent = agent_of(shop, tools_of(shop), review, prefetch(shop), checkpointer=InMemorySaver())
    assert agent.invoke(hello(new_user()), {"configurable": thread})["__interrupt__"]
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), {"configurable": thread})
    assert shop.rows("SELECT run, outcome FROM calls") == [("chat", "returned")] * 2


def test_a_later_turn_guesses_from_earlier_ones(shop, monkeypatch):
    def script(user):
        return [reads_of(user)[0], "Which order?", reads_of(user)[1]]

    def converse(user):
        thread = {"configurable": {"thread_id": user}}
        agent.invoke(hello(user), thread)
        hosted.close_all()  # As after a long pause, or in another process.
        shop.forget_guesses()
        agent.invoke({"messages": [HumanMessage("The last")]}, thread)

    tools, heard, hear = tools_of(shop), [], ToolSession.heard
    agent = agent_of(shop, tools, prefetch(shop), script=script, checkpointer=InMemorySaver())
    shop.train(converse, map(as_tool, tools[:2]))
    monkeypatch.setattr(ToolSession, "heard", lambda *given: (heard.append(given[1]), hear(*given)))
    converse(user := new_user())
    assert shop.called == []
    assert heard == [f"I am {user}", "The last"]


@pytest.mark.parametrize("change", [None, "context", "variable", "config", "metadata", "history"])
def test_a_guess_outlives_its_turn_unless_its_setting_changes(shop, change):
    def script(user):
        def ask():
            shop.think(*reads_of(user)[1])
            return "Which order?"

        return [reads_of(user)[0], ask, reads_of(user)[1]]

    def converse(user, change=None):
        context, settings = {"tenant": "one"}, {"thread_id": user, "region": "north"}
        config = {"configurable": settings, "metadata": {"plan": "free"}}
        said = agent.invoke(hello(user), config, context=context)["messages"]
        config["metadata"]["plan"] += "!" * (change == "metadata")
        context["tenant"] += "!" * (change == "context")
        settings["region"] += "!" * (change == "config")
        with tenant.set(change == "variable" or None):
            messages = [*said, HumanMessage("The last")]
            if change == "history":
                messages[0] = HumanMessage(f"Hello, {user}")
            agent.invoke({"messages": messages}, config, context=context)

    (tenant := ContextVar("tenant")).set(None)
    tools = tools_of(shop)
    agent = agent_of(shop, tools, prefetch(shop), script=script)
    shop.train(converse, map(as_tool, tools[:2]))
    converse(user := new_user(), change)
    reads = (shop.guessed + shop.called).count(("get_order", order_of(user)))
    assert reads == (2 if change else 1)


def test_a_resumed_run_does_not_guess_with_the_last_turns_context(shop):
    def get_order(order_id: str, runtime: ToolRuntime[dict]):
        shop.get_order(order_id)
        return runtime.context["tenant"]

    @after_model
    def pause(state, runtime):
        if len(state["messages"]) == 2:
            interrupt("May I?")

    def wait_for_a_stray_guess(state, runtime):
        time.sleep(0.2)

    tools, thread = trained(shop, tools_of(shop, get_order)), {"configurable": {"thread_id": "t"}}
    others = [pause, before_model(wait_for_a_stray_guess)]
    ours, shop.awaited = prefetch(shop, harmless=[type(pause)]), ("get_user",)
    agent = agent_of(shop, tools, *others, ours, checkpointer=InMemorySaver())
    agent.invoke(hello(new_user()), thread, context={"tenant": "one"})
    state = agent.invoke(Command(resume=True), thread, context={"tenant": "two"})
    assert state["messages"][-2].content == "two"


def test_a_new_policy_does_not_guess_with_the_first_turns_variables(shop):
    def get_order(order_id: str):
        shop.get_order(order_id)
        return tenant.get()

    def publish():
        shop.think(*reads_of(user)[1])
        shop.forget_guesses()
        shop.ledger.publish_policy([as_tool(each).policy({"test": "new"}) for each in tools[:2]])
        return reads_of(user)[1]

    tenant, user, thread = ContextVar("tenant"), new_user(), {"configurable": {"thread_id": "t"}}
    tools, steps = trained(shop, tools_of(shop, get_order)), ["Yes?", reads_of(user)[0], publish]
    agent = agent_of(shop, tools, prefetch(shop), script=lambda _: steps)
    with tenant.set("one"):
        said = agent.invoke(hello(user), thread)["messages"]
    with tenant.set("two"):
        state = agent.invoke({"messages": [*said, *hello(user)["messages"]]}, thread)
    assert state["messages"][-2].content == "two"


@pytest.mark.parametrize("cause", [TimeoutError(), None])
def test_a_write_that_failed_by_a_timeout_stops_the_guessing(shop, cause):
    @tool
    def cancel(order_id: str):
        """Cancel an order."""
        raise RuntimeError("it failed") from cause

    tools, user, ours = [*trained(shop)[:2], cancel], new_user(), prefetch(shop)
    steps = [("cancel", {"order_id": "#W1"}), reads_of(user)[0], lambda: time.sleep(0.5) or "Done."]
    retry, shop.awaited = ToolRetryMiddleware(max_retries=0), ()
    agent_of(shop, tools, retry, ours, script=lambda _: steps).invoke(hello(user))
    assert (("get_order", order_of(user)) in shop.guessed) == (cause is None)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_resume_its_parents_session(shop):
    agent = agent_of(shop, tools_of(shop), Prefetch(None, principal="ann", run="chat"))
    agent.invoke(hello(new_user()))
    child = multiprocessing.get_context("fork").Process(
        target=agent.invoke, args=[hello(new_user())]
    )
    child.start()
    child.join(10)
    child.kill()
    hosted.close_all()
    assert child.exitcode == 0


def test_a_ledger_closes_its_sessions_together(home):
    all_closing = asyncio.Barrier(3)

    class Meeting(ToolSession):
        async def __aexit__(self, *_):
            await asyncio.wait_for(all_closing.wait(), 3)
            met.append(await super().__aexit__())

    met = []
    with Ledger.open(home) as ledger:
        for name in "abc":
            hosted.HostedSession(name, lambda run: Meeting(ledger, run=run, principal="p"), ledger)
    assert len(met) == 3


def test_an_evicted_conversation_is_freed(shop, monkeypatch):
    monkeypatch.setattr(conversations, "_RESTING_MAX", 1)
    agent = agent_of(shop, tools_of(shop), prefetch(shop))
    agent.invoke(hello(new_user()), {"configurable": {"thread_id": "first"}})
    first = weakref.ref(*hosted._open)
    agent.invoke(hello(new_user()), {"configurable": {"thread_id": "second"}})
    deadline = time.monotonic() + 5
    while first() and time.monotonic() < deadline:
        gc.collect()
    assert first() is None


def test_a_session_closes_when_its_run_is_abandoned_or_cancelled(shop):
    async def cancel_during_a_call():
        async def get_order(order_id: str):
            shop.get_order(order_id)
            await asyncio.Event().wait()

        agent = agent_of(shop, tools_of(shop, get_order), ours)
        task = asyncio.create_task(agent.ainvoke(hello(user := new_user())))
        await shop.athink(*reads_of(user)[1])
        task.cancel()
        await asyncio.wait([task])

    tools, ours = trained(shop), prefetch(shop)
    stream = agent_of(shop, tools, ours).stream(hello(new_user()))
    next(stream), next(stream)
    assert hosted._open
    del stream
    assert not hosted._open
    asyncio.run(cancel_during_a_call())
    assert shop.rows(OPEN_TICKETS) == [(0,)]


def test_a_stream_that_is_kept_closes_once_idle_and_can_go_on(shop, monkeypatch):
    monkeypatch.setattr(hosted, "IDLE_SECONDS", 0.05)
    stream = agent_of(shop, tools_of(shop), prefetch(shop)).stream(hello(new_user()))
    next(stream)
    for session in hosted._open.copy():
        session.closed.result(10)
    assert list(stream)[-1]["model"]["messages"][0].content == "Done."


def test_the_agent_goes_on_with_a_closed_ledger_or_anothers_run(shop, tmp_path):
    tools, user = tools_of(shop), new_user()
    with Ledger.open(tmp_path / "other") as closed:
        pass
    adapters = [prefetch(shop, run="chat", principal=name) for name in ("ann", "bob")]
    for adapter in (*adapters, Prefetch(closed, principal="ann"), Prefetch(None, principal="ann")):
        state = agent_of(shop, tools, adapter).invoke(hello(user))
        assert told(state) == told(plainly(shop, tools, user))
    assert shop.rows("SELECT count(*) FROM calls GROUP BY principal") == [(2,), (2,)]


def test_threads_share_one_adapter(shop):
    agent = agent_of(shop, trained(shop), prefetch(shop))
    with ThreadPoolExecutor() as threads:
        list(threads.map(agent.invoke, [hello(new_user()) for _ in range(4)]))
    assert shop.called == []


def test_a_digest_covers_the_schema_and_not_the_wording():
    def digest(annotation, text):
        def find(description: Annotated[annotation, text]): ...

        return as_tool(tool(find, description=text)).digest

    assert digest(str, "One wording.") == digest(str, "Another.") != digest(int, "Another.")


@pytest.mark.parametrize("bad", [{"principal": ""}, {"run": 1}, {"budget": -1}, {"harmless": [1]}])
def test_a_bad_option_fails_at_once(shop, bad):
    with pytest.raises(BadInput):
        prefetch(shop, **bad)


def test_the_frameworks_are_optional():
    program = """
import sys, speculation, pytest
extras = {"langchain": "langchain", "pydantic_ai": "pydantic-ai", "agents": "openai-agents"}
assert not extras.keys() & sys.modules.keys()
for module, extra in extras.items():
    sys.modules[module] = None
    with pytest.raises(ImportError, match=rf"specledger\\[{extra}\\]"):
        __import__("speculation.adapters." + extra.replace("-", "_"))
"""
    subprocess.run([sys.executable, "-c", program], check=True)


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
    agent_of(shop, tools, prefetch(shop), script=script).invoke(hello(user))
    assert shop.called == ([] if is_served else [("get_order", order_of(user))])
