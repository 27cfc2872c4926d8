"""The proxy, line by line, before a scripted server."""

import itertools
import json
import math
import os
import queue
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.home import Home
from scenario import SPECLEDGER, cli, cli_json, rows
from speculation.mcp.tools import ServerTool

from .test_mcp import Scripted, listed

NUMBERS = itertools.count(100)


def until(condition):
    deadline = time.monotonic() + 20
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


class Proxied:
    """A client of the proxy. `heard` has what the server sent unasked."""

    def __init__(self, home, server, *words, **options):
        self.server, self.heard, self._lines = server, [], queue.SimpleQueue()
        self._answers = {}
        command = [SPECLEDGER, "--home", home, "mcp", "proxy", "--name", "own", *words, "--"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen([*command, *server.command], **pipes, **options)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line.removesuffix(b"\n"))

    def close(self):
        self.process.stdin.close()
        status = self.process.wait(30)
        self.stderr = self.process.stderr.read().decode()
        assert "Traceback" not in self.stderr, self.stderr
        return status

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def line(self):
        return self._lines.get(timeout=20)

    def send(self, **fields):
        self.write(json.dumps({"jsonrpc": "2.0", **fields}).encode())

    def start(self, method, **params):
        self.send(id=(id := next(NUMBERS)), method=method, params=params)
        return id

    def answer(self, id):
        while id not in self._answers:
            message = json.loads(self.line())
            if "method" not in message:
                assert isinstance(message["id"], int), "that is the answer to a guess"
                self._answers[message["id"]] = message
                continue
            self.heard.append(message)
            if "id" in message:
                self.send(id=message["id"], result={"action": "accept"})
        return self._answers.pop(id).get("result")

    def ask(self, method, **params):
        return self.answer(self.start(method, **params))

    def call(self, name, params=None, **arguments):
        result = self.ask("tools/call", name=name, arguments=arguments, **params or {})
        return json.loads(result["content"][0]["text"]) if result.get("content") else result

    def fetches(self, id):
        calls = self.server.got("tools/call")
        fetches = (each for each in calls if each["params"]["name"] == "fetch")
        return [each for each in fetches if each["params"]["arguments"] == {"id": id}]

    def senders(self, id):
        return ["client" if type(each["id"]) is int else "guess" for each in self.fetches(id)]

    def guessed(self, kind="plain"):
        """An id that the proxy has begun to fetch by itself."""
        id = self.call("find", query=f"{kind}_{next(NUMBERS)}")["id"]
        until(lambda: self.fetches(id))
        return id

    def is_cancelled(self, id):
        notices = self.server.got("notifications/cancelled")
        return {"requestId": self.fetches(id)[0]["id"]} in [each["params"] for each in notices]

    def train(self, rounds):
        for _ in range(rounds):
            self.call("fetch", id=self.call("find", query=f"plain_{next(NUMBERS)}")["id"])


def allow_reads(home):
    hints = {"annotations": {"readOnlyHint": True}}
    tools = [ServerTool("own", listed(name) | hints) for name in ("find", "fetch")]
    with Ledger.open(home) as ledger:
        ledger.publish_policy([tool.policy({"test": "this one"}) for tool in tools])


@pytest.fixture
def start(home, tmp_path):
    allow_reads(home)
    started = []

    def start(*words, server=None, **options):
        started.append(Proxied(home, server or Scripted(tmp_path), *words, **options))
        started[-1].ask("initialize")
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def trained(start):
    client = start()
    client.train(12)
    return client


@pytest.fixture(scope="module")
def shared_client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    allow_reads(folder / "home")
    client = Proxied(folder / "home", Scripted(folder))
    client.ask("tools/list")
    yield client
    assert client.close() == 0
    assert cli_json(folder / "home", "audit")["ok"]


@pytest.fixture
def client(shared_client):
    """For tests that leave the connection fit to guess on."""
    shared_client.train(12)
    shared_client.heard.clear()
    return shared_client


def test_messages_pass_byte_for_byte(client):
    said = [
        '{ "jsonrpc":"2.0", "method":"x/y", "params":{"n":[1e999, 1.10, 12345678901234567890123]}}',
        '{"jsonrpc":"2.0","method":"x/y","params":{"cut":"\\ud83d","text":"caf\u00e9\u2028"},"x":1}',
        '[{"jsonrpc":"2.0","method":"x/y"}]',
        '{"jsonrpc":"2.0","method":"x/y","params":{"large":"%s"}}' % ("x" * 8_000_000),
    ]
    id = client.start("ping", say=["A banner is not protocol", *said])
    assert [client.line().decode() for _ in said] == said
    client.answer(id)
    sent = [line.encode() for line in said if line[0] == "{"]
    for line in sent:
        client.write(line)
    client.ask("ping")
    assert client.server.lines()[-len(sent) - 1 : -1] == sent
    client.server.journal.write_bytes(b"")


