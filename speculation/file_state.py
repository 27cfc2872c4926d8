"""The version of one path: what a patch expects to find, and what it leaves."""

import os
import stat
from hashlib import file_digest, sha256
from pathlib import Path

# None, `folder`, `special`, `link:<target>` or `file:<mode>:<SHA-256>`.
type Version = str | None

FOLDER = "folder"
SPECIAL = "special"


def version_of(path: Path | str, mode: int | None = None) -> Version:
    """The path's version, without following a final link. `mode` overrides the file's mode."""
    try:
        mode = os.lstat(path).st_mode if mode is None else mode
    except FileNotFoundError, NotADirectoryError:
        return None
    if stat.S_ISDIR(mode):
        return FOLDER
    if stat.S_ISLNK(mode):
        return f"link:{os.readlink(path)}"  # noqa: PTH115 (that one would tidy the target)
    if not stat.S_ISREG(mode):
        return SPECIAL
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs more than a stat)
        return f"file:{mode & 0o777:03o}:{file_digest(file, 'sha256').hexdigest()}"


def is_file(version: Version) -> bool:
    return version is not None and version.startswith("file:")


def link_target(version: Version) -> str | None:
    return version[5:] if version is not None and version.startswith("link:") else None


def mode_of(version: str) -> int:
    return int(version.split(":")[1], 8)


def digest_of(version: Version) -> str:
    """The SHA-256 of a file's content. It is empty for anything else."""
    return version[-64:] if version is not None and is_file(version) else ""


def has_content(version: str, content: bytes) -> bool:
    return version.endswith(f":{sha256(content).hexdigest()}")
