"""From a sandbox's changes to a patch, without what builds and tests leave behind."""

import os
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from ledger.downstream import Refused
from speculation.errors import Rejected
from speculation.file_state import FOLDER, SPECIAL, is_file
from speculation.patches.patch import Patch, check_paths, is_folder_removed, step_for
from speculation.sandbox.box import GIT_INDEX, Sandbox
from speculation.sandbox.overlay import Difference

_READ_BYTES_MAX = 64 * 2**20
_CHECK_IGNORE = ("git", "check-ignore", "-z", "--stdin")


class Selection(NamedTuple):
    kept: list[Difference]
    # Changes to git's own files, such as a commit. No patch can carry them.
    in_git: list[str]

    @classmethod
    def of(cls, sandbox: Sandbox, ignore: Sequence[str], wanted: Collection[str]) -> Self:
        """`wanted` were written on purpose, so they are kept even if they are ignored."""
        found = sandbox.differences()
        in_git = [each.path for each in found if _matches(each.path, [".git"])]
        candidates = [each for each in found if not _matches(each.path, [".git", *ignore])]
        by_git = _ignored_by_git(sandbox, candidates)
        paths = {each.path for each in candidates if each.path not in by_git}
        paths |= {each.path for each in found if each.path in wanted}
        removed = {each.path for each in found if each.path in paths and is_folder_removed(each)}
        # What is in a removed folder goes with it, and a new file needs its folders.
        paths |= {each.path for each in found if not removed.isdisjoint(_parents(each.path))}
        paths |= {
            p for each in found if each.path in paths and each.after for p in _parents(each.path)
        }
        kept = [each for each in found if each.path in paths]
        return cls(kept, [path for path in in_git if path != GIT_INDEX])


def make_patch(sandbox: Sandbox, kept: list[Difference]) -> Patch:
    size = 0
    for path, before, after in kept:
        if SPECIAL in (before, after) or not _is_utf8(f"{path}{before}{after}"):
            raise Rejected("patch", f"{path!r} is no file, folder or link with a name in UTF-8")
        size += (sandbox.upper / path).lstat().st_size if is_file(after) else 0
    if size > _READ_BYTES_MAX:
        raise Rejected("size", f"the changed files have {size:,} bytes, over {_READ_BYTES_MAX:,}")
    patch = Patch([step_for(each, sandbox.workspace, sandbox.upper) for each in kept])
    try:
        check_paths(patch, sandbox.workspace)
    except Refused as refusal:
        raise Rejected("patch", str(refusal)) from None
    return patch


def _matches(path: str, patterns: Sequence[str]) -> bool:
    names = (*path.split("/"), *_parents(path), path)
    return any(fnmatchcase(name, pattern.rstrip("/")) for name in names for pattern in patterns)


def _parents(path: str) -> list[str]:
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def _ignored_by_git(sandbox: Sandbox, found: list[Difference]) -> set[str]:
    """Git runs in the sandbox, since a command may have changed its settings."""
    if not found or not (sandbox.workspace / ".git").is_dir():
        return set()
    # It refuses a path beyond a link, and such a one is only there to be deleted.
    links = {each.path for each in found if each.before == FOLDER and each.after is not None}
    asked = (each.path for each in found if links.isdisjoint(_parents(each.path)))
    listed = sandbox.inspect(_CHECK_IGNORE, b"".join(os.fsencode(path) + b"\0" for path in asked))
    return set(map(os.fsdecode, listed.split(b"\0")))


def _is_utf8(text: str) -> bool:
    return text == text.encode(errors="replace").decode()
