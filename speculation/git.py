"""A git repository's version, for tools that read one.

It is made from each file's metadata. `git status` would not do: it hides many edits, by design or
by configuration, and is the same after an edit that is reverted.
"""

import os
import re
import stat
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path

from ledger.errors import BadInput
from ledger.home import Home

_PATHS_MAX = 1_000_000
# How long two edits can share a timestamp: where it has fractions of a second, and where not.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
# Installed packages and caches are large, so only what git does not ignore in them counts.
_BULK_MARKERS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})
_HOME_MARKERS = frozenset({"ledger.sqlite", "last.policy"})
_HOME_LOCK = re.compile(r"(?:writer|relay|job-.*|reconcile-.*)\.lock")
# Reading can rewrite these, or they change only along with a ref or the index's entries.
_NOT_GIT_STATE = ("index", "sharedindex", "objects", "lfs", "modules", "worktrees", "fsmonitor")


def git_versions(
    repository: str | os.PathLike[str], *, ignore: Sequence[str] = ()
) -> Callable[..., dict[str, str]]:
    """Make a tool's `versions` function for a git repository, or for a folder in one.

    The version changes with any ref, the index, or any file. `ignore` has patterns for the names of
    files and folders that no tool reads, such as a log that is always growing.
    """
    given = Path(repository).absolute()
    patterns = [each.rstrip("/") for each in ([ignore] if isinstance(ignore, str) else ignore)]
    if any("/" in each for each in patterns):
        raise BadInput(f"`ignore` has patterns for names, with no `/` in them, not {patterns}")
    resolved = given.resolve()
    resource = f"git:{resolved.name}:{sha256(bytes(resolved)).hexdigest()[:8]}"

    def versions(*_: object, **__: object) -> dict[str, str]:
        return {resource: _Survey(patterns).version_of(given.resolve())}

    return versions


class _Survey:
    """One pass over the files. Paths are plain text here, since a `Path` costs more than a stat."""

    def __init__(self, ignore: Sequence[str]) -> None:
        self._ignore, self._given = ignore, ""
        self._digest = sha256()
        self._waiting: list[str] = []
        self._folders_seen: set[tuple[int, int]] = set()
        self._count = self._newest_ns = 0

    def version_of(self, folder: Path) -> str:
        top = Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
        self._given = str(folder)
        self._note(self._given)
        if top != folder:
            self._note_repository(top)
            self._note_unignored(top, ".", f":(exclude,literal){os.path.relpath(folder, top)}")
        while self._waiting:
            self._note_entries(self._waiting.pop())
        self._outwait_tick()
        return self._digest.hexdigest()[:32]

    def _note(self, path: str, follows_link: bool = False) -> None:
        self._count += 1
        if self._count > _PATHS_MAX:
            raise BadInput(f"there are over {_PATHS_MAX:,} files, up to {path}: `ignore` some")
        try:
            status = os.stat(path, follow_symlinks=follows_link)  # noqa: PTH116
        except OSError:
            return
        if stat.S_ISDIR(status.st_mode):
            if (identity := (status.st_dev, status.st_ino)) not in self._folders_seen:
                self._folders_seen.add(identity)
                self._waiting.append(path)
        elif stat.S_ISLNK(status.st_mode):
            self._stamp(path, status)
            self._note(path, follows_link=True)
        elif stat.S_ISREG(status.st_mode):
            self._stamp(path, status)

    def _stamp(self, path: str, status: os.stat_result) -> None:
        # No program can set a ctime back.
        changed_ns = status.st_ctime_ns
        facts = os.fsencode(path), status.st_ino, status.st_size, status.st_mtime_ns, changed_ns
        self._digest.update(b"%s\0%d %d %d %d\0" % facts)
        self._newest_ns = max(self._newest_ns, changed_ns)

    def _note_entries(self, path: str) -> None:
        folder = Path(path)
        try:
            status, names = folder.stat(), set(os.listdir(path))  # noqa: PTH208
        except OSError:
            return
        if ".git" in names:
            with suppress(BadInput):  # If git cannot read it, it counts as plain files.
                self._note_repository(folder)
                names.remove(".git")
        elif path != self._given and (folder.name == "node_modules" or names & _BULK_MARKERS):
            with suppress(BadInput):  # A link can lead out of any repository.
                self._note_unignored(folder, ".")
            return
        if names & _HOME_MARKERS:  # The read's own ticket changes a ledger's files.
            names = {name for name in names if not _is_ledgers(folder, name)}
        else:
            self._stamp(path, status)  # This shows a file that came and went.
        for name in sorted(names):
            if not self._is_ignored(name):
                self._note(f"{path}/{name}")

    def _note_unignored(self, folder: Path, *pathspecs: str) -> None:
        options = ("-z", "--cached", "--others", "--exclude-standard")
        listed = os.fsdecode(_git(folder, "ls-files", *options, "--", *pathspecs))
        paths = listed.split("\0")[:-1]
        homes = {Path(path).parent for path in paths if path.rpartition("/")[2] in _HOME_MARKERS}
        for path in paths:
            within = (home for home in homes if Path(path).is_relative_to(home))
            is_ledgers = any(
                _is_ledgers(folder / h, str(Path(path).relative_to(h))) for h in within
            )
            if not (is_ledgers or any(map(self._is_ignored, path.split("/")))):
                self._note(f"{folder}/{path}")

    def _note_repository(self, top: Path) -> None:
        # Only the index's entries count, because `git status` rewrites the file.
        self._digest.update(_git(top, "ls-files", "-z", "--stage", "-v"))
        folders = _git(top, "rev-parse", "--git-dir", "--git-common-dir").splitlines()
        for folder in sorted({(top / os.fsdecode(each)).resolve() for each in folders}):
            for entry in sorted(folder.iterdir()):
                if not entry.name.startswith(_NOT_GIT_STATE):
                    self._note(str(entry))

    def _is_ignored(self, name: str) -> bool:
        if name == "__pycache__":
            return True
        return bool(self._ignore) and any(fnmatchcase(name, each) for each in self._ignore)

    def _outwait_tick(self) -> None:
        """Wait until any further edit must get a later timestamp than the newest one seen."""
        tick_ns = _TICK_NS if self._newest_ns % 10**9 else _COARSE_TICK_NS
        if (left_ns := self._newest_ns + tick_ns - time.time_ns()) > 0:
            time.sleep(min(left_ns, tick_ns) / 1e9)


def _is_ledgers(home: Path, name: str) -> bool:
    """A home can be a project's own folder, so its other files still count."""
    return _HOME_LOCK.fullmatch(name) is not None or Home(home).owns(home / name)


def _git(folder: Path, *arguments: str) -> bytes:
    # In a git hook, `GIT_DIR` and the like point at another repository or index.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(("GIT_CONFIG_", "GIT_EXEC_PATH"))
    }
    # A nested repository's own settings must not start a program.
    options = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-C", str(folder))
    done = subprocess.run(["git", *options, *arguments], capture_output=True, env=environment)
    if done.returncode:
        raise BadInput(f"git cannot read {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
