"""Where a reader keeps its cache."""

import os
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import platformdirs

from ledger.home import Home


def cache_folders(source_name: str, home: Home | None, scratch: Path) -> Iterator[Path]:
    """Best first: under the home for its owner, in the user's own cache, or for this run alone."""
    own_cache = platformdirs.user_cache_path("specledger")
    candidates = [own_cache / sha256(os.fsencode(source_name)).hexdigest()[:32]]
    if home is not None and is_own(home):
        candidates.insert(0, home.projections)
    for folder in candidates:
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.stat().st_uid == os.geteuid() and _is_writable(folder):
                yield folder
    folder = scratch / "segments"
    folder.mkdir(mode=0o700)
    yield folder


def is_own(home: Home) -> bool:
    # Even root must not leave files in another user's home that its owner cannot delete.
    return _is_writable(home.path) and home.path.stat().st_uid == os.geteuid()


def _is_writable(folder: Path) -> bool:
    # Root may write anywhere, but a home that was made read-only is evidence to leave alone.
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o200)
