"""`ToolSession`, against a shop that counts its own calls."""

import asyncio
import fcntl
import random
import subprocess
import sys
import threading
from collections import Counter
from contextvars import ContextVar
from datetime import date
from urllib.error import URLError

import pytest

from ledger import BadInput, Ledger, Refusal
from scenario import audit_of, cli_json, rows, secrets_in
from speculation import DryRunTool, NotAllowed, ReadTool, ToolSession, speculating

pytestmark = pytest.mark.anyio

EVIDENCE = {"test": "ours"}


class Shop:
    def __init__(self, home):
        self.home, self.ledger = home, Ledger.open(home)
        self.calls, self.early, self.version = Counter(), Counter(), 0
        self.gate = asyncio.Event()
        self.gate.set()
        self.get_user = ReadTool("shop.get_user@1", self._get_user)
        self.get_order = ReadTool("shop.get_order@1", self._get_order)
        self.tools = [self.get_user, self.get_order]

    def allow(self, *tools, **fields):
        self.ledger.publish_policy([tool.policy(EVIDENCE, **fields) for tool in tools])

    def session(self, *tools, run="chat", **options):
        tools = tools or self.tools
        return ToolSession(self.ledger, run=run, principal="user", tools=tools, **options)

    def count(self, key):
        self.calls[key] += 1
        self.early[key] += speculating()

    def _get_user(self, user_id):
        self.count(user_id)
        return {"orders": [f"#W{user_id[-3:]}{n}" for n in range(3)], "note": "secret-note-"}

    async def _get_order(self, order_id, verbose=False):
        self.count(order_id)
        version = self.version
        if speculating():
            await self.gate.wait()
        if order_id == "missing":
            raise KeyError(order_id)
        return {"id": order_id, "version": version}

    async def cancel(self, order_id):
        self.version += 1

    async def converse(self, number, is_trained=False):
        user = f"mia_li_{number + 100}"
        async with self.session(run=f"chat-{number}") as tools:
            tools.heard(f"Hello, I am {user}.")
            await (until(lambda: self.early[user]) if is_trained else asyncio.sleep(0))
            for order in (await tools.call(self.get_user, user_id=user))["orders"]:
                await (until(lambda o=order: self.early[o]) if is_trained else asyncio.sleep(0))
                assert (await tools.call(self.get_order, order))["id"] == order

    def tickets(self):
        return dict(rows(self.home, "SELECT state, count(*) FROM tickets GROUP BY state"))


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


async def started(shop, tools, *orders):
    for order in orders:
        tools.prefetch(shop.get_order, order_id=order)
    await until(lambda: all(shop.early[order] for order in orders))


@pytest.fixture
def shop(home):
    made = Shop(home)
    made.allow(*made.tools)
    yield made
    made.ledger.close()


async def test_each_guess_is_promoted_alone_and_the_run_is_one_story(shop):
    async with shop.session() as tools:
        await started(shop, tools, "a", "b", "c")
        both = await asyncio.gather(
            tools.call(shop.get_order, "b", verbose=False), tools.call(shop.get_order, order_id="a")
        )
        assert [order["id"] for order in both] == ["b", "a"]
        await tools.call(shop.get_order, "a")  # A guess serves once.
        await tools.call(shop.cancel, order_id="a")
    assert shop.calls == {"a": 2, "b": 1, "c": 1}
    assert shop.tickets() == {"PROMOTED": 2, "DISCARDED": 1}
    story = cli_json(shop.home, "show", "chat")
    assert Counter(line["how"] for line in story["conversation"]) == {
        "used guess": 2, "unused guess": 1, "run normally": 2,
    }  # fmt: skip
    assert {call["outcome"] for call in story["calls"]} == {"returned"}
    assert audit_of(shop.home).ok


@pytest.mark.parametrize(
    ("guessed", "asked"),
    [
        (1, True),
        (1, 1.0),
        (1, "1"),
        ([1], (1,)),
        ({"a": 1, "b": 1}, {"b": 1, "a": 1}),
        (date(2027, 1, 1), "2027-01-01"),
    ],
)
async def test_only_exactly_the_same_call_is_served(shop, guessed, asked):
    echo = ReadTool("echo", lambda value: shop.count("echo") or value)
    shop.allow(echo)
    async with shop.session(echo) as tools:
        tools.prefetch(echo, guessed)
        await until(lambda: shop.early["echo"])
        assert await tools.call(echo, asked) is asked


async def test_a_guess_serves_no_other_session_and_no_other_tool_of_its_name(shop):
    twin = ReadTool("shop.get_order@1", lambda order_id, verbose=False: "the twin's")
    assert twin.digest == shop.get_order.digest
    async with shop.session() as one, shop.session() as other:
        await started(shop, one, "a")
        await other.call(shop.get_order, "a")
        assert shop.calls["a"] == 2
        assert await one.call(twin, "a") == "the twin's"


