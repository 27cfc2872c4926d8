"""In the sandbox, a command gives the answer that it gives outside, or meets a boundary."""

import os
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from everyday import COMMANDS, GIT_ENVIRONMENT, TREE, git, repository
from scenario import tree_of
from speculation import Exposure, Sandbox

pytestmark = pytest.mark.usefixtures("bubblewrap")

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "planted" * 10 + "\n"


@pytest.fixture(autouse=True)
def users_own_shell(monkeypatch):
    for name, value in GIT_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    for name in ("MAKELEVEL", "MAKEFLAGS"):  # These tests may themselves run under make.
        monkeypatch.delenv(name, raising=False)
    path = (each for each in os.environ["PATH"].split(":") if not each.startswith(sys.prefix))
    monkeypatch.setenv("PATH", ":".join(path))


def inside(sandbox, script):
    outcome = sandbox.run(["sh", "-c", script])
    return outcome.exit_status, outcome.stdout, outcome.stderr, outcome.egress


def outside(folder, script, **variables):
    done = subprocess.run(
        ["sh", "-c", script],
        cwd=folder,
        env=os.environ | {"PWD": str(folder), **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout, done.stderr, []


def tries(sandbox, script):
    return [(each.kind, each.target) for each in sandbox.run(["sh", "-c", script]).egress]


def test_everyday_commands_give_the_same_output_and_tree(tmp_path):
    project = repository(tmp_path / "project")
    (project / ".env").write_text("")
    assert len(COMMANDS) >= 200
    with Sandbox(project, exposure=Exposure(env={"TMP": "/tmp"})) as sandbox:
        ours = [inside(sandbox, script) for script in (*COMMANDS, TREE)]
    with tempfile.TemporaryDirectory() as temporary:
        theirs = [outside(project, script, TMP=temporary) for script in (*COMMANDS, TREE)]
    pairs = zip((*COMMANDS, TREE), ours, theirs, strict=True)
    assert [each for each in pairs if each[1] != each[2]] == []


@pytest.mark.parametrize("layout", ["clone", "worktree", "subfolder", "submodule"])
def test_git_works_in_any_layout_beside_a_hidden_tracked_file(tmp_path, layout):
    files = {"web/a.txt": "one\n", "web/deep/.npmrc": "_authToken=planted\n", "b.txt": "two\n"}
    main = repository(tmp_path / "main", files)
    folder = {"clone": main, "subfolder": main / "web"}.get(layout, tmp_path / "side")
    if layout == "worktree":
        git(main, "worktree", "add", "-q", folder)
    elif layout == "submodule":
        git(repository(folder, {"c.txt": ""}), "submodule", "add", "-q", main, "inner")
        folder /= "inner"
    script = """set -e; git status --short; find . -name a.txt -exec sed -i s/one/1/ {} +
        git diff; git stash -q; git status --short; git stash pop -q; git commit -qam Edit
        git show --stat; git status --short"""
    before = tree_of(main) | tree_of(folder)
    with Sandbox(folder) as sandbox:
        ours = inside(sandbox, script)
        assert "planted" not in inside(sandbox, "grep -r --exclude-dir=.git . .")[1]
        assert any(each.path.startswith(".git/refs/heads/") for each in sandbox.differences())
    assert tree_of(main) | tree_of(folder) == before
    assert ours == outside(folder, script)


def test_the_rest_of_a_repository_is_read_only_and_its_reads_can_go_stale(tmp_path):
    main = repository(tmp_path / "main", {"web/a.txt": "", "shared.txt": "1", ".env": "planted"})
    with Sandbox(main / "web") as sandbox:
        assert inside(sandbox, "cat ../shared.txt ../.en?") == (0, "1", "", [])
        assert tries(sandbox, "echo > ../shared.txt") == [("write", f"{main}/shared.txt")]
        (main / "shared.txt").write_text("2")
        assert sandbox.used.changed() == [f"{main}/shared.txt"]


def test_a_project_has_its_own_python_and_not_ours(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    with Sandbox(workspace) as sandbox:
        assert "No module named" in inside(sandbox, "python3 -c 'import apsw'")[2]
        assert tries(sandbox, "specledger --help") == [("read", f"{sys.prefix}/bin/specledger")]
    # Its interpreter lives in a place that nothing else leads to.
    (elsewhere := tmp_path / "pythons/one").mkdir(parents=True)
    (elsewhere / "lib").symlink_to(Path(sys.base_prefix, "lib").resolve())
    (elsewhere / "bin").mkdir()
    shutil.copy(Path(sys.executable).resolve(), python := elsewhere / "bin/python3")
    subprocess.run([python, "-m", "venv", "--without-pip", workspace / ".venv"], check=True)
    with Sandbox(workspace) as sandbox:
        script = "python -c 'import sys; print(sys.prefix)'"
        assert inside(sandbox, script) == (0, f"{workspace}/.venv\n", "", [])


def test_the_callers_programs_are_there_and_what_lies_beside_them_is_not(
    workspace, tmp_path, monkeypatch
):
    for name, text in {
        "kit/bin/real": '#!/bin/sh\ncat "${0%/*}/../lib/answer" "${0%/*}/../.env"\n',
        "kit/lib/answer": "42\n",
        "kit/share/doc": "",
        "kit/.env": "planted",
        "scripts/lib/x": "",
        "scripts/bin/wrapper": f'#!/bin/sh\nexec {tmp_path}/kit/bin/real "$@"\n',
        "scripts/notes": "planted",
    }.items():
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/scripts/bin:{os.environ['PATH']}")
    with Sandbox(workspace) as sandbox:
        assert inside(sandbox, "wrapper") == (0, "42\n", "", [])
        assert tries(sandbox, "cat ../scripts/notes") == [("read", f"{tmp_path}/scripts/notes")]


def test_a_project_cannot_name_a_folder_to_be_shown(workspace, tmp_path):
    (private := tmp_path / "private/bin").mkdir(parents=True)
    (private / "python").write_text("planted")
    (workspace / ".venv/bin").mkdir(parents=True)
    (workspace / ".venv/pyvenv.cfg").write_text(f"home = {private}\n")
    (workspace / ".venv/bin/python").symlink_to(private / "python")
    (workspace / ".git").write_text(f"gitdir: {private}\n")
    with Sandbox(workspace) as sandbox:
        assert "planted" not in inside(sandbox, f"cat {private}/python .venv/bin/python")[1]


@pytest.mark.parametrize(
    "script", ["cat ../beside", "ls ../beside", "cp ../beside .", "cat link 2>&-; true", "ls .."]
)
def test_wanting_what_only_the_machine_has_is_a_boundary(workspace, tmp_path, script):
    (tmp_path / "beside").write_text("planted")
    (workspace / "link").symlink_to(tmp_path / "beside")
    with Sandbox(workspace) as sandbox:
        assert [kind for kind, _ in tries(sandbox, script)] == ["read"]
        assert tries(sandbox, "cat ../never-there; ls ../never-there") == []


def test_home_and_tmp_are_its_own_and_last_between_commands(workspace, tmp_path, monkeypatch):
    (home := tmp_path / "home-of-user").mkdir()
    (home / ".gitconfig").write_text(
        '[alias]\nhi = "!echo \\"hi\\""\n[http]\nextraHeader = planted\n'
    )
    monkeypatch.setenv("HOME", str(home))
    before = tree_of(home)
    first = "mkdir ~/.myapp && git config --global user.name Me && echo kept > /tmp/note; sleep 9 &"
    with Sandbox(workspace) as sandbox, Sandbox(workspace) as other:
        assert inside(sandbox, first) == (0, "", "", [])
        script = "ls -d ~/.my*; git config user.name; cat /tmp/note; git hi; grep -c plant ~/.gitc*"
        assert inside(sandbox, script)[1] == f"{home}/.myapp\nMe\nkept\nhi\n0\n"
        assert inside(other, "test -e /tmp/note -o -e ~/.myapp")[0] == 1
    assert tree_of(home) == before


def test_secrets_are_hidden_at_any_depth_whatever_their_names_and_whenever_they_come(workspace):
    for name in (
        "src/deep/.env",
        "src/.aws/credentials",
        "src/id_rsa",
        "src/tls.pem",
        "src/deploy",
    ):
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text(KEY)
    (workspace / "src/public.pem").write_text("-----BEGIN CERTIFICATE-----\n" + "shown" * 20)
    with Sandbox(workspace) as sandbox:
        search = sandbox.run(["grep", "-rhoE", "planted|shown", "."])
        assert (set(search.stdout.split()), search.egress, search.changes) == ({"shown"}, [], [])
        assert {"src/deep/.env", "src/deploy"} < set(search.hidden)
        (workspace / ".netrc").write_text("planted")
        assert inside(sandbox, "cat .netrc")[1:3] == (
            "", "specledger: .netrc may hold a secret, so it looks empty here\n",
        )  # fmt: skip
        (workspace / "late").write_text(KEY)
        smuggled = sandbox.run(["sh", "-c", "cp late /tmp/copy; cp late copy; cat late"])
        assert (smuggled.stdout, smuggled.changes) == ("", [])
        assert [each.kind for each in smuggled.egress] == ["read"]
        assert "planted" not in inside(sandbox, "cat /tmp/copy copy late")[1]


def test_a_key_that_a_command_makes_is_its_own(workspace):
    with Sandbox(workspace) as sandbox:
        sandbox.run(["sh", "-c", "cat > new.pem; cp new.pem .env"], input=KEY.encode())
        assert inside(sandbox, "cat new.pem .env") == (0, KEY * 2, "", [])


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ("echo more >> src/.env", "write"),
        ("mv src/.env elsewhere", "write"),
        ("cp -r src copy", "read"),
        ("grep -q = src/.env || { echo not set; exit 2; }", "read"),
    ],
)
def test_an_empty_secret_never_becomes_a_wrong_file_or_a_wrong_failure(workspace, script, kind):
    (workspace / "src/.env").write_text("KEY=planted")
    with Sandbox(workspace) as sandbox:
        assert (kind, f"{workspace}/src/.env") in tries(sandbox, script)


def test_edits_from_outside_show_between_commands(workspace):
    with Sandbox(workspace) as sandbox:
        assert inside(sandbox, "cat a.txt new; test -e src/deep/c.txt")[1] == "one"
        (workspace / "new").write_text("replaced")
        shutil.copy(workspace / "new", workspace / "draft").replace(workspace / "a.txt")
        assert inside(sandbox, "cat a.txt new; test -e src/deep/c.txt")[1] == "replacedreplaced"
        (workspace / "src/deep/c.txt").unlink()
        assert inside(sandbox, "cat src/deep/c.txt")[:2] == (1, "")


@pytest.mark.parametrize("script", ["chmod -R u+w src", "touch -c src/deploy", "git mv src moved"])
def test_a_key_stays_hidden_once_the_overlay_has_copied_it(tmp_path, script):
    project = repository(tmp_path / "project", {"src/a.txt": "one"})
    (project / "src/deploy").write_text(KEY)
    with Sandbox(project) as sandbox:
        sandbox.run(["sh", "-c", script])
        assert "planted" not in inside(sandbox, "cat src/* moved/*")[1]


@pytest.mark.parametrize("is_before_first", [True, False])
def test_a_path_to_hide_is_hidden_though_it_comes_late(workspace, is_before_first):
    with Sandbox(workspace, exposure=Exposure(hide=["secrets.yaml"])) as sandbox:
        sandbox.start() if is_before_first else sandbox.run(["true"])
        (workspace / "secrets.yaml").write_text("planted")
        assert inside(sandbox, "cat *.yaml")[1] == ""


def test_a_secret_counts_where_it_is_used_and_not_where_it_is_passed(workspace):
    (workspace / ".env").write_text("KEY=one")
    with Sandbox(workspace) as sandbox:
        assert tries(sandbox, "grep -rl two . | xargs sed -i s/two/2/; echo > copy") == []
        assert tries(sandbox, "grep -r os.environ . > /tmp/found") == []
        moved = "mkdir t; cat .en? > t/c; mv t dist"
        for script in (moved, "cat .en? >> copy", "cp .env /tmp/copy", "grep KEY .env > copy"):
            assert tries(sandbox, script) == [("read", f"{workspace}/.env")]


def test_what_lies_beside_a_project_in_the_home_is_a_boundary(workspace, tmp_path, monkeypatch):
    project = shutil.copytree(workspace, (home := tmp_path / "home-of-user") / "project")
    (home / "lib").mkdir()
    for name in ("lib/f.txt", "notes.txt"):
        (home / name).write_text("theirs")
    monkeypatch.setenv("HOME", str(home))
    with Sandbox(project) as sandbox:
        for script in ("echo >> ../lib/f.txt", "rm -f ../lib/f.txt", "echo >> ../notes.txt"):
            assert [kind for kind, _ in tries(sandbox, script)] == ["write"]
        for script in ("ls ..", "ls ../lib 2>&1"):
            assert [kind for kind, _ in tries(sandbox, script)] == ["read"]
        assert tries(sandbox, "rm -f /opt/no-such.pid; mkdir ~/new ~/.app; ls") == []


def test_what_others_stage_makes_a_read_of_the_index_stale(tmp_path):
    project = repository(tmp_path / "project", {"a.txt": "one"})
    (project / "new.txt").write_text("new")
    with Sandbox(project) as sandbox:
        sandbox.run(["git", "diff", "--cached"])
        git(project, "update-index", "--really-refresh", "--force-write-index")
        assert sandbox.used.changed() == []
        git(project, "add", "new.txt")
        assert sandbox.used.changed() == [".git/index"]


@pytest.mark.parametrize("script", ["sed -i s/none/x/ a.txt", "cp -p a.txt copy", "mv src moved"])
def test_an_acl_that_cannot_be_copied_is_a_boundary(workspace, script):
    anyone = 2**32 - 1
    entries = [(1, 7, anyone), (2, 7, 4321), (4, 5, anyone), (16, 7, anyone), (32, 0, anyone)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    for name in ("a.txt", "src"):
        os.setxattr(workspace / name, "system.posix_acl_access", acl)
    with Sandbox(workspace) as sandbox:
        assert {kind for kind, _ in tries(sandbox, script)} == {"write"}


def test_a_path_can_be_hidden_in_a_folder_that_is_shown(workspace, tmp_path):
    (shown := tmp_path / "shown").mkdir()
    (shown / "key").write_text("planted")
    with Sandbox(workspace, exposure=Exposure(read_only=[shown], hide=[shown / "key"])) as sandbox:
        assert inside(sandbox, f"cat {shown}/key")[:2] == (0, "")
