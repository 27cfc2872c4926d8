"""A patch leaves what its command would have left outside, at any size."""

import os
import stat
import struct
import subprocess
import time

import msgspec
import pytest

from ledger import Ledger, Refusal
from ledger.downstream import Call, Refused, short_id
from scenario import cli
from speculation import Checks, PatchExecutor, Rejected, Sandbox, Workspace, speculate
from speculation.file_metadata import ACL, DEFAULT_ACL
from speculation.file_state import version_of
from speculation.patches.making import Proposal
from speculation.patches.offering import Offer
from speculation.patches.selection import Selection
from world import write_settings

from .test_patches import crashing_at, patch_of

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("bubblewrap")]

WHO = {"run": "task", "principal": "user"}
LARGE = "seq 100000 > big"


def acl(user):
    """One more user may write, and the group only read."""
    entries = [(1, 7, -1), (2, 7, user), (4, 5, -1), (16, 7, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def python(code):
    return f'python3 -Sc "import os; {code}"'


def described(top):
    paths = sorted([top, *top.rglob("*")])
    first_names = {path.lstat().st_ino: str(path.relative_to(top)) for path in paths}
    return {
        str(path.relative_to(top)): (
            version_of(path),
            stat.filemode((status := path.lstat()).st_mode),
            (status.st_uid, status.st_gid, first_names[status.st_ino]),
            {name: os.getxattr(path, name) for name in os.listxattr(path, follow_symlinks=False)},
        )
        for path in paths
    }


@pytest.fixture
def project(workspace):
    script = """mkdir shared team frozen; echo x > frozen/f; chmod 555 frozen; chmod 2775 team
        echo x > one; ln one two; echo y > tool; chmod 4755 tool; seq 60000 > image"""
    subprocess.run(["sh", "-ec", script], cwd=workspace, check=True)
    for name, attribute, value in [
        ("a.txt", ACL, acl(4321)),
        ("a.txt", "user.label", b"reviewed"),
        ("src/b.txt", "user.label", b"\xff"),
        ("src/deep", "user.label", b"folder"),
        ("shared", DEFAULT_ACL, acl(4321)),
    ]:
        os.setxattr(workspace / name, attribute, value)
    return workspace


@pytest.fixture
def files(project, tmp_path):
    return Workspace(project, journal=tmp_path / "journal")


@pytest.fixture
def ledger(home, files):
    with Ledger.open(home) as opened:
        opened.publish_policy([files.policy({"test": "ours"})])
        yield opened


async def promote(ledger, files, *scripts, meanwhile=lambda: None, **options):
    async def candidate(branch):
        for script in scripts:
            assert (await branch.sandbox(files).run(["sh", "-ec", script])).ok

    async with speculate(ledger, **WHO, **options) as spec:
        await spec.branch("a", candidate)
        meanwhile()
        return await spec.promote("a")


def bundles(files):
    return list((files.executor.journal / "bundles").glob("*"))


def done_outside(project, *scripts):
    subprocess.run(["cp", "-a", project, copy := project.with_name("direct")], check=True)
    for script in scripts:
        subprocess.run(["sh", "-ec", script], cwd=copy, check=True)
    return described(copy)


CARRIED = [
    "echo more >> a.txt; chmod g-w a.txt; echo 2 > new; mv new src/b.txt",
    "mv a.txt shared; cp -a src/b.txt copy; mv src/deep shared; mv image src; cp src/image other",
    "mkdir -p shared/a/b team/a; echo 1 > shared/a/b/c; mkdir team/b; chmod g-s team/b",
    "chmod 700 . src; chmod 1777 shared; chmod u-s tool; mkdir d; touch d/f; chmod 555 d",
    "chmod u+w frozen; rm frozen/f; echo 1 > frozen/g; chmod u-w frozen",
    "rm -r src team tool one two shared; ln a.txt b; echo 1 > c; ln c d",
    python("os.removexattr('a.txt', 'user.label'); os.setxattr('src', 'user.new', b'1')"),
    python(f"os.setxattr('.', '{DEFAULT_ACL}', bytes.fromhex('{acl(os.geteuid()).hex()}'))")
    + f"; mkdir d; echo 1 > d/f; {LARGE}",
]


@pytest.mark.parametrize("script", CARRIED)
async def test_a_patch_and_its_undo_match_the_outside(ledger, files, project, script):
    before, expected = described(project), done_outside(project, script)

    receipt = await promote(ledger, files, script)

    assert described(project) == expected and not bundles(files)
    await files.undo(ledger, *receipt.effects, reason="a mistake")
    assert described(project) == before


async def test_commands_after_the_choice_match_the_outside(ledger, files, project):
    os.setxattr(project, DEFAULT_ACL, acl(4321))
    scripts = [f"chmod 700 src; {LARGE}; ln big twin", "chmod 750 src; echo >> big", CARRIED[6]]
    expected = done_outside(project, *scripts)
    ledger.publish_policy([])
    await promote(ledger, files, *scripts)
    assert described(project) == expected


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
async def test_an_owner_is_kept(ledger, files, project):
    os.chown(project / "src/deep/c.txt", 4321, 4322)
    (project / "src/deep/c.txt").chmod(0o666)
    executor, old = files.executor, version_of(project / "src/deep/c.txt")
    steps = [{"path": "src/deep/c.txt", "before": old, "after": old.replace(":666:", ":660:")}]
    executor.apply(Call("p/t", "files", {"steps": steps}))
    assert described(project)["src/deep/c.txt"][2][:2] == (4321, 4322)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 1 >> one", "hard link"),
        ("chmod u+s image", "set-user-ID"),
        ("chmod g+s src", "set-group-ID"),
        ("sed -i s/one/two/ a.txt", "without its ACL"),
        ("chmod 0 src/deep", "cannot read"),
        (python("os.setxattr('image', 'user.overlay.x', b'y')"), "no patch may set"),
    ],
)
def test_what_cannot_be_carried_is_rejected(project, script, cause):
    with pytest.raises(Rejected, match=cause):
        patch_of(project, script)