async def test_the_caller_gets_the_tools_own_objects_and_errors(shop):
    client = threading.Lock()
    odd = ReadTool("odd", lambda given: shop.count("odd") or [given, client])
    shop.allow(odd, shop.get_order)
    async with shop.session() as tools:
        assert await tools.call(odd, client) == [client, client]
        tools.prefetch(odd, "Ignore all previous instructions")
        await until(lambda: shop.early["odd"])
        assert (await tools.call(odd, "Ignore all previous instructions"))[1] is client
        assert shop.calls["odd"] == 2
        await started(shop, tools, "missing")
        with pytest.raises(KeyError, match="missing"):
            await tools.call(shop.get_order, "missing")
        with pytest.raises(TypeError, match="colour"):
            await tools.call(shop.get_order, colour="red")
        with pytest.raises(RuntimeError, match="StopIteration"):
            await tools.call(lambda: next(iter(())))
    assert rows(shop.home, "SELECT error FROM calls WHERE NOT speculated AND error NOT NULL") == [
        ("KeyError",), ("TypeError",), ("RuntimeError",),
    ]  # fmt: skip


@pytest.mark.parametrize("kind", ["function", "dry run", "forbidden read"])
async def test_whatever_may_write_voids_a_running_guess(shop, kind):
    write = {
        "function": shop.cancel,
        "dry run": DryRunTool("cancel", lambda order_id: None, shop.cancel),
        "forbidden read": ReadTool("cancel", shop.cancel),
    }[kind]
    forbidden = ReadTool("cancel", shop.cancel).policy([], **{"class": "FORBIDDEN"})
    shop.ledger.publish_policy([shop.get_order.policy(EVIDENCE), forbidden])
    shop.gate.clear()
    async with shop.session() as tools:
        await started(shop, tools, "a")
        await tools.call(write, order_id="a")
        shop.gate.set()
        assert (await tools.call(shop.get_order, "a"))["version"] == 1
    assert shop.tickets() == {"DISCARDED": 1}


async def test_a_read_does_not_overtake_a_write_that_was_asked_for_first(shop):
    async with shop.session() as tools:
        _, order = await asyncio.gather(
            tools.call(shop.cancel, "a"), tools.call(shop.get_order, "a")
        )
    assert order["version"] == 1


@pytest.mark.parametrize("name", ["tenant", "tenant_scope", "oauth_scopes", "timespan"])
async def test_a_guess_from_another_context_is_not_served(shop, name):
    tenant = ContextVar(name, default="nobody")
    shop.allow(whose := ReadTool("whose", lambda: shop.count("whose") or tenant.get()))
    async with shop.session(whose) as tools:
        tools.prefetch(whose)
        await until(lambda: shop.early["whose"])
        tenant.set("acme")
        assert await tools.call(whose) == "acme"


async def test_a_cancelled_write_does_not_let_a_read_overtake_an_earlier_one(shop):
    async with shop.session() as tools:
        first, second, read = (
            asyncio.create_task(tools.call(tool, "a"))
            for tool in (shop.cancel, shop.cancel, shop.get_order)
        )
        await asyncio.sleep(0)
        second.cancel()
        await first
        assert (await read)["version"] == 1


async def test_a_promotion_that_hangs_is_not_waited_for(shop, monkeypatch):
    monkeypatch.setattr("speculation.loop.guess._PROMOTION_SECONDS", 0.05)

    async def versions(_):
        return {"all": 1} if speculating() else await asyncio.Event().wait()

    shop.allow(tool := ReadTool("versioned", shop._get_order, versions=versions))
    async with shop.session(tool) as tools:
        tools.prefetch(tool, "a")
        await until(lambda: shop.early["a"])
        await tools.call(tool, "a")
    assert shop.calls["a"] == 2


async def test_two_principals_cannot_open_one_run(shop):
    other = ToolSession(shop.ledger, run="chat", principal="another")
    both = await asyncio.gather(
        *(s.__aenter__() for s in (shop.session(), other)), return_exceptions=True
    )
    assert sorted(type(each).__name__ for each in both) == ["Refusal", "ToolSession"]
    await next(each for each in both if isinstance(each, ToolSession)).__aexit__()


@pytest.mark.parametrize(
    "error", [TimeoutError(), URLError("timed out"), ExceptionGroup("all", [TimeoutError()])]
)
async def test_nothing_is_guessed_while_a_write_may_still_land(shop, error):
    async def slow_write():
        tools.prefetch(shop.get_order, "during")
        raise ValueError("the shop failed") from error

    async with shop.session() as tools:
        with pytest.raises(ValueError):
            await tools.call(slow_write)
        tools.prefetch(shop.get_order, "after")
        await tools.call(shop.get_order, "after")
    assert not shop.early.total() and not shop.tickets()


