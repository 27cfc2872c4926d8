"""The proxy between the SDKs' clients and servers that we did not write."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import pytest
import uvicorn
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.server import MCPServer
from pydantic import Field
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ledger import Ledger
from machine import program
from scenario import SPECLEDGER
from speculation.mcp import connect, text_of
from speculation.mcp.http_link import HttpLink
from speculation.mcp.messages import Message

from .test_mcp import PEERS, git, promoted

pytestmark = [pytest.mark.anyio, pytest.mark.server]

PACKAGES = PEERS / "node_modules/@modelcontextprotocol"
EVERYTHING = PACKAGES / "server-everything/dist/index.js"


@pytest.fixture(scope="session")
def node():
    found, installed = program("node"), PEERS / "node_modules/.package-lock.json"
    if (
        not installed.exists()
        or installed.stat().st_mtime < (PEERS / "package.json").stat().st_mtime
    ):
        flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run([program("npm"), "install", *flags], cwd=PEERS, check=True, timeout=300)
    return found


def proxy(home, server, *options):
    words = [server] if isinstance(server, str) else ["--", *server]
    return [SPECLEDGER, "--home", home, "mcp", "proxy", "--name", "real", *options, *words]


def client_of(server, **options):
    if not isinstance(server, str):
        command, *arguments = map(str, server)
        server = StdioServerParameters(command=command, args=arguments, env=dict(os.environ))
    return Client(server, **options)


async def allow(home, server, *names, **options):
    async with connect("real", server, **options) as tools:
        with Ledger.open(home) as ledger:
            ledger.publish_policy([tools[name].policy({"test": "this one"}) for name in names])


async def results_of(server, calls, **options):
    async with client_of(server, **options) as client:
        seen = [client.protocol_version, await client.list_tools()]
        for call in calls:
            seen.append(await client.call_tool(**call))
            await asyncio.sleep(0.08)
        return seen


def results_in_typescript(node, server, calls):
    command = [node, PEERS / "client.js", json.dumps(calls), *server]
    return json.loads(subprocess.check_output(command, timeout=120))


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


async def test_git_in_both_eras(home, workspace):
    git(workspace, "init", "-q")
    calls, where = [], {"repo_path": str(workspace)}
    for n in range(7):
        git(workspace, "commit", "--allow-empty", "-qm", f"Commit {n}")
        calls += [call("git_status", **where), call("git_log", **where)]
    calls.append(call("git_show", **where, revision="no-such"))
    server = [Path(sys.executable).with_name("mcp-server-git"), "--repository", workspace]
    await allow(home, server, "git_status", "git_log")

    direct = await results_of(server, calls)
    assert await results_of(proxy(home, server), calls) == direct
    assert (direct[0], (before := promoted(home)) > 0) == ("2026-07-28", True)

    older = await results_of(proxy(home, server), calls[:4], mode="legacy")
    assert older[0] == "2025-11-25"
    assert list(map(text_of, older[2:])) == list(map(text_of, direct[2:6]))
    assert promoted(home) > before


async def test_the_filesystem_with_the_typescript_client(home, tmp_path, node):
    calls = []
    for n in range(8):
        (folder := tmp_path / f"files/{n}").mkdir(parents=True)
        (file := folder / f"note{n}.txt").write_text(f"Note {n}")
        calls.append(call("search_files", path=str(folder), pattern="*.txt"))
        calls.append(call("read_text_file", path=str(file)))
    calls.insert(-1, call("write_file", path=str(file), content="Rewritten"))
    calls.append(call("read_text_file", path=str(folder / "missing")))
    server = [node, PACKAGES / "server-filesystem/dist/index.js", tmp_path / "files"]
    await allow(home, server, "search_files", "read_text_file")

    proxied = results_in_typescript(node, proxy(home, server), calls)
    assert proxied[-2]["content"][0]["text"] == "Rewritten"
    assert proxied == results_in_typescript(node, server, calls)
    assert promoted(home) > 0


@pytest.fixture(params=["stdio", "http"])
def everything(request, node):
    if request.param == "stdio":
        yield [node, EVERYTHING, "stdio"]
        return
    command = [node, "--import", PEERS / "loopback.js", EVERYTHING, "streamableHttp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = next(line.split()[1] for line in server.stdout if line.startswith("port "))
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


async def tour(server):
    seen, logs = [], asyncio.Queue()

    async def elicit(_, params):
        seen.append(params.message)
        return types.ElicitResult(action="decline")

    async def sample(_, params):
        seen.append(params.messages)
        text = types.TextContent(type="text", text="sampled")
        return types.CreateMessageResult(role="assistant", content=text, model="none")

    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri="file:///project")])

    async def progress(*reported):
        seen.append(reported)

    callbacks = {
        "elicitation_callback": elicit,
        "sampling_callback": sample,
        "list_roots_callback": roots,
        "logging_callback": logs.put,
    }
    async with client_of(server, **callbacks) as client:
        seen.append(await asyncio.wait_for(logs.get(), 20))  # It logs the roots that it asked for.
        seen += [await client.list_tools(), await client.list_prompts()]
        seen.append(resources := await client.list_resources())
        seen.append(await client.read_resource(resources.resources[0].uri))
        seen.append(await client.get_prompt("args-prompt", {"city": "Oslo"}))
        prompt = types.PromptReference(type="ref/prompt", name="completable-prompt")
        seen.append(await client.complete(prompt, {"name": "department", "value": "E"}))
        with pytest.raises(MCPError) as refusal:
            await client.get_prompt("no-such")
        seen.append(refusal.value.error)
        for each in [
            call("get-roots-list"),
            call("trigger-elicitation-request"),
            call("trigger-sampling-request", prompt="Say something"),
            call("trigger-long-running-operation", duration=0.2, steps=2),
            call("get-sum", a="not a number"),
        ]:
            seen.append(await client.call_tool(**each, progress_callback=progress))
        with pytest.raises(TimeoutError):
            slow = client.call_tool("trigger-long-running-operation", {"duration": 1, "steps": 1})
            await asyncio.wait_for(slow, 0.1)
        seen.append(await client.call_tool("get-tiny-image"))
    return seen


@pytest.mark.filterwarnings("ignore:.*deprecated")
async def test_every_feature_passes(home, everything, node):
    await allow(home, everything, "echo", "get-sum")
    assert await tour(proxy(home, everything)) == await tour(everything)
    if not isinstance(everything, str):
        return  # The filesystem's test has the TypeScript client before a server on stdio.

    calls = [
        each for n in range(7) for each in (call("get-sum", a=n, b=1), call("echo", message="m"))
    ]
    calls.append(call("trigger-elicitation-request"))
    seen = results_in_typescript(node, proxy(home, everything), calls)
    assert "provide inputs" in seen[-2]
    assert promoted(home) > 0


@asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(
            app, log_level="error", interface="asgi3", timeout_graceful_shutdown=1
        )
        server = uvicorn.Server(config)
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await running


async def test_the_new_era_over_http_with_a_token(home, monkeypatch):
    server, has_stopped = MCPServer("shop"), asyncio.Event()

    @server.tool()
    def find(n: int) -> str:
        return f"caf\u00e9_{n}"

    @server.tool()
    def fetch(id: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Id"})]) -> str:
        return id * (300_000 if id == "large" else 1)

    @server.tool()
    async def wait() -> None:
        try:
            await asyncio.Future()
        finally:
            has_stopped.set()

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "http" and (b"authorization", b"Bearer ours") not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})
        else:
            await app(scope, receive, send)

    monkeypatch.setenv("SHOP_AUTH", "Bearer ours")
    async with serving(guarded) as url:
        await allow(home, url, "find", "fetch", headers={"Authorization": "Bearer ours"})
        async with client_of(proxy(home, url, "--header-env", "Authorization=SHOP_AUTH")) as client:
            assert client.protocol_version == "2026-07-28"
            for n in range(8):
                id = text_of(await client.call_tool("find", {"n": n}))
                await asyncio.sleep(0.1)
                assert text_of(await client.call_tool("fetch", {"id": id})) == id
            assert len(text_of(await client.call_tool("fetch", {"id": "large"}))) == 1_500_000
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.call_tool("wait"), 0.5)
            await asyncio.wait_for(has_stopped.wait(), 10)
        with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match="401"), flatten_subgroups=True):
            await results_of(proxy(home, url), [])
    assert promoted(home) > 0


async def test_a_stream_is_resumed_and_a_lost_session_ends_the_link(refusing_address):
    async def respond(request):
        if request.url.path == "/mcp":
            return RedirectResponse("/mcp/")
        if request.method == "GET":
            assert request.headers["last-event-id"] == "7"
            events = 'data: {"jsonrpc":"2.0",\r\ndata: "id":1,"result":{}}\r\n\r\n'
            return Response(events, media_type="text/event-stream")
        match (await request.json())["method"]:
            case "initialize":
                events = "id: 7\nretry: 10\ndata:\n\n"
                return Response(events, 200, {"mcp-session-id": "s"}, "text/event-stream")
            case "elsewhere":
                return RedirectResponse(f"http://{refusing_address}/mcp")
        return Response(status_code=404)

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await (await respond(Request(scope, receive)))(scope, receive, send)

    answers, seen = asyncio.Queue(), []
    async with serving(app) as url, asyncio.timeout(20):
        link = HttpLink(url, {}, lambda message, _: answers.put_nowait(message))
        for id, method in enumerate(["initialize", "elsewhere", "ping"], 1):
            link.send(Message.of(id=id, method=method))
            seen.append(await answers.get())
        assert await link.ended == 3
        await link.close()
    assert seen[0].line == b'{"jsonrpc":"2.0", "id":1,"result":{}}'
    assert b"HTTP 307" in seen[1].line
    assert b"ended the session" in seen[2].line
