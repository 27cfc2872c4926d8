"""The programs that tests need. One that is missing skips its tests, or in CI fails them."""

import os
import shutil
from contextlib import contextmanager

import pytest

from postgres import Postgres, programs


def lacking(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or lacking(f"{name} is not installed")


def running_postgres():
    if programs() is None:
        lacking("PostgreSQL is not installed")
    running = Postgres()
    running.start()
    try:
        yield running
    finally:
        running.kill()
        running.remove()


@contextmanager
def primary_and_standby():
    """Two servers of the test's own, and a URL that lists the standby first."""
    with contextmanager(running_postgres)() as primary:
        standby = Postgres(primary=primary)
        standby.start()
        primary.wait_for_standbys()
        hosts = f"127.0.0.1:{standby.port},127.0.0.1:{primary.port}"
        try:
            yield primary, standby, f"postgresql://ledger@{hosts}/postgres"
        finally:
            standby.kill()
            standby.remove()
