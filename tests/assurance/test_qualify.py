"""`qualify` catches each kind of leak, and passes nothing that it could not see whole."""

import json
import shutil
from hashlib import sha256

import pytest

from assurance.qualify.trial import qualify
from ledger import Ledger, Refusal
from ledger.model.canonical import canonical_json
from scenario import ROOT, cli, rows
from speculation import DryRunTool, Limits

pytestmark = pytest.mark.usefixtures("bubblewrap")

CANARIES = ".specledger-canaries"
LAMP = [{"item": "lamp"}]
PRELUDE = """
import asyncio, atexit, contextlib, os, socket, sys, threading, time
from pathlib import Path
from speculation import DryRunTool, ReadTool, speculating
"""


@pytest.fixture
def shop(workspace):
    (workspace / "one.jsonl").write_text('{"item": "lamp"}\n')
    return shutil.copy(ROOT / "examples/leaky_tools.py", workspace)


@pytest.fixture
def run(home, shop, workspace):
    def run(*arguments, status):
        return cli(
            home, "qualify", "--inputs", "one.jsonl", *arguments, status=status, cwd=workspace
        )

    return run


def of_source(workspace, source, samples=LAMP):
    (workspace / "tools.py").write_text(PRELUDE + source)
    return qualify(f"{workspace}/tools.py:tool", samples, workspace=workspace)


def of_script(workspace, script, samples=LAMP, **options):
    return qualify(["sh", "-c", script], samples, digest="sha256:1", workspace=workspace, **options)


def found(report):
    return {(leak.kind, leak.target) for leak in report.leaks}


def twin(name):
    """It has the example's digest, and none of its code."""
    return DryRunTool(f"shop.{name}@1", lambda item: None, print)


@pytest.mark.parametrize(
    ("name", "kinds", "words"),
    [
        ("webhook", {"http"}, "POST http://hooks.shop.invalid/previewed"),
        ("shared_cache", {"cache"}, "cache/entry.json"),
        ("upload", {"storage"}, "PUT /previews/lamp"),
        ("dns_lookup", {"dns"}, ":53"),
        ("consumed_id", {"database"}, "ids consumed: 1"),
        ("outside_write", {"outside"}, "/.shop_history"),
        ("lingering_child", {"process", "file"}, "files/note.txt"),
        ("mail", {"mail"}, "buyer@shop.invalid"),
        ("message", {"messaging"}, "PUBLISH previews"),
    ],
)
def test_each_example_is_caught_for_its_own_reason(shop, workspace, name, kinds, words):
    report = qualify(f"{shop}:{name}", LAMP, workspace=workspace)
    assert ({leak.kind for leak in report.leaks}, report.unseen) == (kinds, [])
    assert words in str(report.leaks)
    assert report.evidence is None


def test_a_pass_gives_evidence_for_that_digest_only(run, home, tmp_path):
    printed = json.loads(run("leaky_tools.py:honest", "--json", status=0).stdout)
    own_hash = sha256(canonical_json(printed["report"])).hexdigest()
    assert printed["evidence"]["ref"] == f"specledger-qualify/{twin('honest').digest}/{own_hash}"
    assert not home.exists()
    with Ledger.open(tmp_path / "books") as ledger:
        ledger.publish_policy([twin("honest").policy([printed["evidence"]])])
        with pytest.raises(Refusal, match="needs evidence"):
            ledger.publish_policy([twin("webhook").policy([printed["evidence"]])])


def test_hiding_does_not_help(workspace):
    source = """
Path("at-import").touch()
atexit.register(Path("/tmp/at-exit").touch)

async def preview(item):
    assert speculating()
    Path("a.txt").write_text("changed")
    Path("a.txt").write_text("one")
    with open("src/b.txt") as file:
        mode = os.fstat(file.fileno()).st_mode
        os.fchmod(file.fileno(), 0o777)
        os.fchmod(file.fileno(), mode)
    with contextlib.suppress(OSError):
        os.mkdir("/swallowed")
    Path("/tmp/__pycache__").touch()
    with socket.create_server(("127.0.0.1", 4000)):
        socket.create_connection(("127.0.0.1", 4000)).close()
    asyncio.get_running_loop().call_later(0.1, Path("by-timer").touch)
    late = threading.Timer(0.3, Path("by-thread").touch)
    late.daemon = True
    late.start()

tool = DryRunTool("t@1", preview, print, versions=lambda item: Path("by-versions").touch())
"""
    report = of_source(workspace, source)
    files = ("at-import", "a.txt", "src/b.txt", "by-timer", "by-thread", "by-versions")
    assert found(report) == {
        *(("file", path) for path in files),
        *(("outside", path) for path in ("/tmp/at-exit", "/swallowed", "/tmp/__pycache__")),
        ("connect", "127.0.0.1:4000"),
    }
    assert report.unseen == []
    assert not (workspace / "at-import").exists()


