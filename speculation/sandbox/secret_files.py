"""Finding the files that hold secrets, at any depth."""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

NAMES = frozenset({
    ".env", ".env.local", ".env.development", ".env.production", ".env.prod", ".env.staging",
    ".envrc", ".git-credentials", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".aws", ".ssh",
    ".gnupg", ".specledger",
})  # fmt: skip
_NAMED = re.compile(r"\.env\..+\.local|.+\.(p12|pfx|jks|ppk)|id_(rsa|dsa|ecdsa|ed25519)(_sk)?")
# These are secrets only if they hold a private key.
_SUSPECT = re.compile(r"(id_[^.]*|.*[._-](pem|key|p8|asc|rsa|ed25519))\Z", re.I)
_KEY = rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY"
_KEY_ANYWHERE = re.compile(rb"^" + _KEY, re.M)
# A file that is a key, or a cloud account's file. Source code and manuals only quote one.
_KEY_FILE = re.compile(rb'\s*(?:\{[^{}]*"private_key": *")?' + _KEY)
_KEY_BYTES = range(60, 2**16)
_SOURCE = re.compile(r"\.(pyc?|[cm]?[jt]sx?|[ch](pp|c)?|o|go|rs|java|class|rb|md|rst|html|css)\Z")
_SWITCH = re.compile(
    rb"\s*(([a-z-]+\s*=\s*(true|false)|(save-prefix|loglevel|node-linker)\s*=\s*\S{0,9})\s*)?"
)
# A folder that changed this recently may change again with the same timestamp.
_SETTLED_NS = 50_000_000


class _Listing(NamedTuple):
    changed_at: int
    folders: list[str]
    found: list[str]


def secrets_in(top: Path) -> list[Path]:
    """A folder that has not changed since the last search is not read again."""
    known, listings = _listings_of(top), {}
    settled, waiting = time.time_ns() - _SETTLED_NS, [str(top)]
    while waiting:
        with suppress(OSError):
            changed_at = os.stat(folder := waiting.pop()).st_ctime_ns  # noqa: PTH116 (speed)
            listing = known.get(folder)
            if listing is None or listing.changed_at != changed_at:
                listing = _Listing(changed_at if changed_at < settled else 0, *_list(folder))
            listings[folder] = listing
            waiting += listing.folders
    known.clear()
    known.update(listings)
    found = (Path(path) for listing in listings.values() for path in listing.found)
    return list(filter(is_secret, found))


def is_secret(path: Path | str) -> bool:
    """Judged by its name and, unless it is source code, by its content."""
    name = os.path.basename(path)  # noqa: PTH119 (speed)
    if name == ".npmrc":
        return harmless_part(Path(path)) != _start_of(path)
    if name in NAMES or _NAMED.fullmatch(name):
        # Some projects keep their Python in `.env`.
        return os.path.lexists(path) and not os.path.lexists(f"{path}/pyvenv.cfg")
    if _SOURCE.search(name):
        return False
    content = _start_of(path, _KEY_BYTES)
    return bool((_KEY_ANYWHERE.search if _SUSPECT.match(name) else _KEY_FILE.match)(content))


def harmless_part(path: Path) -> bytes:
    """What a hidden file shows: nothing, but for the switches that change what npm does."""
    lines = _start_of(path).splitlines(keepends=True) if path.name == ".npmrc" else []
    return b"".join(filter(_SWITCH.fullmatch, lines))


@lru_cache(maxsize=16)
def _listings_of(top: Path) -> dict[str, _Listing]:
    return {}


def _list(folder: str) -> tuple[list[str], list[str]]:
    folders, found = [], []
    for entry in _entries(folder):
        name = entry.name
        if name in NAMES or _SUSPECT.match(name) or _NAMED.fullmatch(name):
            found.append(entry.path)
        if entry.is_dir(follow_symlinks=False) and name != ".git":
            folders.append(entry.path)
    return folders, found


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from entries


def _start_of(path: Path | str, sizes: range = range(2**62)) -> bytes:
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116 (speed)
        if stat.S_ISREG(status.st_mode) and status.st_size in sizes:
            with open(path, "rb") as file:  # noqa: PTH123 (speed)
                return file.read(_KEY_BYTES.stop)
    return b""