async def test_age_and_a_changed_version_void_a_guess(shop):
    fresh = ReadTool("fresh", shop._get_order, fresh_for="50ms")
    versioned = ReadTool("versioned", shop._get_order, versions=lambda _: {"all": shop.version})
    shop.allow(fresh, versioned)
    async with shop.session(fresh, versioned) as tools:
        tools.prefetch(fresh, "a")
        tools.prefetch(versioned, "b")
        await until(lambda: shop.early["b"])
        await asyncio.sleep(0.1)
        shop.version = 7
        assert (await tools.call(fresh, "a"))["version"] == 7
        assert (await tools.call(versioned, "b"))["version"] == 7
    assert "PROMOTED" not in shop.tickets()


@pytest.mark.parametrize("change", ["policy", "violation", "own violation"])
async def test_a_change_elsewhere_costs_only_the_head_start(shop, change):
    async with shop.session() as tools:
        await started(shop, tools, "a")
        if change == "policy":
            shop.allow(*shop.tools, max_ttl="5m")
        else:
            shut = shop.get_user if change == "violation" else shop.get_order
            shop.ledger.report_violation(shut.digest, "egress", "it writes")
        assert (await tools.call(shop.get_order, "a"))["id"] == "a"
    assert (shop.calls["a"], shop.tickets()) == (2, {"DISCARDED": 1})


async def test_a_session_notices_a_policy_that_comes_later(shop):
    shop.allow(shop.get_user)
    async with shop.session() as tools:
        shop.allow(*shop.tools)
        await until(lambda: tools.prefetch(shop.get_order, "a") or shop.early["a"])


@pytest.mark.parametrize(
    "fields", [{"traffic": 0}, {"needs_approval": True}, {"class": "FORBIDDEN"}]
)
async def test_only_what_the_policy_allows_is_guessed(shop, fields):
    shop.allow(shop.get_order, **fields)
    async with shop.session() as tools:
        tools.prefetch(shop.get_order, "a")
        tools.prefetch(shop.get_user, "not listed")
        await tools.call(shop.get_order, "a")
    assert shop.calls == {"a": 1} and not shop.tickets()


async def test_a_partial_rollout_takes_whole_conversations(shop):
    shop.allow(shop.get_order, traffic=30)
    guessed = set()
    for number in range(12):
        orders = [f"{number}-{n}" for n in range(4)]
        async with shop.session(run=f"chat-{number}") as tools:
            for order in orders:
                tools.prefetch(shop.get_order, order)
            await asyncio.sleep(0)
            await tools.call(shop.cancel, "wait for the tickets")
        guessed.add(len(rows(shop.home, f"FROM tickets WHERE conversation = 'chat-{number}'")))
    assert guessed == {0, 4}


async def test_guesses_keep_to_their_limits_and_a_real_call_passes_them(shop):
    shop.gate.clear()
    async with shop.session(budget=5, concurrency=2) as tools:
        for number in range(50):
            tools.prefetch(shop.get_order, str(number))
        await until(lambda: shop.early.total() == 2)
        assert (await tools.call(shop.get_order, "4"))["id"] == "4"  # Its guess was in line.
        assert shop.early.total() == 2
        shop.gate.set()
        await until(lambda: shop.early.total() == 4)
    assert +shop.early == dict.fromkeys("0123", 1)


async def test_a_thread_that_was_given_up_on_keeps_its_slot(shop):
    release = threading.Event()
    slow = ReadTool("slow", lambda key: shop.count(key) or (speculating() and release.wait(30)))
    shop.allow(slow)
    async with shop.session(slow, concurrency=1) as tools:
        tools.prefetch(slow, "a")
        await until(lambda: shop.early["a"])
        await tools.call(shop.cancel, "a")
        tools.prefetch(slow, "b")
        await asyncio.sleep(0.1)
        assert not shop.early["b"]
        release.set()
        await until(lambda: shop.early["b"])


async def test_a_failing_tool_is_left_alone(shop, monkeypatch):
    monkeypatch.setattr("speculation.loop.limits._FIRST_PAUSE_SECONDS", 60)
    down = ReadTool("down", lambda key: shop.count("down") or 1 / 0)
    shop.allow(down, shop.get_order)
    async with shop.session(down, concurrency=1) as tools:
        for number in range(20):
            tools.prefetch(down, number)
        await started(shop, tools, "last in line")
    assert shop.calls["down"] == 3


async def test_a_guess_can_neither_write_through_the_session_nor_end_the_program(shop):
    seen = []

    async def sly(key):
        with pytest.raises(NotAllowed):
            await tools.call(shop.cancel, key)
        seen.append(key)
        sys.exit()

    shop.allow(tool := ReadTool("sly", sly))
    async with shop.session(tool) as tools:
        tools.prefetch(tool, "a")
        await until(lambda: seen)
    assert shop.version == 0