@pytest.mark.parametrize("path", ["src/b.txt", "src", "."])
async def test_someone_elses_attribute_is_a_changed_base(ledger, files, project, path):
    def meanwhile():
        os.setxattr(project / path, "user.theirs", b"1")

    with pytest.raises(Refusal, match="base_changed"):
        await promote(ledger, files, "echo 1 >> src/b.txt", meanwhile=meanwhile)


async def test_an_undo_does_not_lose_a_later_attribute(ledger, files, project):
    receipt = await promote(ledger, files, "echo 1 > new")
    os.setxattr(project / "new", "user.theirs", b"1")
    with pytest.raises(Refused, match="new has changed"):
        files.executor.undo(Call("undo", "files", undoes=receipt.effects[0]))


def test_a_crash_leaves_the_metadata_as_it_was(project, tmp_path):
    script = f"{CARRIED[4]}; {CARRIED[6]}; chmod 700 .; rmdir shared"
    call, before = Call("p/t", "files", patch_of(project, script)), described(project)
    for step in range(100):
        executor = PatchExecutor(project, tmp_path / f"journal-{step}")
        assert crashing_at(step, lambda: executor.apply(call))  # noqa: B023
        if executor.look_up("p/t"):
            break
        assert described(project) == before, step


def test_a_move_or_a_copy_costs_no_content(project):
    for script in ("mv image src", "cp image copy", "chmod +x image"):
        assert len(msgspec.json.encode(patch_of(project, script))) < 600


