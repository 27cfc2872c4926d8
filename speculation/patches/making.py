"""From a sandbox's changes to a patch."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from ledger.downstream import Refused
from speculation.errors import Rejected
from speculation.file_state import SPECIAL, is_file
from speculation.patches.patch import Patch, check_paths, is_folder_removed, step_for
from speculation.sandbox.box import Sandbox
from speculation.sandbox.overlay import Difference
from speculation.sandbox.used_files import GIT_INDEX

_READ_BYTES_MAX = 64 * 2**20


class Selection(NamedTuple):
    kept: list[Difference]
    # Changes to git's own files, such as a commit. No patch can carry them.
    in_git: list[str]

    @classmethod
    def of(cls, sandbox: Sandbox, ignore: Sequence[str]) -> Self:
        found = sandbox.differences()
        kept = [each for each in found if not matches(each.path, [".git", *ignore])]
        removed, paths = {e.path for e in kept if is_folder_removed(e)}, {e.path for e in kept}
        # What is in a removed folder goes with it.
        kept = [e for e in found if e.path in paths or not removed.isdisjoint(_parents(e.path))]
        in_git = (each.path for each in found if matches(each.path, [".git"]))
        return cls(kept, [path for path in in_git if path != GIT_INDEX])


def make_patch(sandbox: Sandbox, kept: list[Difference], bytes_max: int | None) -> Patch:
    sizes: Counter[str] = Counter()
    for path, before, after in kept:
        if SPECIAL in (before, after) or not _is_utf8(f"{path}{before}{after}"):
            raise Rejected("patch", f"{path!r} is no file, folder or link with a name in UTF-8")
        size = (sandbox.upper / path).lstat().st_size if is_file(after) else 0
        sizes[path.partition("/")[0]] += size + len(path)
    if sizes.total() > _READ_BYTES_MAX:
        raise _too_large(sizes)
    patch = Patch([step_for(each, sandbox.workspace, sandbox.upper) for each in kept])
    if bytes_max is not None and patch.size() > bytes_max:
        raise _too_large(sizes)
    try:
        check_paths(patch, sandbox.workspace)
    except Refused as refusal:
        raise Rejected("patch", str(refusal)) from None
    return patch


def matches(path: str, patterns: Sequence[str]) -> bool:
    names = (*path.split("/"), *_parents(path), path)
    return any(fnmatchcase(name, pattern.rstrip("/")) for name in names for pattern in patterns)


def _too_large(sizes: Counter[str]) -> Rejected:
    [(largest, _)] = sizes.most_common(1)
    return Rejected("size", f"the patch is too large. If {largest!r} is a build's, `ignore` it")


def _parents(path: str) -> list[str]:
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def _is_utf8(text: str) -> bool:
    return text == text.encode(errors="replace").decode()
