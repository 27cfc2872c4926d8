"""Branches that work on files."""

import asyncio
import shutil
import subprocess
import sys

import pytest

from everyday import GIT_ENVIRONMENT, git, repository
from ledger import Ledger, Refusal
from scenario import ROOT, audit_of, cli, rows, secrets_in, tree_of
from speculation import Checks, Escaped, Rejected, Workspace, speculate
from speculation.sandbox.scratch import root_folder
from world import until, write_settings

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("bubblewrap")]

WHO = {"run": "task", "principal": "user"}


@pytest.fixture
def files(workspace):
    return Workspace(workspace)


@pytest.fixture
def ledger(home, files):
    with Ledger.open(home) as opened:
        opened.publish_policy([files.policy({"test": "ours"})])
        yield opened
    assert audit_of(home).ok and list(root_folder().glob("*")) == []


def script(files, *commands):
    async def run(branch):
        return [await branch.sandbox(files).run(["sh", "-ec", each]) for each in commands][
            -1
        ].stdout

    return run


async def test_only_the_winners_patch_lands_and_it_can_be_undone(
    ledger, files, workspace, tmp_path
):
    before = tree_of(workspace)
    async with speculate(ledger, **WHO) as spec:
        won = spec.branch("won", script(files, "echo secret-won- > a.txt", "rm -r src; cat a.txt"))
        spec.branch("lost", script(files, "echo secret-lost- | tee b.txt"))
        spec.branch("slow", script(files, "echo secret-slow- > c.txt; sleep 60"))
        assert await won == "secret-won-\n" and await spec.branches[1]
        assert len(await won.sandbox(files).changes()) == 3 and tree_of(workspace) == before

        receipt = await spec.promote(won)

    assert list(tree_of(workspace)) == ["a.txt"]
    assert secrets_in(tmp_path) == {"won"}
    await files.undo(ledger, *receipt.effects, reason="a mistake")
    assert tree_of(workspace) == before


@pytest.mark.parametrize(
    ("meanwhile", "is_refused"),
    [
        ("echo other > a.txt", True),
        ("rm a.txt", True),
        ("echo other > src/b.txt", True),
        ("echo other > new.txt", True),
        ("mv src old; mv ../prepared src", True),
        ("ln -sfn a.txt link", True),
        ("echo precious > gone/new", True),
        ("echo other > src/deep/c.txt; echo > unrelated", False),
    ],
)
async def test_someone_elses_change_to_a_file_that_was_used(
    ledger, files, workspace, meanwhile, is_refused
):
    setting = "mkdir gone; ln -s src/b.txt link; cp -r src ../prepared"
    subprocess.run(["sh", "-ec", setting], cwd=workspace, check=True)
    async with speculate(ledger, **WHO) as spec:
        await spec.branch("a", script(files, "cat link >> a.txt; echo > new.txt; rmdir gone"))
        subprocess.run(["sh", "-ec", meanwhile], cwd=workspace, check=True)
        theirs = tree_of(workspace)
        if is_refused:
            with pytest.raises(Refusal, match="base_changed: someone else has changed"):
                await spec.promote("a")
        else:
            await spec.promote("a")
    assert (tree_of(workspace) == theirs) == is_refused


async def test_a_command_that_tries_to_leave_or_is_cut_off_is_undone(ledger, files, workspace):
    async def option(branch):
        view = branch.sandbox(files)
        await view.write("kept/file", "kept")
        with pytest.raises(Escaped, match=r"write .*beside"):
            await view.run(["sh", "-c", "rm -r kept a.txt; echo > half; echo > ../beside"])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(view.run(["sh", "-c", "echo > cut; sleep 60"]), 0.5)
        with pytest.raises(FileNotFoundError, match="missing"):
            await view.read("missing")
        return await view.read("kept/file")

    expected = {*tree_of(workspace), "kept", "kept/file"}
    async with speculate(ledger, **WHO) as spec:
        assert (await spec.promote(spec.branch("a", option))).result == "kept"
    assert set(tree_of(workspace)) == expected


@pytest.mark.parametrize(
    ("command", "check"),
    [
        ("echo planted-secret > leak", "secret"),
        ("truncate -s 257M big", "size"),
        ("ln -s / l", "patch"),
    ],
)
async def test_a_patch_is_validated(ledger, files, workspace, command, check):
    before = tree_of(workspace)
    async with speculate(ledger, **WHO, checks=Checks(secrets=["planted-secret"])) as spec:
        await spec.branch("a", script(files, command))
        with pytest.raises(Rejected, match=f"the {check} check"):
            await spec.promote("a")
    assert tree_of(workspace) == before


@pytest.mark.parametrize("is_allowed", [True, False])
async def test_after_the_choice_commands_go_straight_in(ledger, files, workspace, is_allowed):
    async def option(branch):
        await script(files, "echo 1 > a.txt; echo > temporary")(branch)
        seen = await branch.call((workspace / "a.txt").read_text)
        await script(files, "echo 2 >> a.txt; rm temporary", "echo 3 > b.txt", "echo 4 >> a.txt")(
            branch
        )
        return seen

    if not is_allowed:
        ledger.publish_policy([])
    async with speculate(ledger, **WHO) as spec:
        await spec.branch("a", option)
        assert (workspace / "a.txt").read_text() == "one"
        assert (await spec.promote("a")).result == "1\n"
    assert (workspace / "a.txt").read_text() == "1\n2\n4\n"
    assert not (workspace / "temporary").exists()


