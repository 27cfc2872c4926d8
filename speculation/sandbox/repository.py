"""What git needs in order to give, in a sandbox, the answers that it gives outside."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

# The user's settings that change what git prints or commits. Others may hold credentials.
_SETTINGS = re.compile(
    r"user\.(name|email)|safe\.\w+|protocol\.file\.allow|"
    r"core\.(abbrev|autocrlf|eol|filemode|ignorecase|quotepath|safecrlf|whitespace)|"
    r"(advice|alias|blame|branch|color|diff|format|grep|init|log|merge|pull|rebase|status|tag)"
    r"\.(?!gpgsign|templatedir|external|orderfile)[\w-]+"
)
# No setting of a repository's may run a program out here.
_GIT = ("git", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null")


class Repository(NamedTuple):
    top: Path
    # Its own folder, with the index, and the one that all its worktrees share.
    git_folder: Path
    common_folder: Path


def repository_of(folder: Path) -> Repository | None:
    for top in (folder, *folder.parents):
        if (git_folder := _git_folder(top)) is not None:
            common = git_folder
            with suppress(OSError):
                common = (git_folder / _line_of(git_folder / "commondir")).resolve()
            # A `.git` file is the project's own, and so is not trusted to name just any folder.
            if (git_folder / "HEAD").is_file() and (common / "objects").is_dir():
                return Repository(top, git_folder, common)
    return None


def write_settings(home: Path, workspace: Path) -> None:
    """Give a private home the user's harmless git settings, and their list of ignored files."""
    theirs = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    named = os.environ.get("GIT_CONFIG_GLOBAL", "")
    files = (Path("/etc/gitconfig"), theirs / "config", Path.home() / ".gitconfig", Path(named))
    lines, ignored = [], theirs / "ignore"
    for file in filter(os.path.isfile, files[:1] + files[3:] if named else files[:3]):
        for name, value in _settings_in(file, workspace, file.stat().st_mtime_ns):
            section, _, key = name.rpartition(".")
            if name == "core.excludesfile":
                ignored = Path(value).expanduser()
            elif _SETTINGS.fullmatch(name):
                heading = section.replace(".", ' "', 1) + '"' * ("." in section)
                quoted = re.sub(r'(["\\])', r"\\\1", value).replace("\n", "\\n")
                lines.append(f'[{heading}]\n\t{key} = "{quoted}"\n')
    if lines:
        (home / ".gitconfig").write_bytes(os.fsencode("".join(lines)))
    with suppress(OSError):
        patterns = ignored.read_bytes()
        (home / ".config/git").mkdir(parents=True)
        (home / ".config/git/ignore").write_bytes(patterns)


def write_index(repository: Repository, hidden: Iterable[Path], index: Path) -> bool:
    """Write a copy of the index that trusts the hidden files to be unchanged, if it has any."""
    names = [str(path.relative_to(repository.top)) for path in hidden]
    git = ("-C", str(repository.top), "--literal-pathspecs")
    with suppress(OSError, subprocess.CalledProcessError):
        if tracked := _git(*git, "ls-files", "-z", "--", *names):
            # Git compares files' times with the index's own, so that is kept.
            shutil.copy2(repository.git_folder / "index", index)
            skip = ("update-index", "--no-split-index", "--skip-worktree", "-z", "--stdin")
            _git(*git, *skip, input=tracked, GIT_INDEX_FILE=str(index))
            return True
    return False


def uncommitted_in(folder: Path) -> list[str]:
    """The files whose content no commit has, by their paths from the folder."""
    git = ("--no-optional-locks", "-C", str(folder))
    listed = b""
    with suppress(OSError, subprocess.CalledProcessError):  # A command made this repository.
        listed += _git(*git, "ls-files", "-z", "--others", "--modified", "--exclude-standard")
        listed += _git(*git, "diff", "-z", "--cached", "--name-only", "--relative")
    return os.fsdecode(listed).split("\0")[:-1]


def _git_folder(top: Path) -> Path | None:
    if os.path.isdir(top / ".git"):  # noqa: PTH112 (that one can raise)
        return (top / ".git").resolve()
    with suppress(OSError, ValueError):
        return (top / _line_of(top / ".git").removeprefix("gitdir: ")).resolve()
    return None


def _line_of(file: Path) -> str:
    if not file.is_file():
        raise FileNotFoundError(file)
    return os.fsdecode(file.read_bytes()).rstrip("\r\n")


@lru_cache(maxsize=16)
def _settings_in(file: Path, workspace: Path, _changed_at: int) -> list[tuple[str, str]]:
    """What a file includes can depend on the repository."""
    listing = ("config", "--file", str(file.absolute()), "--includes", "--list", "-z")
    try:
        listed = os.fsdecode(_git("-C", str(workspace), *listing))
    except OSError, subprocess.CalledProcessError:
        return []
    parts = (entry.partition("\n") for entry in listed.split("\0") if entry)
    return [(name, value if has_value else "true") for name, has_value, value in parts]


def _git(*arguments: str, input: bytes = b"", **variables: str) -> bytes:
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    run = subprocess.run(
        [*_GIT, *arguments], input=input, env=kept | variables, capture_output=True, check=True
    )
    return run.stdout
