"""Making patches, and the executor: all or nothing, through a crash, and back again."""

import itertools
import os
import random
import shutil
import subprocess
from hashlib import sha256

import msgspec
import pytest

from ledger.downstream import Call, Refused
from scenario import tree_of
from speculation import PatchExecutor, Rejected, Sandbox
from speculation.file_state import version_of
from speculation.patches.edits import edited, edits_between
from speculation.patches.making import Proposal
from speculation.patches.patch import Step
from speculation.patches.selection import Selection

pytestmark = pytest.mark.usefixtures("bubblewrap")

EVERYTHING = """
    echo more >> a.txt; chmod +x a.txt; rm -r src/deep; printf '\\377\\0' > src/deep
    rm src/b.txt; mkdir -p src/b.txt/x empty; echo new > src/b.txt/x/y; ln -s ../a.txt src/link
"""


def patch_of(workspace, script):
    with Sandbox(workspace) as sandbox:
        assert sandbox.run(["sh", "-ec", script]).exit_status == 0
        kept = Selection.of(sandbox, ["__pycache__", "build/"]).kept
        return msgspec.to_builtins(Proposal(sandbox, kept).with_edits())


def done_directly(workspace, script):
    copy = shutil.copytree(workspace, workspace.with_name("direct"), symlinks=True)
    subprocess.run(["sh", "-ec", script], cwd=copy, check=True)
    return tree_of(copy)


@pytest.fixture
def executor(workspace, tmp_path):
    return PatchExecutor(workspace, tmp_path / "journal")


def test_a_patch_does_what_its_command_did_once_and_can_be_undone(workspace, executor):
    before, expected = tree_of(workspace), done_directly(workspace, EVERYTHING)
    call = Call("p/t", "files", patch_of(workspace, EVERYTHING))

    entry = executor.apply(call)

    assert tree_of(workspace) == expected
    assert executor.apply(call) == executor.look_up("p/t") == entry
    executor.undo(Call("p/t/undo/1", "files", undoes="p/t"))
    assert executor.apply(call) == entry and tree_of(workspace) == before
    assert sorted(each.id for each in executor.entries()) == ["p/t", "p/t/undo/1"]


@pytest.mark.parametrize(
    "meanwhile",
    [
        "echo other > a.txt",
        "rm src/b.txt",
        "echo other > empty",
        "echo other > src/deep/gained",
        "mv src ../moved; ln -s ../moved src",
    ],
)
def test_a_file_that_has_changed_stops_all_of_it(workspace, executor, tmp_path, meanwhile):
    call = Call("p/t", "files", patch_of(workspace, EVERYTHING))
    subprocess.run(["sh", "-ec", meanwhile], cwd=workspace, check=True)
    before = tree_of(workspace), tree_of(tmp_path / "moved")

    for _ in range(2):
        with pytest.raises(Refused, match="since the patch was made"):
            executor.apply(call)

    assert (tree_of(workspace), tree_of(tmp_path / "moved")) == before
    assert executor.look_up("p/t") is None


def test_a_private_folder_stays_private(workspace, executor):
    (workspace / "src").chmod(0o700)
    executor.apply(Call("p/t", "files", patch_of(workspace, "mkdir -m 750 new; rm -r src")))
    assert (workspace / "new").stat().st_mode & 0o777 == 0o750
    executor.undo(Call("p/t/undo/1", "files", undoes="p/t"))
    assert (workspace / "src").stat().st_mode & 0o777 == 0o700


def test_an_undo_does_not_lose_a_later_edit(workspace, executor):
    executor.apply(Call("p/t", "files", patch_of(workspace, EVERYTHING)))
    (workspace / "a.txt").write_text("later")
    before = tree_of(workspace)
    with pytest.raises(Refused, match=r"a\.txt"):
        executor.undo(Call("p/t/undo/1", "files", undoes="p/t"))
    assert tree_of(workspace) == before


def crashing_at(step, work):
    """Run it in a child that dies just before that change to a file. False if it ends."""
    if (child := os.fork()) == 0:
        calls = itertools.count()
        for name in ("replace", "rename", "unlink", "rmdir", "mkdir", "symlink", "fsync"):

            def fatal(*arguments, real=getattr(os, name), **keywords):  # noqa: B008
                return os._exit(9) if next(calls) == step else real(*arguments, **keywords)

            setattr(os, name, fatal)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9


def test_a_crash_at_any_moment_leaves_all_or_nothing(workspace, tmp_path):
    before, expected = tree_of(workspace), done_directly(workspace, EVERYTHING)
    call, partial = Call("p/t", "files", patch_of(workspace, EVERYTHING)), 0
    for step in itertools.count():
        copy = shutil.copytree(workspace, tmp_path / f"copy-{step}")
        executor = PatchExecutor(copy, tmp_path / f"journal-{step}")
        if not crashing_at(step, lambda: executor.apply(call)):  # noqa: B023
            break
        partial += tree_of(copy) not in (before, expected)
        crashing_at(step % 12, executor.recover)

        is_applied = executor.look_up("p/t") is not None

        assert tree_of(copy) == (expected if is_applied else before), step
        executor.apply(call)
        assert tree_of(copy) == expected
    assert partial > 10