def test_a_guess_is_served_once_under_the_clients_id(client):
    id = client.guessed()
    labels = {"_meta": {"progressToken": 1, "traceparent": "00-0"}}
    assert client.call("fetch", labels, id=id)["id"] == id
    assert client.senders(id) == ["guess"]
    client.call("fetch", id=id)
    assert len(client.senders(id)) >= 2


def test_a_guess_that_has_nan_is_served(client):
    id = client.guessed("nan")
    result = client.ask("tools/call", name="fetch", arguments={"id": id})
    assert math.isnan(result["structuredContent"]["mean"])
    assert client.senders(id) == ["guess"]


def notice(method):
    return json.dumps({"jsonrpc": "2.0", "method": method})


@pytest.mark.parametrize(
    "change",
    [
        lambda client: client.send(method="notifications/roots/list_changed"),
        lambda client: client.ask("vendor/write"),
        lambda client: client.ask("ping", say=[notice("notifications/resources/updated")]),
        lambda client: client.ask("ping", say=[notice("notifications/tools/list_changed")]),
        lambda client: client.call("store"),
        lambda client: client.call("unlisted"),
    ],
    ids=["roots", "unknown", "resource", "tools", "write", "unlisted"],
)
def test_a_change_cancels_guesses_at_the_server(client, change):
    id = client.guessed("slow")
    change(client)
    until(lambda: client.is_cancelled(id))


@pytest.mark.parametrize("name", ["cut\ud83d", "x" * 5_000], ids=["broken", "long"])
def test_a_call_with_an_odd_name_is_recorded_and_holds_guesses_back(trained, home, name):
    id = trained.guessed()
    write = trained.start("tools/call", name=name, arguments={"id": "slow_1"})
    during = trained.call("find", query="during")["id"]
    trained.answer(write)
    assert (trained.senders(id), trained.senders(during)) == (["guess"], [])
    assert trained.close() == 0
    assert rows(home, "SELECT count(*) FROM calls WHERE tool ~ 'own.(cut|x).*'") == [(1,)]


def test_nothing_is_guessed_while_a_task_runs(client):
    id = client.guessed("slow")
    assert client.call("find", {"task": {}}, query="any")["task"]
    until(lambda: client.is_cancelled(id))
    id = client.call("find", query="during")["id"]
    time.sleep(0.2)
    assert client.senders(id) == []
    client.ask("tasks/get", taskId="t")
    client.train(2)
    client.guessed()


@pytest.mark.parametrize(
    "more",
    [
        {"_meta": {"tenant": "other"}},
        {"_meta": {"io.modelcontextprotocol/clientCapabilities": {}}},
        {"requestState": "1"},
    ],
)
def test_a_call_with_more_to_it_is_not_served_by_a_guess(client, more):
    id = client.guessed()
    client.call("fetch", more, id=id)
    assert client.senders(id)[:2] == ["guess", "client"]
    assert more.items() <= client.fetches(id)[1]["params"].items()


def test_a_guess_that_fails_is_not_served(client):
    id = client.guessed("fail")
    assert client.call("fetch", id=id)["isError"]
    assert client.senders(id)[:2] == ["guess", "client"]


def test_cancelling_a_call_cancels_its_guess(client):
    id = client.guessed("slow")
    call = client.start("tools/call", name="fetch", arguments={"id": id})
    client.send(method="notifications/cancelled", params={"requestId": call})
    until(lambda: client.is_cancelled(id))
    assert client.senders(id) == ["guess"]


def test_messages_keep_their_order(client):
    id = client.guessed("slow")
    sent = [
        client.start("tools/call", name="fetch", arguments={"id": id}),
        client.start("tools/call", name="store"),
        client.start("ping"),
        client.start("tools/call", name="store"),
        client.start("tools/call", name="find", arguments={"query": "last"}),
    ]
    for each in sent:
        client.answer(each)
    arrived = [json.loads(line).get("id") for line in client.server.lines()]
    assert [id for id in arrived if id in sent] == sent


def test_a_real_calls_question_passes_beside_a_running_guess(client):
    client.guessed("slow")
    assert client.call("fetch", id="ask_real")["answer"] == {"action": "accept"}
    client.train(2)
    client.guessed("slow")
    assert client.call("store", id="ask_write")["answer"] == {"action": "accept"}


