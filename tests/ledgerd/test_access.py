"""Every op and route with every role. The tables here are written apart from the product's."""

import time
from datetime import timedelta

import pytest

from ledger import Ledger
from ledger.home import Home
from ledger.model.commands import OPS
from ledgerd.http.app import Api
from ledgerd.service import Service
from scenario import (
    advance,
    cli,
    cli_json,
    command,
    decide,
    discard,
    hold,
    plan,
    policy,
    promote,
    ready,
    record,
    rows,
    ticket,
)
from serving import Server, token_for

ROLES = ["auditor", "selector", "executor", "operator", "admin", "worker", "holder"]
OPS_BY_ROLE = {
    "auditor": "",
    "selector": "set_plan set_versions issue_ticket issue_hold advance discard decide promote "
    "record_observations record_trace start_call end_call issue_direct_hold take_hold "
    "record_placement",
    "executor": "claim_effect record_effect confirm_release expire record_pending reverse_effect "
    "record_placement",
    "operator": "release_hold compensate report_violation resume_effect accept_break "
    "compensate_break expire propose_undos approve_undos reject_undos",
    "admin": " ".join(OPS),
    "worker": "advance record_placement",
    "holder": "",
}
READERS = "auditor operator"
ROUTES = {
    **{
        f"GET {path}": READERS
        for path in [
            *("/metrics", "/v1/status", "/v1/log", "/v1/audit", "/v1/show?id=h", "/v1/history"),
            *("/v1/report?name=refusals", "/v1/query?sql=SELECT 1", "/v1/key", "/v1/checkpoint"),
            *("/v1/proof?receipt=h", "/v1/first_sights?source=bank"),
            *("/v1/shelf", f"/v1/shelf_part?name={'0' * 16}-{'0' * 64}&part=0"),
            *("/", "/show?id=h", "/holds", "/breaks", "/reports", "/sql", "/proof?receipt=h"),
            "/report.csv?name=refusals",
        ]
    },
    "GET /v1/policy": f"{READERS} selector executor",
    "GET /v1/effect?effect=e": f"{READERS} selector executor",
    "GET /v1/ticket?ticket=h": f"{READERS} selector executor",
    "GET /v1/hold?hold=h": f"{READERS} selector executor holder",
    "GET /v1/hold_arguments?hold=h": "selector holder",
    "GET /v1/needs_second_person?ticket=h": READERS,
    "GET /v1/expiry_due": f"{READERS} executor",
    "GET /v1/outlook?run=trip": "selector",
    "GET /v1/result?ticket=h": "selector",
    "GET /v1/result_to_validate?ticket=h&generation=1": "selector",
    "GET /v1/intent?effect=e": "selector executor",
    "GET /v1/outbox": "executor",
    "GET /release": "operator",
    "POST /release": "operator",
    "POST /v1/imports": "",
    "POST /v1/shelf_changes": "",
    "GET /v1/habits": f"{READERS} selector",
    "POST /v1/add_habits": "selector",
    "POST /v1/forget_habits": "",
}
OPEN = ["GET /healthz", "GET /readyz", "GET /openapi.json", "POST /sign-in", "POST /sign-out"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("served")
    with Ledger.open(home) as ledger:
        ledger.apply_many([policy(), plan()])
    with Server(home) as running:
        yield running


@pytest.fixture(scope="module")
def clients(server):
    found = {role: server.acting_as(role, name=role) for role in ROLES[:5]}
    issued = send(found["selector"], hold("h")).json()
    return found | {
        "worker": server.client(issued["credential"]),
        "holder": server.client(issued["hold_credential"]),
    }


def send(client, content):
    return client.post("/v1/commands", json=content)


def test_the_tables_cover_every_route(scene):
    service = Service(Home(scene.home))
    served = set(map(" ".join, Api(service).routes))
    service.close()
    assert served == {route.partition("?")[0] for route in [*ROUTES, *OPEN, "POST /v1/commands"]}


@pytest.mark.parametrize("role", ROLES)
def test_a_role_can_send_just_its_own_ops(clients, role):
    # Each lacks its id, so one that gets past the role is invalid, and changes nothing.
    statuses = {op: send(clients[role], {"op": op}).status_code for op in OPS}
    assert statuses == {op: 400 if op in OPS_BY_ROLE[role].split() else 403 for op in OPS}


@pytest.mark.parametrize("role", ROLES)
def test_a_role_can_use_just_its_own_routes(clients, role):
    for route, roles in ROUTES.items():
        status = clients[role].request(*route.split(" ", 1)).status_code
        is_allowed = role in [*roles.split(), "admin"]
        assert status in ((200, 400, 404, 409) if is_allowed else (403,)), route


@pytest.mark.parametrize("token", [None, "slt_unknown", "slw_W10.00", "sls_W10.00", "x"])
def test_nothing_is_served_without_a_token(server, token):
    client = server.client(token)
    for route in [*ROUTES, "POST /v1/commands"]:
        assert client.request(*route.split(" ", 1)).status_code == 401, route


def test_no_result_is_replayed_to_someone_who_guesses_its_id(server, clients):
    before = clients["auditor"].get("/v1/status").json()["position"]
    stranger = server.acting_as("selector", principals=["other"])
    for client in (clients["auditor"], clients["holder"], stranger):
        answer = send(client, hold("h"))
        assert (answer.status_code, set(answer.json())) == (403, {"id", "ok", "code", "message"})
    assert send(clients["selector"], hold("h")).json()["replayed"]
    assert clients["auditor"].get("/v1/status").json()["position"] == before


def test_a_selector_keeps_to_its_principals(server, clients):
    stranger = server.acting_as("selector", principals=["other"])
    as_itself = {"principal": "other"}
    others = [plan(), plan(**as_itself), ticket("t", **as_itself), advance("h", "RUNNING")]
    others += [discard("h"), decide(**as_itself), promote("h", run="own", **as_itself)]
    results = send(stranger, [plan(run="own", **as_itself), *others])
    assert results.status_code == 200
    assert [r.get("code") for r in results.json()] == [None] + ["forbidden"] * len(others)
    for path in ("result?ticket=h", "hold?hold=h", "outlook?run=trip"):
        assert stranger.get(f"/v1/{path}").status_code == 403


def test_a_selector_that_executes_keeps_to_its_principals(server, clients):
    run = {"run": "third"}
    won = [plan(**run), *ready(ticket("m", **run), intent={"to": "me"}), decide("d3", **run)]
    send(clients["selector"], [*won, promote("m", id="p3", decision="d3", **run)])
    for principal, status in (("other", 403), ("user", 200)):
        agent = server.acting_as("selector", "executor", principals=[principal])
        assert agent.get("/v1/intent?effect=p3/m").status_code == status
        assert send(agent, record("p3/m", "applied")).status_code == status
        assert agent.get("/v1/outbox").status_code == 403


def test_a_credential_reaches_prepared_and_ends_with_its_ticket(server, clients):
    selector, run = clients["selector"], {"run": "second"}
    send(selector, plan(**run))
    issued = send(selector, hold("w", **run)).json()
    worker, holder = server.client(issued["credential"]), server.client(issued["hold_credential"])
    assert not holder.get("/v1/hold?hold=w").json()["may_be_placed"]
    assert holder.get("/v1/hold?hold=h").status_code == 403
    assert send(worker, advance("h", "RUNNING")).status_code == 403
    assert send(worker, advance("w", "RUNNING", 2)).status_code == 403
    steps = ready(hold("w"))[1:]
    assert [send(worker, step).status_code for step in steps] == [200, 200, 403, 403]
    assert holder.get("/v1/hold?hold=w").json()["may_be_placed"]

    send(selector, hold("w2", **run))
    assert send(worker, steps[0]).status_code == 401
    assert holder.get("/v1/hold?hold=w").status_code == 401
    actors = rows(server.home, f"SELECT actor FROM events WHERE command = '{steps[0]['id']}'")
    assert set(actors) == {("worker/w",)}


def test_a_token_expires_and_can_be_revoked(server):
    printed = cli(server.home, "token", "create", "ann", "--role", "auditor").stdout
    assert printed.count("\n") == 1
    revoked = server.client(printed.strip())
    brief = server.acting_as("auditor", name="bob", lasts=timedelta(seconds=2))
    assert [c.get("/v1/policy").status_code for c in (revoked, brief)] == [200, 200]
    cli(server.home, "token", "revoke", "ann")
    assert revoked.get("/v1/policy").status_code == 401
    time.sleep(2)
    assert brief.get("/v1/policy").status_code == 401
    states = {token["name"]: token["state"] for token in cli_json(server.home, "token", "list")}
    assert (states["ann"], states["bob"]) == ("revoked", "expired")


def test_a_body_that_comes_after_its_token_was_revoked_is_refused(server):
    def slowly():
        yield b" "
        time.sleep(0.5)
        cli(server.home, "token", "revoke", "late")
        yield b'{"op": "expire", "id": "too-late"}'

    client = server.acting_as("admin", name="late")
    assert client.post("/v1/commands", content=slowly()).status_code == 401


def test_no_secret_is_kept(scene):
    token = token_for(scene.home, "admin")
    with Server(scene.home) as server:
        issued = send(server.client(token), hold("h")).json()
        send(server.client(issued["credential"]), advance("h", "RUNNING"))
        send(server.client(token), command("no_such_op"))
    scene.ledger.close()
    kept = b"".join(path.read_bytes() for path in scene.home.rglob("*") if path.is_file())
    assert b"worker/h" in kept
    for secret in (token, issued["credential"], issued["hold_credential"]):
        assert secret[-24:].encode() not in kept
