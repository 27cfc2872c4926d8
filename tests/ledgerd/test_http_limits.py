"""A real server under bad input: it answers 4xx or 503, soon, and in bounded memory."""

import re
import select
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from ledgerd.http.limits import BODY_BYTES_MAX, COMMANDS_MAX, SLOW_SECONDS
from quarter import write_quarter
from scenario import plan
from serving import Server, token_for
from world import until

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(write_quarter(tmp_path_factory.mktemp("limits"))) as running:
        running.token = token_for(running.home, "admin")
        running.admin = running.client(running.token)
        yield running


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 30)


def post(token, header):
    return (
        b"POST /v1/commands HTTP/1.1\r\nHost: x\r\n"
        + f"Authorization: Bearer {token}\r\n{header}\r\n\r\n".encode()
    )


def status_on(link):
    return int(link.recv(65_536).split()[1])


def resident_mb(server):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(server.process.pid)])) / 1024


BODIES = {
    "empty": (b"", 400),
    "cut short": (b'{"op": "set_pl', 400),
    "not UTF-8": (b'{"op": "\xff"}', 400),
    "a lone surrogate": (b'{"op": "expire", "id": "\\ud800"}', 400),
    "a long number": (b'{"op": "expire", "id": ' + b"9" * 100_000 + b"}", 400),
    "no object": (b"7", 400),
    "deep arrays": (b"[" * 10**6 + b"]" * 10**6, 400),
    "deep objects": (b'{"a":' * 500_000 + b"1" + b"}" * 500_000, 400),
    "a deep field": (b'{"op": "expire", "id": "e", "x": ' + b"[" * 500 + b"]" * 500 + b"}", 400),
    "too many commands": (b"[" + b"{}," * COMMANDS_MAX + b"{}]", 413),
    "too many bytes": (b" " * (BODY_BYTES_MAX + 1), 413),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_bad_body_is_invalid(server, name):
    body, status = BODIES[name]
    answer = server.admin.post("/v1/commands", content=body)
    assert (answer.status_code, answer.json()["code"]) == (status, "invalid")


def test_a_body_is_refused_by_its_length_or_its_token_before_it_comes(server):
    for token, status in ((server.token, 413), ("wrong", 401)):
        with connect(server) as link:
            link.sendall(post(token, f"Content-Length: {10**12}"))
            assert status_on(link) == status


def test_a_body_of_no_stated_length_is_not_kept(server):
    before = resident_mb(server)
    answer = server.admin.post("/v1/commands", content=(b" " * 2**20 for _ in range(200)))
    assert answer.status_code == 413
    assert resident_mb(server) < before + 50


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (HEALTH + b"X: " + b"x" * 60_000, 200),
        (HEALTH + b"X: " + b"x" * 90_000, 431),
        (HEALTH + b"X: x\r\n" * 15_000 + b"X: x", 431),
        (HEALTH + b"Content-Length: -1", 400),
        (b"\x16\x03\x01 not HTTP", 400),
    ],
    ids=["large", "too large", "too many lines", "negative length", "not HTTP"],
)
def test_heads(server, head, status):
    with connect(server) as link:
        link.sendall(head + b"\r\n\r\n")
        assert status_on(link) == status


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (HEALTH + b"X: ", b"x"),
        (
            post("wrong", "Transfer-Encoding: chunked") + b"0\r\n",
            b"Trailer: " + b"x" * 99 + b"\r\n",
        ),
        (b"", HEALTH + b"\r\n"),
    ],
    ids=["head", "trailers", "pipeline"],
)
def test_what_never_ends_is_cut_off(server, start, filler):
    before = resident_mb(server)
    with connect(server) as link, pytest.raises(ConnectionError):
        link.sendall(start)
        for _ in range(32):
            link.sendall(filler * (2**20 // len(filler)))
            assert resident_mb(server) < before + 50


def test_slow_clients_are_dropped_while_others_are_served(server):
    def statuses(pieces):
        """What the server said before it hung up. The pieces go a second apart."""
        heard = b""
        with connect(server) as link, suppress(ConnectionError):
            for piece in [*pieces, *[b""] * 60][: 2 * SLOW_SECONDS]:
                link.sendall(piece)
                if select.select([link], [], [], 1)[0]:
                    if not (data := link.recv(65_536)):
                        break
                    heard += data
            else:
                return "still connected"
        return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", heard)]

    cases = {
        "silent": ([], [408]),
        "slow head": ([HEALTH + b"X: ", *[b"x"] * 60], [408]),
        "slow body": ([post(server.token, "Content-Length: 99"), *[b" "] * 60], [408]),
        "slow refused body": ([post("wrong", "Content-Length: 99"), *[b" "] * 60], [401]),
        "idle after a refused body": ([post("wrong", "Content-Length: 1"), b" "], [401]),
        "idle for longer than clients are": (
            [HEALTH + b"\r\n", *[b""] * 6, HEALTH + b"Connection: close\r\n\r\n"],
            [200, 200],
        ),
        "blank lines": ([HEALTH + b"\r\n", *[b"\r\n"] * 60], [200]),
    }
    with ThreadPoolExecutor(len(cases)) as pool:
        heard = {name: pool.submit(statuses, pieces) for name, (pieces, _) in cases.items()}
        assert server.admin.post("/v1/commands", json=plan(run="meanwhile")).status_code == 200
        assert not any(each.done() for each in heard.values())
    assert {name: each.result() for name, each in heard.items()} == {
        name: expected for name, (_, expected) in cases.items()
    }


def test_too_many_bodies_at_once_get_503_and_the_room_comes_back(server):
    before = resident_mb(server)
    unfinished = post(server.token, f"Content-Length: {BODY_BYTES_MAX}") + b" " * 4_000_000
    with ExitStack() as stack:
        links = [stack.enter_context(connect(server)) for _ in range(40)]
        for link in links:
            link.sendall(unfinished)
        until(lambda: len(select.select(links, [], [], 0)[0]) >= 30)
        refused = select.select(links, [], [], 0)[0]
        assert {status_on(link) for link in refused} == {503}
        assert resident_mb(server) < before + 100
    deadline = time.monotonic() + 5
    largest = b"[]".ljust(BODY_BYTES_MAX)
    while server.admin.post("/v1/commands", content=largest).status_code != 200:
        assert time.monotonic() < deadline


def test_too_many_reports_at_once_get_503_and_commands_go_on(server):
    request = (
        f"GET /v1/key HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n\r\n".encode()
    )
    with ExitStack() as stack:
        links = [stack.enter_context(connect(server)) for _ in range(150)]
        for link in links:
            link.sendall(request)
        assert server.admin.post("/v1/commands", json=plan(run="busy")).status_code == 200
        assert {status_on(link) for link in links} == {200, 503}


def test_the_documents_patterns_suit_other_languages(server):
    assert not re.findall(r"\\\\[AZ]", server.admin.get("/openapi.json").text)


def test_schemathesis_finds_no_500_and_no_undocumented_answer(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {server.token}", "--checks", checks),
        *("--phases", "fuzzing", "--max-examples", "10", "--seed", "1", "--no-shrink"),
        *("--suppress-health-check", "all", "--generation-database", "none"),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-6_000:] + done.stderr