def test_recovery_spares_what_was_edited_after_the_crash(workspace, executor, monkeypatch):
    call = Call("p/t", "files", patch_of(workspace, "echo 1 > a.txt; mkdir d; echo 2 > d/e"))

    def apply_but_never_commit():
        os.rename = lambda *_: os._exit(9)
        executor.apply(call)

    assert crashing_at(-1, apply_but_never_commit)
    (workspace / "d/e").write_text("mine")

    executor.recover()

    assert [(workspace / name).read_text() for name in ("a.txt", "d/e")] == ["one", "mine"]


EMPTY = f"file:644:{sha256().hexdigest()}"


def link(path, target):
    return {"path": path, "before": None, "after": f"link:{target}"}


@pytest.mark.parametrize(
    "steps",
    [
        *([{"path": path, "before": None, "after": "folder"}] for path in (
            "../made", "src/../../made", "{outside}/made", "out/made", "src//x", "", ".git",
            "src/.GIT", ".specledger",
        )),
        [link("l", "../made")],
        [link("l", "{outside}")],
        [link("l", "out")],
        [link("l", ".git/hooks")],
        [link("l", "l")],
        [link("here", "."), link("l", "here/..")],
        [link("l", "src"), {"path": "l/x", "before": None, "after": "folder"}],
        [link("l", "src"), link("l", "a.txt")],
        [{"path": "x", "before": None, "after": f"file:644:{'0' * 64}"}],
        [{"path": "x", "before": None, "after": f"file:4755:{'0' * 64}"}],
        *([{"path": "x", "before": None, "after": "folder", "metadata_after": m}] for m in (
            {"mode": 0o2755},
            *({"mode": 0o755, "attributes": [[name, "eQ=="]]} for name in (
                "security.label", "trusted.label", "user.overlay.opaque", "system.posix_acl_access",
            )),
        )),
        [{"path": "x", "before": None, "after": EMPTY, "metadata_after": {"mode": 0o4644}}],
        [{"path": "x", "before": None, "after": EMPTY, "source": "out/empty"}],
        [{"path": "x", "before": None, "after": EMPTY, "twin": "../outside/empty"}],
        [{"path": ".", "before": "folder", "after": None}],
        "nonsense",
    ],
    ids=str,
)  # fmt: skip
def test_a_patch_cannot_leave_the_workspace(workspace, executor, tmp_path, steps):
    (outside := tmp_path / "outside").mkdir()
    (workspace / "out").symlink_to("../outside")
    (outside / "empty").touch()
    before, around = tree_of(workspace), tree_of(outside)
    text = msgspec.json.encode({"steps": steps}).replace(b"{outside}", bytes(outside))

    with pytest.raises(Refused):
        executor.apply(Call("p/t", "files", msgspec.json.decode(text)))

    assert (tree_of(workspace), tree_of(outside), (tmp_path / "made").exists()) == (
        before,
        around,
        False,
    )


@pytest.mark.parametrize("script", ["mkfifo p", "ln -s .. up", "echo > \"$(printf '\\377')\""])
def test_what_no_patch_can_carry_is_rejected(workspace, script):
    with pytest.raises(Rejected):
        patch_of(workspace, script)


def test_what_builds_leave_stays_out(workspace):
    (workspace / "src/deep/__pycache__").mkdir()
    subprocess.run(["git", "init", "-q", workspace], check=True)
    script = """mkdir -p build __pycache__ new; rm -r src/deep; git add a.txt
        touch build/x __pycache__/y new/z"""

    steps = patch_of(workspace, script)["steps"]

    assert [step["path"] for step in steps] == [
        "new", "new/z",
        "src/deep", "src/deep/__pycache__", "src/deep/c.txt",
    ]  # fmt: skip


def test_edits_give_the_new_content_and_stay_small(tmp_path):
    rng = random.Random(1)
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
    for size in (0, 1, 3, 20, 20_000) * 4:
        old = [
            rng.choice([b"%d\n" % n] * 8 + [b"\r\n", b"\xff\r", b"\xc3\xa9"]) for n in range(size)
        ]
        new = list(old)
        for _ in range(rng.randrange(4)):
            at = rng.randint(0, len(new))
            new[at : at + rng.randrange(3)] = [rng.randbytes(4)] * rng.randrange(3)
        (tmp_path / "old/f").write_bytes(b"".join(old))
        (tmp_path / "new/f").write_bytes(b"".join(new))
        versions = (version_of(tmp_path / folder / "f") for folder in ("old", "new"))

        edits = list(edits_between(b"".join(old), b"".join(new)))
        sent = msgspec.json.encode(Step("f", *versions, edits))

        assert edited(msgspec.json.decode(sent, type=Step), b"".join(old)) == b"".join(new)
        assert len(sent) < 25_000
