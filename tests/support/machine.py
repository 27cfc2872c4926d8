"""The programs that tests need. One that is missing skips its tests, or in CI fails them."""

import os
import shutil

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
    yield running
    running.remove()
