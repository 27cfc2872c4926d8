"""Run PostgreSQL on loopback, for development and tests: `python dev/postgres.py [PORT]`."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psycopg

from broker import free_port

START_SECONDS_MAX = 60


def programs() -> Path | None:
    """Debian keeps the server off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return None if found is None else Path(found).resolve().parent


class Postgres:
    """A cluster in a temporary folder. It trusts whoever reaches it."""

    def __init__(self, port: int | None = None, primary: Postgres | None = None) -> None:
        """Given a `primary`, it is a standby of that one."""
        self.port = port or free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="specledger-postgres-", dir="/tmp"))
        self.log = self.folder / "log"
        # It refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        if primary is None:
            making = ["initdb", "--auth=trust", "--username=ledger", "--no-sync", "-EUTF8"]
        else:
            making = ["pg_basebackup", "-d", primary.url(), "-R", "--no-sync", "-c", "fast"]
        if self._launch(*making).wait():
            raise RuntimeError(f"{making[0]} failed: see {self.log}")

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://ledger@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        self.run(f"CREATE DATABASE {(name := f'ledger_{uuid.uuid4().hex}')}")
        return self.url(name)

    def run(self, statement: str) -> None:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def start(self) -> None:
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", str(self.folder)]
        self.process = self._launch("postgres", *options)
        deadline = time.monotonic() + START_SECONDS_MAX
        while time.monotonic() < deadline:
            with contextlib.suppress(psycopg.OperationalError):
                return self.run("SELECT 1")
            time.sleep(0.05)
            if self.process.poll() is not None:  # A killed server's workers may linger.
                self.process = self._launch("postgres", *options)
        raise RuntimeError(f"PostgreSQL did not start: see {self.log}")

    def signal_all(self, number: int) -> None:
        """The server and every worker of it."""
        if self.process.poll() is not None:
            return
        self.process.send_signal(signal.SIGSTOP)
        listed = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True)
        for id in [*map(int, listed.stdout.split()), self.process.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(id, number)

    def kill(self) -> None:
        """As a power cut would."""
        self.signal_all(signal.SIGKILL)
        self.process.wait()

    def wait_for_standbys(self, names: str = "*") -> None:
        """Make each commit wait for one of these, or with no names for none."""
        self.run(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        self.run("SELECT pg_reload_conf(), pg_sleep(0.5)")

    def remove(self) -> None:
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)

    def _launch(self, name: str, *options: str) -> subprocess.Popen[bytes]:
        command = [f"{programs()}/{name}", "-D", self.folder / "data", *options]
        with self.log.open("a") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, user=self._user, cwd="/")


def main() -> None:
    if programs() is None:
        sys.exit("PostgreSQL is not installed")
    server = Postgres(int(sys.argv[1]) if len(sys.argv) > 1 else None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server.start()
    print(f"PostgreSQL is at {server.url()}. Ctrl-C stops it, and deletes its data.", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        server.process.wait()
    server.remove()


if __name__ == "__main__":
    main()
