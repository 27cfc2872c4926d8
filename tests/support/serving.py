"""A real `specledger serve`, on a free port of loopback."""

import json
import subprocess
from datetime import timedelta

import httpx

from fork_server import Forked
from ledger.home import Home
from ledger.model.access import Role
from ledgerd.tokens import Tokens
from scenario import SPECLEDGER


def token_for(home, *roles, name="someone", principals=("user",), lasts=timedelta(hours=1)):
    scope = principals if "selector" in roles else ()
    return Tokens(Home(home)).create(name, list(map(Role, roles)), scope, lasts)


class Server:
    def __init__(self, home, *options, port=0, start=Forked):
        """With `start=subprocess.Popen` it is the installed command, and not a fork."""
        self.home, self.errors = home, home / "server.log"
        command = [SPECLEDGER, "--home", home, "serve", "--port", str(port), "--json", *options]
        with self.errors.open("a") as errors:
            self.process = start(command, stdout=subprocess.PIPE, stderr=errors)
        with self.process.stdout:
            announced = self.process.stdout.readline()
        assert announced, self.errors.read_text()
        self.url = json.loads(announced)["url"]
        self._clients = []

    def client(self, token=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx.Client(
            base_url=self.url, headers=headers, timeout=60, trust_env=False, **options
        )
        self._clients.append(client)
        return client

    def acting_as(self, *roles, **terms):
        return self.client(token_for(self.home, *roles, **terms))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.process.terminate()
        self.process.wait(60)
        assert "Traceback" not in self.errors.read_text(), self.errors.read_text()