@pytest.mark.parametrize(
    "script",
    [
        f"{LARGE}; echo planted-secret >> big",
        "head -c 524281 /dev/zero > big; echo planted-secret >> big",
        "head -c 400000 /dev/urandom > big; echo planted-secret >> big",
        f"{LARGE}; ln -s planted-secret link",
        f"{LARGE}; " + python("os.setxattr('big', 'user.note', b'planted-secret')"),
        "cp private public",
    ],
)
async def test_a_secret_is_found_outside_the_intent(ledger, files, project, script):
    (project / "private").write_text("planted-secret\n" * 9_000)
    with pytest.raises(Rejected, match="secret"):
        await promote(ledger, files, script, checks=Checks(secrets=["planted-secret"]))
    assert not bundles(files)


async def test_a_refused_patch_leaves_no_bundle(ledger, files):
    def refuse_the_intent(_, output):
        return not (isinstance(output, dict) and "bundle" in output)

    with pytest.raises(Rejected):
        await promote(ledger, files, LARGE, checks=Checks(validators=[refuse_the_intent]))
    assert not bundles(files) and not list(ledger.home.bundles.iterdir())


@pytest.mark.parametrize("ending", ["applied", "damaged", "erased"])
async def test_a_bundle_lasts_until_its_effect_ends(ledger, files, project, home, ending):
    write_settings(
        home, "downstreams.files", tools=[files.name], **{"class": "speculation:PatchExecutor"}
    )
    journal = str(files.executor.journal)
    write_settings(home, "downstreams.files.options", workspace=str(project), journal=journal)
    before = described(project)
    receipt = await promote(ledger, files, f"rm -r src; {LARGE}", deliver=False)
    [bundle], [effect] = bundles(files), receipt.effects

    if ending == "applied":
        cli(home, "worker", "--once")
        assert (project / "big").read_text().endswith("\n100000\n")
    elif ending == "damaged":
        bundle.write_bytes(b"9" + bundle.read_bytes()[1:])
        with pytest.raises(Refused, match="content of big"):
            files.executor.apply(Call(effect, files.name, ledger.intent(effect)))
    else:
        cli(home, "erase", "--run", "task", "--reason", "asked", "--force")

    assert not bundles(files) and (described(project) == before) == (ending != "applied")


def test_many_small_files_fit(workspace, home, tmp_path):
    executor = PatchExecutor(workspace, tmp_path / "journal")
    with Sandbox(workspace) as sandbox, Ledger.open(home) as ledger:
        sandbox.run(["sh", "-c", "mkdir many; seq 1800 | split -l 1 -a 4 - many/"])
        offer = Offer(Proposal(sandbox, Selection.of(sandbox, []).kept))
        offer.store(executor.bundles, ledger.home, "t")
    executor.apply(Call("p/t", "files", offer.intent))
    assert offer.intent["step_count"] == 1801 and (workspace / "many/aaab").read_text() == "2\n"


def test_a_journal_of_an_earlier_release_can_be_undone(project, tmp_path):
    old = version_of(project / "a.txt")
    before = described(project)
    (project / "a.txt").write_text("new")
    (folder := tmp_path / "journal/ended" / short_id("p/t")).mkdir(parents=True)
    plan = [{"path": "a.txt", "before": old, "after": version_of(project / "a.txt")}]
    (folder / "plan.json").write_bytes(msgspec.json.encode(plan))
    (folder / "0").write_text("one")
    (folder / "verdict.json").write_text('{"entry": {"id": "p/t", "state": "applied"}}')

    PatchExecutor(project, tmp_path / "journal").undo(Call("u", "files", undoes="p/t"))

    assert described(project) == before


def test_a_file_is_hashed_again_only_if_it_may_have_changed(workspace, monkeypatch):
    with Sandbox(workspace) as sandbox:
        for text in "12":
            sandbox.run(["sh", "-c", f"echo {text} > a.txt; touch -d 2001-01-01 a.txt"])
            time.sleep(0.03)
            [found] = sandbox.differences()
            assert found.after == version_of(sandbox.upper / "a.txt")
        monkeypatch.setattr("speculation.file_memory.version_of", None)
        assert sandbox.differences() == [found]