def test_a_guesss_log_is_shown_only_with_its_answer(client):
    client.guessed("log")
    used = client.guessed("log")
    time.sleep(0.2)
    client.ask("ping")
    assert client.heard == []
    client.call("fetch", id=used)
    assert [each["params"]["data"] for each in client.heard] == [used]


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_guesss_question_never_reaches_the_client(trained, is_busy):
    busy = is_busy and trained.start("tools/call", name="fetch", arguments={"id": "slow_real"})
    id = trained.guessed("ask")
    until(lambda: b"cannot be asked" in b"".join(trained.server.lines()))
    trained.answer(busy or trained.start("ping"))
    assert trained.heard == []
    assert trained.call("fetch", id=id)["answer"] == {"action": "accept"}
    assert len(trained.heard) == 1


def test_a_question_is_refused_if_it_comes_after_its_guess_was_cancelled(trained):
    id = trained.guessed("late")
    trained.call("store", id="slow_write")
    assert trained.is_cancelled(id)
    until(lambda: b"cannot be asked" in b"".join(trained.server.lines()))
    assert trained.heard == []


def test_a_result_that_is_not_final_is_not_served(trained):
    id = trained.guessed("more")
    assert trained.call("fetch", id=id)["resultType"] == "input_required"
    assert trained.senders(id) == ["guess", "client"]


def test_a_tool_that_changes_is_no_longer_guessed(trained):
    trained.guessed()
    trained.call("find", query="redescribe")
    id = trained.call("find", query="after")["id"]
    time.sleep(0.3)
    assert trained.senders(id) == []


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_sigterm_shares_what_was_learned_and_leaves_no_process(start, tmp_path):
    server = Scripted(tmp_path)
    stubborn = '(trap "" TERM; exec sleep 60) & echo $! $$ >pids; exec "$@"'
    server.command = ["sh", "-c", stubborn, "sh", *server.command]
    first = start(server=server, cwd=tmp_path)
    first.train(8)
    first.process.send_signal(signal.SIGTERM)
    assert first.process.wait(20) == 143
    until(lambda: not any(map(is_alive, (tmp_path / "pids").read_text().split())))
    start().guessed()


def test_the_servers_surroundings_and_exit_status_pass(start, tmp_path, home):
    client = start("--run", "chat", cwd=tmp_path, env={**os.environ, "SHOP_KEY": "given"})
    found = client.call("find", query="surroundings")
    assert (found["variables"]["SHOP_KEY"], Path(found["folder"])) == ("given", tmp_path)
    client.start("exit", status=7)
    assert client.process.wait(20) == client.close() == 7
    assert cli_json(home, "query", "SELECT run, tool, outcome FROM calls") == [
        {"run": "chat", "tool": "own.find", "outcome": "returned"}
    ]


def test_answers_still_come_after_the_input_ends(home, tmp_path):
    allow_reads(home)
    params = {"name": "fetch", "arguments": {"id": "slow_1"}}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    done = cli(home, "mcp", "proxy", "--", *Scripted(tmp_path).command, input=call)
    assert "slow_1" in json.loads(done.stdout)["result"]["content"][0]["text"]


def test_a_locked_ledger_holds_no_call_up(trained, home):
    with closing(sqlite3.connect(Home(home).store, timeout=20)) as other:
        other.execute("BEGIN EXCLUSIVE")
        began = time.monotonic()
        for writes in range(5):
            assert trained.call("store")["writes"] == writes
            trained.train(1)
        assert time.monotonic() - began < 3


def test_a_ledger_that_is_down_from_the_start_fails_no_call(start, refusing_address):
    for store in (f"http://{refusing_address}", f"postgresql://ledger@{refusing_address}/books"):
        client = start(env={**os.environ, "SPECLEDGER_STORE": store, "SPECLEDGER_TOKEN": "any"})
        assert client.call("store")["writes"] == 0
        assert client.close() == 0


def test_mistakes_are_named_before_the_server_starts(home, tmp_path):
    server = ["--", "touch", tmp_path / "started"]
    assert "there is no ledger in" in cli(home, "mcp", "proxy", *server, status=2).stderr
    assert not home.exists()
    allow_reads(home)
    for words in (["--ttl", "soon"], ["--header-env", "Authorization=Bearer secret"]):
        assert "secret" not in cli(home, "mcp", "proxy", *words, *server, status=2).stderr
    assert not (tmp_path / "started").exists()
    assert "cannot start" in cli(home, "mcp", "proxy", "no-such-server", status=3).stderr