async def test_a_worker_applies_and_undoes_a_patch(ledger, files, workspace, home):
    write_settings(
        home, "downstreams.files", tools=[files.name], **{"class": "speculation:PatchExecutor"}
    )
    write_settings(home, "downstreams.files.options", workspace=str(workspace))
    async with speculate(ledger, **WHO, deliver=False) as spec:
        receipt = await spec.promote(spec.branch("a", script(files, "printf new > a.txt")))
    for content in ("new", "one"):
        cli(home, "worker", "--once")
        assert (workspace / "a.txt").read_text() == content
        if content == "new":
            ledger.compensate(*receipt.effects, "a mistake")
    cli(home, "reconcile", "--source", "files", "--complete", "--grace", "0s")


def test_the_example_of_two_patches(tmp_path):
    folder = tmp_path / "example"
    printed = subprocess.check_output(
        [sys.executable, ROOT / "examples/two_patches.py", folder], text=True
    )

    assert printed.splitlines() == [
        "sort-first: the tests fail",
        "use-statistics: the tests pass",
        "Promoted use-statistics. `git status` says:",
        " M median.py",
    ]
    assert subprocess.run(["grep", "-rq", "sorted(numbers)", tmp_path]).returncode == 1
    assert audit_of(folder / "ledger").ok
    assert rows(folder / "ledger", "SELECT state FROM effects") == [("applied",)]


async def test_a_losers_stray_command_is_stopped_too(ledger, files):
    async def option(branch):
        async def fail():
            while not list(root_folder().glob("*/written/workspace/started")):
                await asyncio.sleep(0.01)
            raise KeyError

        await asyncio.gather(script(files, "echo > started; sleep 600")(branch), fail())

    async with speculate(ledger, **WHO) as spec:
        branch = spec.branch("a", option)
        while branch.state != "failed":
            await asyncio.sleep(0.01)
    assert rows(ledger.home.path, "SELECT cause FROM log.ticket_discarded") == [("discard",)]
    assert rows(ledger.home.path, "SELECT reason FROM log.ticket_dropped") == [("it was stopped",)]


async def test_one_branch_can_change_two_workspaces(ledger, files, workspace):
    one, other = (
        Workspace(workspace / "src/deep"),
        Workspace(shutil.copytree(workspace, workspace.with_name("other"))),
    )

    async def option(branch):
        for each in (one, other):
            await branch.sandbox(each).write("new", "x")

    async with speculate(ledger, **WHO) as spec:
        await spec.promote(spec.branch("a", option))
    assert (one.path / "new").exists() and (other.path / "new").exists()


@pytest.mark.parametrize("second", ["chosen", "other"])
async def test_after_a_new_policy_only_the_chosen_patch_lands(ledger, files, workspace, second):
    texts = iter(["chosen", second])
    async with speculate(ledger, **WHO) as spec:
        await spec.branch("a", lambda branch: branch.sandbox(files).write("a.txt", next(texts)))
        ledger.publish_policy([files.policy({"test": "a later run"})])
        [outcome] = await asyncio.gather(spec.promote("a"), return_exceptions=True)
    assert isinstance(outcome, Refusal) == (second == "other")
    assert (workspace / "a.txt").read_text() == ("one" if second == "other" else "chosen")


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("git add -A; git commit -qm Edit", "A commit was not kept"),
        ("git add -A", "Staged changes were not kept"),
        ("git stash -q; git stash pop -q; git status", None),
        ("git stash -q; git gc -q", Rejected),
        ("git commit -qam A; git branch keep; git reset -q --hard HEAD~1", Rejected),
        ("git commit -qam A; git rm -q a.txt", Rejected),
        (
            "git switch -qd; git commit -qam A; git switch -q -; git commit -qm B --allow-empty",
            Rejected,
        ),
        ("git switch -qc aside; git commit -qam Edit; git switch -q -", Rejected),
    ],
)
async def test_what_git_does_is_told_and_loses_nothing(
    ledger, tmp_path, monkeypatch, is_linked, command, told
):
    for name, value in GIT_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    folder = repository(tmp_path / "main", {"a.txt": "one\n"})
    if is_linked:
        git(folder, "worktree", "add", "-q", folder := tmp_path / "side")
    (folder / "a.txt").write_text("uncommitted\n")
    async with speculate(ledger, **WHO) as spec:
        branch = spec.branch("a", script(Workspace(folder), "echo more >> a.txt", command))
        [outcome] = await asyncio.gather(spec.promote(branch), return_exceptions=True)
    if told is Rejected:
        assert "pop the stash" in str(outcome)
    else:
        assert [sentence.startswith(told) for sentence in outcome.not_kept] == [True] * bool(told)
    assert (folder / "a.txt").read_text() == "uncommitted\n" + "more\n" * (told is not Rejected)
    assert git(folder, "log", "--format=%s") == "First\n"


async def test_a_workspace_in_steady_use_has_a_sandbox_ready_that_is_not_stale(ledger, workspace):
    async def run(command):
        async with speculate(ledger, **WHO) as spec:
            return (await spec.promote(spec.branch("a", script(steady, command)))).result

    steady = Workspace(workspace)
    await run("true")
    assert list(root_folder().iterdir()) == []
    for secret in ("", ".env"):
        await run("echo > /tmp/left")
        until(lambda: steady._spares._waiting)
        [spare] = steady._spares._waiting
        (workspace / (secret or "a.txt")).write_text("new")
        assert await run("ls /tmp/left 2>&- || grep -rh new . || true") == "new\n"
        until(lambda: steady._spares._waiting)
        assert not spare.upper.exists()


@pytest.mark.parametrize("command", ["echo 1 >> a.txt; echo 2 >> twin", "mv a.txt b; mv twin c"])
async def test_a_patch_never_parts_two_names_of_one_file(ledger, files, workspace, command):
    (workspace / "twin").hardlink_to(workspace / "a.txt")
    async with speculate(ledger, **WHO) as spec:
        with pytest.raises(Rejected, match="hard link"):
            await spec.promote(spec.branch("a", script(files, command)))
