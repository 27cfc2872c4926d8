"""What a sandbox did to git's own files, which no patch carries, in plain sentences."""

import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

from speculation.file_state import FOLDER, is_file
from speculation.git_index import staged_entries
from speculation.sandbox.box import Sandbox
from speculation.sandbox.overlay import Difference
from speculation.sandbox.repository import uncommitted_in

_IN_GIT = re.compile(r"((?:.*?/)??\.git)(?:/(.*))?", re.S)
# A submodule or a linked worktree has a git folder inside the main one.
_IN_INNER_GIT = re.compile(
    r"((?:modules/.+?|worktrees/[^/]+))/((?:refs|logs|objects)/.*|index|config|[A-Z_]+)", re.S
)
# These only accompany a change that is reported in other words.
_BY_PRODUCT = re.compile(
    r"(?:objects|logs)/.*|sharedindex\..*|ORIG_HEAD|COMMIT_EDITMSG|AUTO_MERGE", re.S
)
_COMMIT_IN_REFLOG = re.compile(rb"\t(?:commit|cherry-pick|revert|am\b|rebase|merge.*: Merge made)")
_REFLOG_ENTRY = re.compile(rb"(\w+) (\w+) [^\t]*\t([a-z]+)")
_MOVES = (b"checkout", b"reset", b"revert", b"rebase")
_READ_BYTES_MAX = 256 * 2**20
_NAMES_MAX = 3


def not_kept(sandbox: Sandbox) -> list[str]:
    """A sentence for each thing that the sandbox's patch leaves out, such as a commit."""
    return [
        sentence if folder == ".git" else f"In {folder}: {sentence}"
        for folder, changed in _by_git_folder(sandbox).items()
        for sentence in _sentences(sandbox, folder, changed)
    ]


def has_set_work_aside(sandbox: Sandbox) -> bool:
    """Whether edits have left the files for a stash or a commit, where they would be lost."""
    for folder, changed in _by_git_folder(sandbox).items():
        if "" in changed:
            continue
        stashes, moves = (_new_lines(sandbox, changed, log) for log in ("refs/stash", "HEAD"))
        if stashes or _has_committed_over_edits(sandbox, folder, moves):
            return True
    return False


def _has_committed_over_edits(sandbox: Sandbox, folder: str, reflog: list[bytes]) -> bool:
    """Outside, the commit would still hold the user's edit, whatever then became of the file."""
    entries = (entry.groups() for entry in map(_REFLOG_ENTRY.match, reflog) if entry)
    since_commit = list(dropwhile(lambda entry: entry[2] != b"commit", entries))
    if not since_commit:
        return False
    has_moved = any(old != new and verb in _MOVES for old, new, verb in since_commit)
    top = folder.rpartition(".git")[0]
    edited = {top + name for name in uncommitted_in(sandbox.workspace / top)}
    return any(
        each.path in edited and (has_moved or each.after is None) for each in sandbox.differences()
    )


def _new_lines(sandbox: Sandbox, changed: dict[str, Difference], ref: str) -> list[bytes]:
    """Dropping a stash rewrites the first field of the entry after it."""
    if (reflog := changed.get(f"logs/{ref}")) is None:
        return []
    before, after = (side.splitlines() for side in _sides(sandbox, reflog))
    known = {line.partition(b" ")[2] for line in before}
    return [line for line in after if line.partition(b" ")[2] not in known]


def _by_git_folder(sandbox: Sandbox) -> dict[str, dict[str, Difference]]:
    by_folder: defaultdict[str, dict[str, Difference]] = defaultdict(dict)
    is_touched = any(".git" in change.path for change in sandbox.changes())
    for difference in sandbox.differences() if is_touched else ():
        if match := _IN_GIT.fullmatch(difference.path):
            folder, name = match[1], match[2] or ""
            if inner := _IN_INNER_GIT.fullmatch(name):
                folder, name = f"{folder}/{inner[1]}", inner[2]
            if not name or {difference.before, difference.after} - {FOLDER, None}:
                by_folder[folder][name] = difference
    return by_folder


def _sentences(sandbox: Sandbox, folder: str, changed: dict[str, Difference]) -> Iterator[str]:
    if whole := changed.get(""):
        is_new = whole.before is None
        yield f"{'A new' if is_new else 'The removal or move of a'} repository was not kept."
        return
    names = {name for name in changed if not _BY_PRODUCT.fullmatch(name)}
    if _has_commit(sandbox, changed.get("logs/HEAD")):
        yield "A commit was not kept, nor was anything staged. The files' changes are uncommitted."
        head = _content(sandbox.sides(f"{folder}/HEAD")[0]).decode(errors="replace")
        names.discard(head.removeprefix("ref: ").strip())
    elif "index" in changed and _has_staged(sandbox, changed):
        yield "Staged changes were not kept: git's index is as it was."
    if "refs/stash" in changed or ("logs/refs/stash" in changed):
        yield "A change to the stash was not kept."
    if "HEAD" in changed:
        yield "A switch of branch or commit was not kept, though its changes to files were."
    names -= {"index", "refs/stash", "HEAD"}
    for kind, prefix in (("branch", "refs/heads/"), ("tag", "refs/tags/")):
        if refs := {name for name in names if name.startswith(prefix)}:
            listed = _listed({ref.removeprefix(prefix) for ref in refs})
            yield f"A new, moved or deleted {kind} was not kept: {listed}."
            names -= refs
    if names:
        yield f"Changes to git's own files were not kept: {_listed(names)}."


def _has_commit(sandbox: Sandbox, reflog: Difference | None) -> bool:
    if reflog is None:
        return False
    before, after = _sides(sandbox, reflog)
    return _COMMIT_IN_REFLOG.search(after.removeprefix(before)) is not None


def _has_staged(sandbox: Sandbox, changed: dict[str, Difference]) -> bool:
    """False if the index was only refreshed, as `git status` does."""
    with suppress(ValueError):
        before, after = (
            staged_entries(side) if side else [] for side in _sides(sandbox, changed["index"])
        )
        return before != after
    return True


def _sides(sandbox: Sandbox, difference: Difference) -> tuple[bytes, bytes]:
    """A file's content before and after. A link that a command left is not followed."""
    lower, upper = sandbox.sides(difference.path)
    return (
        _content(lower) if is_file(difference.before) else b"",
        _content(upper) if is_file(difference.after) else b"",
    )


def _content(file: Path) -> bytes:
    with suppress(OSError):
        if stat.S_ISREG(file.lstat().st_mode):
            with file.open("rb") as opened:
                return opened.read(_READ_BYTES_MAX)
    return b""


def _listed(names: set[str]) -> str:
    more = f" and {len(names) - _NAMES_MAX:,} more" if len(names) > _NAMES_MAX else ""
    return ", ".join(sorted(names)[:_NAMES_MAX]) + more
