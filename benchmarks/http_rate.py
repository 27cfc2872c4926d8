"""64 HTTP clients on one bound, beside an endpoint that does nothing: `http_rate.py [COMMANDS]`.

The clients are wrk's, since Python's would be the bottleneck and flatter us. It needs Linux.
"""

import json
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import uvicorn
from harness import SEAT_TOOL, SPECLEDGER, measure
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ledger import Ledger
from ledgerd.http.server import Address, configuration

CLIENTS = 64


def serve_bare() -> None:
    async def nothing(_: Request) -> Response:
        return Response(b'{"ok":true}', media_type="application/json")

    application = Starlette(routes=[Route("/v1/commands", nothing, methods=["POST"])])
    listener = socket.create_server(("127.0.0.1", 0))
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)
    uvicorn.Server(configuration(application, Address(host="127.0.0.1", port=0))).run([listener])


@contextmanager
def serving(*command: str) -> Iterator[tuple[str, int]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"], server.pid
        finally:
            server.terminate()


def load(url: str, token: str, seed: int, seconds: int) -> dict[str, float]:
    script = str(Path(__file__).with_name("http_load.lua"))
    options = ["-t1", f"-c{CLIENTS}", f"-d{seconds}", "-s", script, f"{url}/v1/commands"]
    figures = json.loads(measure("wrk", *options, "--", token, str(seed))[2].splitlines()[-1])
    assert not figures["errors"], figures
    return {**figures, "rate": figures["requests"] / figures["seconds"]}


def megabytes(pid: int) -> float:
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1e3


def main(commands: int, home: str) -> None:
    with Ledger.open(home) as ledger:
        ledger.publish_policy([SEAT_TOOL])
    ours = [SPECLEDGER, "--home", home]
    token = measure(*ours, "token", "create", "bench", "--role", "admin")[2].strip()
    rounds, answered = [], 0
    with (
        serving(*ours, "serve", "--port", "0", "--json") as (url, pid),
        serving(sys.executable, __file__, "bare") as (bare_url, _),
    ):
        print("  commands    ours/s    bare/s  p50 ms  p99 ms  max ms   MB")
        while answered < commands:
            bare, mine = load(bare_url, token, 0, 3), load(url, token, len(rounds), 10)
            answered += mine["requests"]
            rounds.append((mine["rate"], bare["rate"], mine["p50"], mine["p99"]))
            print(
                f"{answered:10,}{mine['rate']:10,.0f}{bare['rate']:10,.0f}"
                f"{mine['p50']:8.1f}{mine['p99']:8.1f}{mine['longest']:8.0f}{megabytes(pid):5.0f}",
                flush=True,
            )
    count = "SELECT count(DISTINCT command) AS n FROM events"
    [recorded] = json.loads(measure(*ours, "query", "--format", "json", count)[2])
    assert answered < recorded["n"] <= answered + 1 + CLIENTS * len(rounds), recorded
    measure(*ours, "audit")
    rate, bare_rate, p50, p99 = map(median, zip(*rounds, strict=True))
    print(f"Medians: {rate:,.0f} a second, {rate / bare_rate:.2f}x the bare {bare_rate:,.0f}.")
    print(f"p99 is {p99:.0f} ms, which is {p99 / p50:.1f}x p50.")


if __name__ == "__main__":
    if sys.argv[1:] == ["bare"]:
        serve_bare()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, scratch)