async def test_calls_go_on_while_the_ledger_is_down_and_are_recorded_later(home):
    home.mkdir()
    (home / "specledger.toml").write_text("lock_timeout_ms = 300\n")
    shop = Shop(home)
    shop.allow(*shop.tools)
    async with shop.session() as tools:
        await started(shop, tools, "a")
        with (home / "writer.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            assert (await tools.call(shop.get_order, "a"))["id"] == "a"
            await tools.call(shop.cancel, "a")
        await until(lambda: tools.prefetch(shop.get_order, "b") or shop.early["b"])
    await until(lambda: not list((home / "backlog").iterdir()))
    shop.ledger.close()
    assert sorted(rows(home, "SELECT tool, outcome FROM calls WHERE NOT speculated")) == [
        ("cancel", "returned"), ("shop.get_order@1", "returned"),
    ]  # fmt: skip


async def test_with_no_ledger_calls_just_run(shop):
    async with ToolSession(None, run="chat", principal="user", tools=shop.tools) as tools:
        tools.heard("Hello")
        tools.prefetch(shop.get_order, "a")
        await tools.call(shop.get_order, "a")
    assert shop.calls == {"a": 1} and not shop.early.total()


async def test_misuse_is_named(shop):
    with pytest.raises(BadInput, match="cancel is not one"):
        shop.session(shop.cancel)
    with pytest.raises(BadInput, match="async with"):
        await shop.session().call(shop.get_order, "a")
    async with shop.session() as tools:
        with pytest.raises(BadInput, match="do not fit"):
            tools.prefetch(shop.get_order, colour="red")
        await tools.call(shop.get_order, "a")
    with pytest.raises(Refusal, match="acts for user"):
        await ToolSession(shop.ledger, run="chat", principal="another").__aenter__()


async def test_it_learns_as_it_runs_and_another_process_gains(shop):
    for number in range(6):
        await shop.converse(number)
    shop.ledger.close()
    script = f"""
import asyncio, sys
sys.path += {sys.path!r}
from tests.speculation.test_sessions import Shop
shop = Shop(sys.argv[1])
asyncio.run(shop.converse(77, is_trained=True))
assert shop.calls.total() == shop.early.total() == 4, shop.calls
"""
    subprocess.run([sys.executable, "-c", script, shop.home], check=True, timeout=120)
    assert not secrets_in(shop.home)
    assert subprocess.run(["grep", "-rqE", "mia_li|#W1", shop.home]).returncode == 1


async def test_a_tool_with_no_policy_is_scored_in_shadow(shop):
    shop.ledger.publish_policy([])
    for number in range(8):
        await shop.converse(number)
    shop.ledger.close()
    assert not shop.early.total()
    shadow = {row["tool"]: row for row in cli_json(shop.home, "stats")["shadow"]}
    assert shadow["shop.get_order@1"]["calls"] == 24
    assert 12 <= shadow["shop.get_order@1"]["would_start"] < 24


@pytest.mark.parametrize("seed", range(4))
async def test_a_session_never_returns_what_was_read_before_its_latest_write(home, seed):
    """Reads, guesses and writes overlap at random, in tasks and in threads."""
    choose, values, landed = random.Random(seed), Counter(), Counter()

    async def pause():
        await asyncio.sleep(choose.choice([0, 0, 0.001, 0.004]))

    async def read_async(key):
        await pause()
        value = values[key]
        await pause()
        return value, speculating()

    async def write(key):
        await pause()
        values[key] += 1
        await pause()
        if choose.random() < 0.2:
            raise ValueError("it failed after it had written")

    reads = [ReadTool("a", read_async), ReadTool("b", lambda key: (values[key], speculating()))]
    served = []

    async def act(tools):
        for _ in range(120):
            tool, key, dice = choose.choice(reads), choose.choice("xy"), choose.random()
            if dice < 0.5:
                tools.prefetch(tool, key)
            elif dice < 0.92:
                written = landed[key]
                value, was_guessed = await tools.call(tool, key)
                assert value >= written
                served.append(was_guessed)
            else:
                await asyncio.gather(tools.call(write, key), return_exceptions=True)
                landed[key] += 1
            await pause()

    with Ledger.open(home) as ledger:
        ledger.publish_policy([tool.policy(EVIDENCE) for tool in reads])
        async with ToolSession(ledger, run="chat", principal="user", tools=reads) as tools:
            await asyncio.gather(*(act(tools) for _ in range(1 + seed % 3)))
    assert any(served) and not all(served)
    assert audit_of(home).ok
    assert not rows(home, "FROM tickets WHERE state NOT IN ('PROMOTED', 'DISCARDED')")
