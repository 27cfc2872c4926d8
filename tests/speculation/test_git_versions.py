"""`git_versions` changes with every edit, in every layout, and only then."""

import subprocess

import pytest

from ledger import Ledger
from speculation import git_versions
from speculation.git_index import staged_entries

PRELUDE = """
git() { command git -c user.name=T -c user.email=t@example.org -c protocol.file.allow=always "$@"; }
repo() { mkdir -p $1/web; echo 1 | tee $1/a > $1/web/a; git -C $1 init; save $1; }
save() { git -C $1 add -A; git -C $1 commit -m more; }
"""
SUBMODULES = (
    "repo x; repo y; git -C y submodule add ../x x; save y; git -C r submodule add ../y y; save r;"
    "git -C r submodule update --init --recursive; git -C r config submodule.y.ignore all"
)
# Each has its setup, the folder that is given, and the edit.
LAYOUTS = {
    "subfolder": ("", "r/web", "echo 2 > r/web/a"),
    "beside the subfolder": ("", "r/web", "echo 2 > r/a"),
    "nested submodule": (SUBMODULES, "r", "echo 2 > r/y/x/a"),
    "submodule's ref": (SUBMODULES, "r/web", "git -C r/y/x tag v$$"),
    "nested repository": ("repo r/in", "r", "echo 2 > r/in/a"),
    "linked worktree": ("git -C r worktree add ../w", "w", "echo 2 > w/a"),
    "worktree's shared ref": ("git -C r worktree add ../w", "w", "git -C r branch b$$"),
    "through a link": ("ln -s r/web l", "l", "echo 2 > r/web/a"),
    "link to outside": ("mkdir o; ln -s ../o r/o; ln -s ../r o/loop", "r", "echo 2 > o/a"),
    "assume-unchanged": ("git -C r update-index --assume-unchanged a", "r", "echo 2 > r/a"),
    "skip-worktree": ("git -C r update-index --skip-worktree a", "r", "echo 2 > r/a"),
    "reverted": ("", "r", "cp -p r/a a; echo 2 > r/a; cp -p a r/a"),
    "came and went": ("", "r", "touch r/new; rm r/new"),
    "ignored": ("echo out > r/.gitignore; mkdir r/out", "r", "echo 2 > r/out/a"),
    "a given package": (
        "mkdir r/node_modules; echo node_modules > r/.gitignore",
        "r/node_modules",
        "echo 2 > r/node_modules/a",
    ),
    "tracked package": ("mkdir r/node_modules", "r", "echo 2 > r/node_modules/a"),
    "staged": (
        "",
        "r",
        "git -C r update-index --add --cacheinfo 100644,$(git -C r rev-parse :a),$$",
    ),
}


def sh(folder, script):
    subprocess.run(["sh", "-ec", PRELUDE + script], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_edit_is_missed(tmp_path, layout):
    setup, folder, edit = LAYOUTS[layout]
    sh(tmp_path, f"repo r; {setup}")
    versions = git_versions(tmp_path / folder)
    for _ in range(2):
        before = versions()
        assert versions() == before
        sh(tmp_path, edit)
        assert versions() != before


def test_what_no_tool_reads_changes_nothing(tmp_path):
    sh(tmp_path, "repo r; cd r; echo node_modules > .gitignore; mkdir node_modules; touch a x.log")
    with Ledger.open(tmp_path / "r/books") as ledger:
        versions = git_versions(tmp_path / "r", ignore=["*.log"])
        before = versions()
        ledger.publish_policy([])
        sh(tmp_path, "cd r; git status; echo > x.log; echo > node_modules/a")
        assert versions() == before


def test_edits_in_quick_succession(tmp_path):
    sh(tmp_path, "repo r")
    versions, seen = git_versions(tmp_path / "r"), set()
    for n in range(10):
        (tmp_path / "r/a").write_text(str(n))
        seen.update(versions().values())
    assert len(seen) == 10


def test_another_repository_is_not_mistaken_for_it(tmp_path, monkeypatch):
    sh(tmp_path, "repo one/r; repo two/r")
    one, two = (git_versions(tmp_path / name / "r") for name in ("one", "two"))
    before = one()
    assert before.keys().isdisjoint(two())
    for name, path in [("DIR", ".git"), ("WORK_TREE", ""), ("INDEX_FILE", ".git/index")]:
        monkeypatch.setenv(f"GIT_{name}", str(tmp_path / "two/r" / path))
    assert one() == before


@pytest.mark.parametrize(("version", "hash"), [(2, "sha1"), (4, "sha1"), (3, "sha256")])
def test_an_index_is_read_without_its_timestamps(tmp_path, version, hash):
    def after(script):
        sh(tmp_path, script)
        return staged_entries((tmp_path / ".git/index").read_bytes())

    first = after(
        f"git init --object-format={hash}; touch a ab b; git add a ab; git add -N b;"
        f"git update-index --index-version {version}"
    )
    assert len(first) == 3 and after("touch -d 2020-01-01 a ab; git status") == first
    assert after("echo 2 > ab; git add ab") != first


def test_a_ledger_beside_the_given_subfolder_does_not_count(tmp_path):
    sh(tmp_path, "repo r")
    with Ledger.open(tmp_path / "r/books") as ledger:
        ledger.publish_policy([])
        before = (versions := git_versions(tmp_path / "r/web"))()
        ledger.set_versions({"fares": "2"})
        assert versions() == before
