"""No token can take all of a server's room, and an operator always gets through."""

import asyncio
import select
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

import pytest

from ledger import Ledger
from ledger.home import Home
from ledger.model.access import Caller, Role
from ledger.model.parsing import parse
from ledgerd.http.answers import Overloaded
from ledgerd.http.limits import BODY_BYTES_MAX
from ledgerd.http.quotas import Budget, Lane
from ledgerd.identities import Identities, Identity
from ledgerd.tokens import Tokens
from scenario import SPECLEDGER, advance, hold, plan, policy, violation
from serving import Server, token_for
from world import until

LARGE = b"[]".ljust(2**20)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("quotas")
    with Ledger.open(home) as ledger:
        ledger.apply_many([policy(), plan()])
    with Server(home) as running:
        yield running


def someone(account, role=Role.SELECTOR):
    return Identity([Caller(account, role)], account)


def fill(budget, identity):
    taken = 0
    with suppress(Overloaded):
        while True:
            budget.take(identity, 1)
            taken += 1
    return taken


def send(server, stack, request):
    address = "127.0.0.1", int(server.url.rpartition(":")[2])
    link = stack.enter_context(socket.create_connection(address, 30))
    link.sendall(request)
    return link


def unfinished(token, size=BODY_BYTES_MAX):
    head = f"POST /v1/commands HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
    return f"{head}Content-Length: {size}\r\n\r\n".encode() + b" " * (size - 1)


def stall_until_refused(server, stack, tokens):
    links = [send(server, stack, unfinished(token)) for token in tokens]
    refused = select.select(links, [], [], 9)[0][0].recv(65_536)
    assert refused.startswith(b"HTTP/1.1 503") and b"retry-after: 1" in refused


def kill_switch(client):
    return client.post("/v1/commands", json=violation("edit")).status_code


def test_a_token_holds_no_more_than_it_leaves_free():
    budget, agents = Budget(32, "things"), [someone(name) for name in "abcdefg"]
    taken = [fill(budget, agent) for agent in agents]
    assert taken == [32, 16, 8, 4, 2, 1, 0]
    assert fill(budget, someone("olga", Role.OPERATOR)) == 32
    for agent, amount in zip(agents, taken, strict=True):
        budget.give_back(agent, amount)
    assert fill(budget, agents[-1]) == 32


@pytest.mark.anyio
async def test_tokens_take_turns_at_a_lanes_threads():
    lane, done, may_start = Lane(1, 32, "reports"), [], threading.Event()

    def work(name):
        return lane.run(someone(name), lambda: may_start.wait() and done.append(name))

    running = asyncio.gather(*map(work, ["busy"] * 20 + ["quiet"]))
    await asyncio.sleep(0)
    may_start.set()
    await running
    assert done.index("quiet") == 1


@pytest.mark.anyio
async def test_an_urgent_command_passes_those_that_wait(home):
    is_held, has_begun, may_go_on = False, threading.Event(), threading.Event()

    def clock():
        if is_held:
            has_begun.set()
            may_go_on.wait()
        return datetime.now(UTC)

    with Ledger.open(home, clock) as ledger:
        ledger.apply_many([policy(), plan()])
        is_held = True
        issues = [hold(f"h{n}", branch=f"b{n}", resource=f"r{n}") for n in range(3_000)]
        crowd = asyncio.ensure_future(ledger.apply_many_async(issues))
        await asyncio.to_thread(has_begun.wait)
        kill = [parse(violation("seat"), imported=False)]
        urgent = asyncio.ensure_future(ledger.submit_async(kill, is_urgent=True))
        await asyncio.to_thread(until, lambda: ledger._engine._group._waiting)
        may_go_on.set()
        assert (await urgent)[0]["ok"]
        assert (await crowd)[-1]["code"] == "forbidden_tool"


@pytest.mark.parametrize("role", ["selector", "admin"])
def test_one_tokens_stalled_uploads_stop_nobody_else(server, role):
    noisy = token_for(server.home, role)
    others = [server.acting_as(other) for other in ("operator", "selector")]
    with ExitStack() as stack:
        stall_until_refused(server, stack, [noisy] * 9)
        assert [c.post("/v1/commands", content=LARGE).status_code for c in others] == [200, 200]
        assert kill_switch(others[0]) == 200
        assert server.client(noisy).post("/v1/commands", json=plan()).status_code == 200


def test_a_token_gains_no_room_by_its_credentials(server):
    selector = server.acting_as("selector", name="minter")
    holds = [hold(f"h{n}", branch=f"b{n}", amount=1) for n in range(9)]
    credentials = [r["credential"] for r in selector.post("/v1/commands", json=holds).json()]
    other = server.acting_as("selector").post("/v1/commands", json=hold("x", amount=1)).json()
    with ExitStack() as stack:
        stall_until_refused(server, stack, credentials)
        worker = server.client(other["credential"])
        assert worker.post("/v1/commands", content=LARGE).status_code == 200
        assert worker.post("/v1/commands", json=advance("x", "RUNNING")).status_code == 200


def test_a_credential_that_names_no_issuer_still_works(server):
    server.acting_as("selector").post("/v1/commands", json=hold("old", branch="old", amount=1))
    credential = Identities(Tokens(Home(server.home)))._seal("slh_", "old", 1)
    assert server.client(credential).get("/v1/hold?hold=old").status_code == 200


def test_a_flood_of_bad_tokens_keeps_no_good_one_waiting(server):
    operator = server.acting_as("operator")
    with ExitStack() as stack:
        links = [send(server, stack, unfinished(f"slt_{n}", 1)) for n in range(400)]
        assert kill_switch(operator) == 200
        assert {link.recv(12) for link in links} == {b"HTTP/1.1 401"}


def test_sixteen_callers_can_share_a_token(server):
    token = token_for(server.home, "selector")

    def call(name):
        with Ledger.open(server.url, token=token) as ledger:
            runs = [f"{name}-{n}" for n in range(300)]
            return {r["ok"] for r in ledger.apply_many(plan(run, run=run) for run in runs)}

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(call, range(16))) == [{True}] * 16


def test_whoever_has_most_connections_loses_some(scene, monkeypatch):
    limited = scene.home / "limited"
    limited.write_text(f'#!/bin/sh\nulimit -n 200\nexec "{SPECLEDGER}" "$@"\n')
    limited.chmod(0o700)
    monkeypatch.setattr("serving.SPECLEDGER", limited)
    noisy, quiet = (token_for(scene.home, "selector") for _ in range(2))
    with Server(scene.home, start=subprocess.Popen) as server:
        for request in (unfinished(noisy, 9), b"", b"POST /sign-in HTTP/1.1\r\nHost: x\r\n"):
            operator = server.acting_as("operator")
            with ExitStack() as stack:
                kept = send(server, stack, unfinished(quiet, 9))
                assert server.client(quiet).get("/v1/policy").status_code == 200
                links = []
                for _ in range(25):
                    links += [send(server, stack, request) for _ in range(10)]
                    operator.get("/healthz", headers={"Connection": "close"})
                assert kill_switch(operator) == 200
                assert len(select.select(links, [], [], 0)[0]) >= 150
                kept.sendall(b" ")
                assert kept.recv(12) == b"HTTP/1.1 400"
