import os
import uuid

import pytest

from broker import Broker, missing_tool
from scenario import Scenario
from world import World


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    for name in list(os.environ):
        if name.startswith("SPECLEDGER_"):
            monkeypatch.delenv(name)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def scene(home):
    scenario = Scenario(home)
    yield scenario
    scenario.ledger.close()


@pytest.fixture
def world(scene, tmp_path):
    """The example inventory service, on loopback, bound to the scene's tools."""
    running = World(tmp_path / "inventory.sqlite")
    running.bind(scene.home)
    yield running
    running.stop()


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if reason := missing_tool():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    running = Broker(tmp_path_factory.mktemp("kafka"))
    running.start()
    yield running
    running.kill()


@pytest.fixture
def topic():
    return f"ledger-{uuid.uuid4().hex}"


@pytest.fixture
def kafka(broker, topic):
    """The command line's options for a topic of this test's own."""
    return ["--kafka", broker.address, "--topic", topic]
