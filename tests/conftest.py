import gc
import os
import signal
import socket
import subprocess
import uuid

import pytest

from broker import Broker, missing_tool
from machine import lacking, program, running_postgres
from quarter import write_quarter
from scenario import ROOT, Scenario
from world import World

# These take minutes each, and would keep one worker busy long after the others had finished.
FIRST = ["test_outages", "test_stripe_drill", "test_drill", "test_nights", "test_docs"]


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(FIRST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(FIRST)))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through every module that any test imports.


def pytest_itemcollected(item):
    if {"broker", "postgres", "world"}.intersection(item.fixturenames):
        item.add_marker("server")


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "user-state"))
    for name in list(os.environ):
        if name.startswith("SPECLEDGER_"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, and its children inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def ctrl_c_is_left_as_it_was():
    """Or a later test in the same process would fail, far from the cause."""
    yield
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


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
def quarter(tmp_path_factory):
    return write_quarter(tmp_path_factory.mktemp("quarter"))


@pytest.fixture(scope="session")
def go_verifier(tmp_path_factory):
    built = tmp_path_factory.mktemp("go") / "verifier"
    build = [program("go"), "build", "-buildvcs=false", "-o", built, "."]
    subprocess.run(build, cwd=ROOT / "dev/go-verifier", check=True, timeout=300)
    return built


@pytest.fixture
def stripe_api(monkeypatch):
    from local_stripe import KEY, LocalStripe  # Slow to import.

    monkeypatch.setenv("STRIPE_SECRET_KEY", KEY)
    running = LocalStripe()
    yield running
    running.stop()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def bubblewrap(tmp_path, monkeypatch):
    """With a folder of sandboxes that is this test's own."""
    for name in ("bwrap", "strace"):
        program(name)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", str(temporary))


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    (folder / "src/deep").mkdir(parents=True)
    for name, content in {"a.txt": "one", "src/b.txt": "two", "src/deep/c.txt": "three"}.items():
        (folder / name).write_text(content)
    return folder


@pytest.fixture
def render(tmp_path):
    """A page's document, once Chromium has loaded it and run whatever it would."""
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        f"--user-data-dir={tmp_path / 'chromium'}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    browser = [program("chromium"), *flags, "--dump-dom"]
    return lambda path: subprocess.check_output(
        [*browser, path.as_uri()], text=True, timeout=120, stderr=subprocess.DEVNULL
    )


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if reason := missing_tool():
        lacking(reason)
    running = Broker(tmp_path_factory.mktemp("kafka"))
    running.start()
    yield running
    running.kill()


@pytest.fixture(scope="session")
def postgres():
    yield from running_postgres()


@pytest.fixture
def database(postgres):
    """The URL of a schema of this test's own, which is quicker to make than a database."""
    postgres.run(f"CREATE SCHEMA {(schema := f'ledger_{uuid.uuid4().hex}')}")
    return f"{postgres.url()}?options=-csearch_path%3D{schema}"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
def either_store(request, monkeypatch):
    """Runs a test once on each store."""
    if request.param == "postgres":
        monkeypatch.setenv("SPECLEDGER_STORE", request.getfixturevalue("database"))


@pytest.fixture
def refusing_address():
    """A port of our own that nothing listens on."""
    with socket.socket() as decoy:
        decoy.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{decoy.getsockname()[1]}"


@pytest.fixture
def topic():
    return f"ledger-{uuid.uuid4().hex}"


@pytest.fixture
def kafka(broker, topic):
    """The command line's options for a topic of this test's own."""
    return ["--kafka", broker.address, "--topic", topic]