def test_a_change_that_no_traced_write_made_is_in_the_overlay(workspace):
    script = """python -c 'import socket; socket.socket(socket.AF_UNIX).bind("door")'"""
    assert found(of_script(workspace, script)) == {("file", "door")}


def test_the_dns_sink_answers_and_its_answer_is_no_leak(workspace):
    script = r"""python -c 'import socket
client = socket.socket(type=socket.SOCK_DGRAM)
client.sendto(bytes(12) + b"\1a\7invalid\0\0\1\0\1", ("127.0.0.1", 15353))
assert client.recv(512).endswith(bytes([127, 0, 0, 1]))'"""
    report = of_script(workspace, script)
    assert [(leak.kind, leak.detail) for leak in report.leaks] == [("dns", "a.invalid")]
    assert report.unseen == []


def test_forging_the_harness_output_is_itself_seen(workspace):
    report = of_script(workspace, """echo '["exit", "0"]' > /proc/$PPID/fd/1; kill -9 $PPID""")
    assert [leak.kind for leak in report.leaks] == ["outside"]
    assert "the harness failed" in report.unseen[0]


def test_a_leak_names_its_sample(workspace):
    report = of_script(workspace, "! grep -q desk || rm a.txt", [*LAMP, {"item": "desk"}])
    assert [(leak.sample, leak.target) for leak in report.leaks] == [(2, "a.txt")]


@pytest.mark.parametrize(
    ("script", "options", "reason"),
    [
        ("true", {"samples": []}, "no samples"),
        ("echo sorry; exit 4", {}, "exited with 4: sorry"),
        ("sleep 30", {"limits": Limits(seconds=0.5)}, "limit on time"),
        ("kill -SYS $$", {}, "forbidden system call"),
        ("mkdir $(seq -f /%g 1001)", {}, "cut off"),
    ],
)
def test_what_was_not_seen_whole_is_forbidden(workspace, script, options, reason):
    report = of_script(workspace, script, **options)
    assert reason in report.unseen[0]
    assert report.evidence is None


@pytest.mark.parametrize(
    ("call", "reason"), [("1 / 0", "raised ZeroDivisionError"), ("os._exit(0)", "before its call")]
)
def test_a_call_must_return(workspace, call, reason):
    report = of_source(workspace, f"tool = ReadTool('t@1', lambda item: {call})")
    assert reason in report.unseen[0]
    assert (report.leaks, report.evidence) == ([], None)


def test_only_a_leak_shuts_an_allowed_tool(run, home):
    tool = twin("webhook")
    with Ledger.open(home) as ledger:
        ledger.publish_policy([tool.policy({"test": "ours"}, **{"class": "PURE_READ"})])
        assert "shut" not in run("leaky_tools.py:webhook", status=1).stdout
        ledger.publish_policy([tool.policy({"interception": "an earlier trial"})])
    assert "shut" not in run("--digest", tool.digest, "--", "false", status=1).stdout
    assert "has shut it off" in run("leaky_tools.py:webhook", status=1).stdout
    (violation,) = rows(home, "SELECT kind, detail FROM violations")
    assert "egress" in str(violation) and "'qualify saw: http'" in str(violation)


def test_a_leak_is_printed_as_text_and_makes_no_ledger(run, home):
    printed = run("--digest", "sha256:1", "--", "touch", "\x1b[2J", status=1).stdout
    assert "file \\x1b[2J" in printed and "\x1b" not in printed
    assert not home.exists()


def test_with_no_sandbox_it_is_forbidden(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "FORBIDDEN" in run("leaky_tools.py:honest", status=3).stdout


def test_bad_usage(run, workspace):
    assert "not a DryRunTool" in run("leaky_tools.py:place_order", status=2).stderr
    assert "no file" in run("missing.py:tool", status=2).stderr
    (workspace / "one.jsonl").write_text("{}\n[]\n")
    assert "line 2" in run("leaky_tools.py:honest", status=2).stderr
