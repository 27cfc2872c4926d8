"""A real server: its loops, its metrics, TLS, stopping, and callers that reach it by URL."""

import itertools
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from certificates import self_signed
from ledger import BadInput, Code, Ledger, Refusal
from ledgerd.loops import Loop
from scenario import (
    TERMS,
    audit_of,
    cli,
    cli_json,
    decide,
    hold,
    json_lines,
    plan,
    promote,
    ready,
    release,
    rows,
    ticket,
)
from serving import Server, token_for
from speculation import DryRunTool, HoldTool, ReadTool, speculate
from world import until


@pytest.fixture
def server(scene, monkeypatch):
    monkeypatch.setenv("SPECLEDGER_TOKEN", token_for(scene.home, "admin", name="ada"))
    with Server(scene.home) as running:
        yield running


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        (sample.name.removeprefix("specledger_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_statuses_and_arrays(server):
    client = server.acting_as("admin")
    commands = [hold("h"), hold("big", amount=501), {"op": "x"}, hold("h", amount=1)]
    answers = [client.post("/v1/commands", json=command) for command in commands]
    assert [answer.status_code for answer in answers] == [200, 409, 400, 409]
    again = client.post("/v1/commands", json=commands)
    assert again.status_code == 200
    assert again.json() == [
        {**answer.json(), **({"replayed": True} if place < 2 else {})}
        for place, answer in enumerate(answers)
    ]
    assert client.post("/v1/commands", json=[]).json() == []


def test_metrics_have_the_equation_and_what_is_stuck(scene, server):
    scene.given(hold("a"), hold("b", branch="b"), release("b"))
    scene.code(hold("big", amount=501))
    client = server.acting_as("auditor")
    found = metrics(client)
    terms = ("issued", "promoted", "released", "expired", "outstanding")
    assert [found["holds", term] for term in terms] == [2, 0, 0, 0, 2]
    assert (found["unverified_holds",], found["refusals_total", "over_limit"]) == (1, 1)
    assert found["outbox_oldest_seconds",] > 0
    assert found["open_breaks",] == 0
    assert {found["loop_up", name] for name in ("worker", "projector", "checkpoints")} == {1}


def test_it_delivers_and_signs(scene, world):
    world.place("a", "b")
    scene.given(ready(hold("a")), hold("b", branch="b"), decide(), promote("a"))
    with Server(scene.home):
        until(lambda: [world.states()[id] for id in "ab"] == ["applied", "released"])
        until((scene.home / "last.checkpoint").exists)


def test_a_loop_that_dies_shows_and_restarts():
    deaths, may_go_on = iter([OSError("no route")]), threading.Event()

    def body(stop, complaints):
        if death := next(deaths, None):
            raise death
        may_go_on.wait()
        complaints.note(None)
        stop.wait()

    loop = Loop("relay", body)
    loop.start()
    until(lambda: loop.status().restarts)
    assert (loop.status().ok, loop.status().fault) == (False, "no route")
    may_go_on.set()
    until(lambda: loop.status().ok)
    loop.stop(5)


def test_commands_work_while_the_relay_cannot(scene, monkeypatch, refusing_address):
    monkeypatch.setenv("SPECLEDGER_KAFKA_SERVERS", refusing_address)
    monkeypatch.setenv("SPECLEDGER_KAFKA_TOPIC", "books")
    monkeypatch.setenv("SPECLEDGER_KAFKA_TIMEOUT_MS", "300")
    with Server(scene.home) as server:
        client = server.acting_as("admin")
        until(lambda: not client.get("/readyz").json()["loops"]["relay"])
        assert client.get("/readyz").status_code == 200
        assert client.post("/v1/commands", json=hold("h")).status_code == 200
        assert metrics(client)["relay_lag_events",] == metrics(client)["events",]


def test_sigterm_answers_all_that_it_recorded(scene):
    answered = []

    def call(client, name):
        with suppress(httpx.TransportError):
            for n in itertools.count():
                command = plan(f"{name}-{n}", run=f"{name}-{n}")
                assert client.post("/v1/commands", json=command).status_code == 200
                answered.append(command["id"])

    with Server(scene.home, start=subprocess.Popen) as server, ThreadPoolExecutor() as pool:
        calls = [pool.submit(call, server.acting_as("admin"), name) for name in "abcd"]
        until(lambda: len(answered) > 200)
        server.process.terminate()
        assert server.process.wait(30) == 0
        for done in calls:
            done.result()
    recorded = rows(scene.home, "SELECT DISTINCT command FROM events")
    assert {id for (id,) in recorded} == {"policy", "plan", *answered}


def test_tls(scene, tmp_path, monkeypatch):
    certificate, key = self_signed(tmp_path)
    monkeypatch.setenv("SPECLEDGER_TOKEN", token_for(scene.home, "auditor"))
    with Server(scene.home, "--tls-cert", certificate, "--tls-key", key) as server:
        assert "CERTIFICATE_VERIFY_FAILED" in cli(server.url, "audit", status=3).stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert cli_json(server.url, "audit")["ok"]


def test_it_will_not_listen_in_clear_beyond_loopback(scene):
    assert "in clear" in cli(scene.home, "serve", "--host", "ledger.invalid", status=2).stderr


def test_a_remote_ledger_has_the_same_interface(scene, server):
    with Ledger.open(server.url) as remote:
        steps = [*ready(ticket("t"), intent={"seat": "12A"}), decide(), promote("t", id="won")]
        assert all(result["ok"] for result in remote.apply_many(steps))
        assert remote.apply(steps[-1]) == scene.ledger.apply(steps[-1])
        assert remote.intent("won/t") == {"seat": "12A"}
        with pytest.raises(Refusal) as refused:
            remote.discard("t", "too late")
        assert refused.value.code is Code.ALREADY_PROMOTED
        server.process.terminate()
        server.process.wait()
        assert remote.apply(plan())["code"] == "unavailable"
    assert scene.rows("SELECT DISTINCT actor FROM events WHERE command = 'won'") == [("ada",)]


def test_a_wrong_token_is_said_plainly(server):
    with Ledger.open(server.url, token="slt_x") as remote, pytest.raises(BadInput, match="unknown"):
        remote.apply(plan())


def test_the_command_line_reaches_it_by_url(scene, server):
    cli(server.url, "apply", "-", input=json_lines([hold("h")]))
    cli(server.url, "holds", "release", "h", "--reason", "not needed")
    readers = ["audit", "holds list", "show h", "history", "policy show", "key", "report refusals"]
    for words in map(str.split, [*readers, "prove h", "checkpoint", "effects list", "stats"]):
        assert cli(server.url, *words).stdout == cli(scene.home, *words).stdout, words
    assert cli_json(server.url, "status")["unverified"] == 1
    cli(server.url, "verify")


@pytest.mark.anyio
async def test_an_agent_speculates_through_it(scene, world):
    quote = ReadTool("quote", lambda flight: 100 * len(flight))
    seat = HoldTool("seat", "inventory", commits_with="book")
    entries = [quote.policy({"test": "t"}), seat.policy({"contract": "c"}, limits=TERMS["limits"])]
    scene.ledger.publish_policy(entries)

    async def option(branch, flight):
        amount = await branch.call(quote, flight)
        await branch.hold(seat, flight, amount=amount, unit="EUR", then={"who": "me"})

    agent_home = scene.home.with_name("agent")
    agent_home.mkdir()
    with Server(scene.home) as server:
        settings = (scene.home / "specledger.toml").read_text()
        (agent_home / "specledger.toml").write_text(f'store = "{server.url}"\n{settings}')
        with Ledger.open(agent_home, token=token_for(scene.home, "selector", "executor")) as remote:
            async with speculate(remote, run="trip", principal="user") as spec:
                branches = [spec.branch(name, option, name) for name in ("a", "bb")]
                for branch in branches:
                    await branch
                assert await spec.promote(branches[1])
        until(lambda: sorted(world.states().values()) == ["applied", "applied", "released"])
    assert audit_of(scene.home).ok


@pytest.mark.anyio
async def test_a_selector_alone_does_not_speculate_what_nobody_could_commit(scene):
    sent = []
    mail = DryRunTool("mail", lambda to: "a preview", lambda to: sent.append(to))
    scene.ledger.publish_policy([mail.policy({"kind": "interception", "ref": "a run"})])

    token = token_for(scene.home, "selector")
    with Server(scene.home) as server, Ledger.open(server.url, token=token) as remote:
        async with speculate(remote, run="trip", principal="user", deliver=False) as spec:
            branch = await spec.branch("a", lambda branch: branch.call(mail, "me")).ready()
            assert (branch.waits_for, sent) == ("not_an_executor", [])
            assert (await spec.promote(branch)).effects == []
    assert sent == ["me"]
