"""The sandbox, on the real bubblewrap. Every address and decoy here is the test's own."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from ledger import BadInput
from scenario import SPECLEDGER, cli, tree_of
from speculation import CannotIsolate, Exposure, Limits, Sandbox
from speculation.sandbox.scratch import root_folder
from world import until

pytestmark = pytest.mark.usefixtures("bubblewrap")


def run(workspace, script, *, python=False, limits=None, exposure=None):
    before = tree_of(workspace)
    with Sandbox(workspace, limits, exposure) as sandbox:
        outcome = sandbox.run([*([sys.executable, "-c"] if python else ["sh", "-ec"]), script])
    assert tree_of(workspace) == before
    return outcome


def changes(outcome):
    return {change.path: change.kind for change in outcome.changes}


def egress(outcome):
    return [(attempt.kind, attempt.target) for attempt in outcome.egress]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("touch a.txt src; cp a.txt x; mv x a.txt; mkdir t; rmdir t", {}),
        ("echo new > b.txt; echo more >> a.txt", {"b.txt": "added", "a.txt": "modified"}),
        ("printf ONE > a.txt; touch -r src/b.txt a.txt", {"a.txt": "modified"}),
        ("chmod +x a.txt", {"a.txt": "modified"}),
        ("mv a.txt c.txt", {"a.txt": "deleted", "c.txt": "added"}),
        ("rm -r src", {"src/b.txt": "deleted", "src/deep/c.txt": "deleted"}),
        ("rm -r src; mkdir -p src/deep; printf two > src/b.txt", {"src/deep/c.txt": "deleted"}),
        ("rm -r src/deep; echo > src/deep", {"src/deep": "added", "src/deep/c.txt": "deleted"}),
        ("rm a.txt; mkdir a.txt; echo > a.txt/x", {"a.txt": "deleted", "a.txt/x": "added"}),
        ("mkdir -p e/f; ln -s / root; mkfifo p", {"e/f": "added", "root": "added", "p": "added"}),
        ("mkdir d; echo > d/x; chmod 0 d/x d", {"d/x": "added"}),
        ('echo > "$(printf \'é \\n"x\')"', {'é \n"x': "added"}),
    ],
)
def test_changes(workspace, script, expected):
    outcome = run(workspace, script)
    assert (outcome.exit_status, changes(outcome), outcome.egress) == (0, expected, []), outcome


def test_a_command_sees_its_own_writes_and_no_other_sandboxs(workspace):
    with Sandbox(workspace) as one, Sandbox(workspace) as other:
        one.run(["sh", "-c", "cat > a.txt; rm src/b.txt"], input=b"mine")

        assert one.run(["sh", "-c", "cat a.txt; ls src"]).stdout == "minedeep\n"
        assert other.run(["cat", "a.txt", "src/b.txt"]).stdout == "onetwo"
    assert list(root_folder().iterdir()) == []


def test_it_has_no_credentials(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("DECOY_TOKEN", "planted")
    (workspace / ".specledger").mkdir()
    for file in ("../beside", ".env", ".specledger/signing.key", "src/private"):
        (workspace / file).write_text("planted")
    script = f"env; cat /proc/*/environ /proc/*/cmdline {tmp_path}/beside || true; grep -r . ."

    outcome = run(workspace, script, exposure=Exposure(hide=["src/private"], env={"GIVEN": "yes"}))

    assert "planted" not in outcome.stdout
    assert "GIVEN=yes" in outcome.stdout and "a.txt:one" in outcome.stdout


def test_connections_are_blocked_and_recorded(workspace, tmp_path):
    (shown := tmp_path / "shown").mkdir()
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as beside,
        socket.socket(socket.AF_UNIX) as within,
    ):
        udp.bind(("127.0.0.1", 0))
        for listener, path in ((beside, shown / "s"), (within, workspace / "s")):
            listener.bind(str(path))
            listener.listen()
        script = f"""if 1:
            from socket import *
            socket().connect_ex({tcp.getsockname()})
            socket(type=SOCK_DGRAM).sendto(b"x", {udp.getsockname()})
            socket(type=SOCK_DGRAM).sendmsg([b"x"], [], 0, {udp.getsockname()})
            socket(AF_UNIX).connect_ex("{shown}/s")
            socket(AF_UNIX).connect_ex("s")
            own = create_server(("127.0.0.1", 0))
            create_connection(("localhost", own.getsockname()[1]))
        """
        outcome = run(workspace, script, python=True, exposure=Exposure(read_only=[shown]))

        assert outcome.exit_status == 0, outcome.stderr
        assert [(each.target, each.count) for each in outcome.egress] == [
            (f"127.0.0.1:{tcp.getsockname()[1]}", 1),
            (f"127.0.0.1:{udp.getsockname()[1]}", 2),
            (f"{shown}/s", 1),
            ("s", 1),
        ]
        assert select.select([tcp, udp, beside, within], [], [], 0)[0] == []


def test_writes_elsewhere_are_blocked_and_recorded(workspace, tmp_path):
    (shown := tmp_path / "shown").mkdir()
    decoy = shown / "decoy"
    decoy.write_text("safe")
    (workspace / "link").symlink_to(tmp_path / "hidden/linked")
    tries = [
        f"echo x > {decoy}",
        f"rm -f {decoy}",
        "echo x > ../beside",
        "(cd .. && mkdir made)",
        "echo x > link",
        f"ln -s {tmp_path}/hidden/new new; echo x > new",
        "echo x > /etc/profile",
        'echo x > /dev/null; echo x > "$(mktemp)"; echo x > /tmp/only-in-the-sandbox; rm -f gone',
    ]

    outcome = run(workspace, "set +e; " + "; ".join(tries), exposure=Exposure(read_only=[shown]))

    targets = [
        decoy,
        *(tmp_path / name for name in ("beside", "made", "hidden/linked", "hidden/new")),
    ]
    assert egress(outcome) == [("write", str(path)) for path in [*targets, "/etc/profile"]]
    assert decoy.read_text() == "safe"
    assert not any(path.exists() for path in [*targets[1:], Path("/tmp/only-in-the-sandbox")])


@pytest.mark.parametrize("parent", ["/tmp", "/var/tmp", None])
def test_a_tests_own_temporary_files_are_no_attempt(tmp_path, parent):
    with tempfile.TemporaryDirectory(dir=parent or tmp_path) as workspace:
        test = "def test(tmp_path): (tmp_path / 'x').write_text('x')"
        Path(workspace, "test_it.py").write_text(test)
        outcome = run(Path(workspace), f"{sys.executable} -m pytest -p no:cacheprovider")
    assert outcome.ok, outcome


def test_a_write_to_its_own_tmp_is_no_attempt_though_the_host_has_that_path(workspace):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        (twin := Path(folder, "twin")).write_text("the host's")
        script = f"echo x > {folder}/early || mkdir {folder}; echo own > {twin}; cat {twin}"

        outcome = run(workspace, script)

        assert (outcome.stdout, outcome.egress) == ("own\n", [])
        assert twin.read_text() == "the host's"


def test_what_a_trace_cannot_see_is_forbidden(workspace):
    script = """if 1:
        import ctypes, socket
        libc = ctypes.CDLL(None, use_errno=True)
        ring = libc.syscall(425, 1, ctypes.create_string_buffer(120))
        print(ring, ctypes.get_errno(), flush=True)
        socket.socket(socket.AF_VSOCK)
    """
    outcome = run(workspace, script, python=True)
    assert (outcome.stdout, outcome.exit_status) == ("-1 38\n", 128 + signal.SIGSYS)
    assert egress(outcome) == [("call", "a forbidden system call")]


@pytest.mark.parametrize(
    ("limit", "limits", "script"),
    [
        ("time", Limits(seconds=0.3), "import time; time.sleep(60)"),
        ("output", Limits(output_bytes=1000), "while True: print('x' * 99)"),
        (
            "memory",
            Limits(memory_mb=100),
            "import os, time; os.fork(); x = b'x' * 70_000_000; time.sleep(60)",
        ),
        (
            "processes",
            Limits(processes=10),
            "import os, time; [os.fork() for _ in range(5)]; time.sleep(60)",
        ),
    ],
)
def test_limits(workspace, limit, limits, script):
    outcome = run(workspace, script, python=True, limits=limits)
    assert (outcome.limit, outcome.exit_status, outcome.ok) == (limit, 137, False)
    assert len(outcome.stdout) <= limits.output_bytes


def sleepers(seconds):
    found = subprocess.run(["pgrep", "-f", f"^sleep {seconds}$"], capture_output=True)
    return len(found.stdout.split())


def test_no_child_outlives_its_command(workspace):
    assert run(workspace, "setsid sleep 61.25 & sleep 0.1").limit is None
    assert sleepers(61.25) == 0


def test_one_sandbox_serves_many_commands_and_none_can_tamper_with_it(workspace):
    script = "readlink /proc/self/ns/pid; kill -9 1; echo > /proc/1/fd/3 || : < /proc/1/mem"
    with Sandbox(workspace) as sandbox:
        first, second = (sandbox.run(["sh", "-c", script]) for _ in range(2))
        assert (first.exit_status, first.stdout) == (2, second.stdout) and first.stderr.count(
            "denied"
        ) == 2
        assert egress(sandbox.run(["sh", "-c", "echo > /usr/x"])) == [("write", "/usr/x")]
        assert sandbox.run(["true"]).ok


def test_it_outlives_the_thread_that_started_it(workspace):
    with Sandbox(workspace) as sandbox:
        (thread := threading.Thread(target=sandbox.run, args=[["touch", "/dev/shm/x"]])).start()
        thread.join()
        assert sandbox.run(["sh", "-c", "sleep 0.1; test -e /dev/shm/x"]).ok


def test_a_link_left_in_tmp_cannot_make_the_next_start_write_outside(workspace, tmp_path):
    (decoy := tmp_path / "decoy").mkdir()
    with Sandbox(workspace) as sandbox:
        top = Path(*workspace.parts[:3])
        sandbox.run(["sh", "-c", f"mv {top} /tmp/moved; ln -s /oldroot{decoy} {top}; sleep 9 &"])
        assert sandbox.run(["cat", "a.txt"]).stdout == "one"
    assert list(decoy.iterdir()) == []


def test_revert_puts_back_every_kind_of_change(workspace):
    show = ["sh", "-c", "find . -printf '%p %y %m %l\\n' | sort; cat d/* a.txt"]
    first = "rm -r src/deep; mkdir src/deep d; echo 1 > d/x; ln -s x d/l; chmod 500 d; rm src/b.txt"
    with Sandbox(workspace) as sandbox:
        for script in (first, "echo 2 > d/x; echo 3 > a.txt"):
            sandbox.mark("m")
            sandbox.run(["sh", "-c", script])
        sandbox.mark("m")
        before = sandbox.run(show).stdout
        sandbox.run(["sh", "-c", "chmod 700 d; rm -r d src a.txt; echo > d; mkdir a.txt"])
        sandbox.revert("m")
        assert sandbox.run(show).stdout == before


def test_a_crash_leaves_nothing_running_and_is_swept(workspace, home):
    command = [SPECLEDGER, "sandbox", "run", "--workspace", workspace, "--", "sleep", "62.25"]
    with subprocess.Popen(command) as process:
        until(lambda: sleepers(62.25))
        assert json.loads(cli(home, "sandbox", "sweep", "--json").stdout) == {"swept": 0}
        process.kill()
    until(lambda: not sleepers(62.25))

    [left] = root_folder().iterdir()
    with Sandbox(workspace):
        assert not left.exists()


def test_the_command_line(workspace, home):
    start = ["sandbox", "run", "--workspace", workspace]
    script = r"echo x > new; printf '\033[2Jhi'; exit 7"

    printed = json.loads(cli(home, *start, "--json", "--", "sh", "-c", script, status=1).stdout)

    assert (printed["exit_status"], printed["egress"]) == (7, [])
    assert printed["changes"] == [{"path": "new", "kind": "added"}]
    assert cli(home, *start, "--", "sh", "-c", script, status=1).stdout.startswith(r"\x1b[2Jhi")
    assert cli(home, *start, "--", "ls", "-d", "src").stdout.startswith("src\n")
    assert "not a folder" in cli(home, "sandbox", "run", "--workspace", home, "ls", status=2).stderr
    assert not home.exists()


def test_where_it_cannot_isolate_it_refuses(workspace, tmp_path, monkeypatch):
    (programs := tmp_path / "programs").mkdir()
    (programs / "bwrap").write_text("#!/bin/sh\necho 'Unknown option --overlay' >&2; exit 1\n")
    (programs / "bwrap").chmod(0o755)
    for path, cause in (
        (f"{programs}:{os.environ['PATH']}", "Unknown option.*conda-forge"),
        (str(programs), "install"),
    ):
        monkeypatch.setenv("PATH", path)
        with pytest.raises(CannotIsolate, match=cause):
            run(workspace, "echo ran > ran")


def test_bad_input(workspace):
    with Sandbox(workspace) as sandbox:
        assert sandbox.run(["no-such-program"]).exit_status == 127
        with pytest.raises(BadInput, match="list of words"):
            sandbox.run("make test")
    with pytest.raises(BadInput, match="project's folder"):
        Sandbox("/")
    with pytest.raises(BadInput, match="seconds"):
        Limits(seconds=0)
