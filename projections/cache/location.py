"""Where a reader keeps its cache and its temporary files."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import platformdirs

from ledger.errors import Unavailable
from ledger.home import Home

_SHARED_MEMORY = "/dev/shm"
_SCRATCH_BYTES_WANTED = 256 * 2**20


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private, temporary folder. It is in memory if the disk is nearly full, where that helps."""
    room: dict[str, int] = {}
    with suppress(OSError):  # Python finds no temporary folder if it can write in none.
        room[tempfile.gettempdir()] = shutil.disk_usage(tempfile.gettempdir()).free
    if sum(room.values()) < _SCRATCH_BYTES_WANTED and os.access(_SHARED_MEMORY, os.W_OK):
        room[_SHARED_MEMORY] = shutil.disk_usage(_SHARED_MEMORY).free
    try:
        parent = max(room, key=room.__getitem__, default=None)
        folder = tempfile.TemporaryDirectory("-specledger", dir=parent)
    except OSError as error:
        raise Unavailable(f"cannot make a temporary folder: {error}") from error
    with folder:
        yield Path(folder.name)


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
    try:
        folder.mkdir(mode=0o700)
    except OSError as error:
        raise Unavailable(f"cannot write the projections: {error}") from error
    yield folder


def is_own(home: Home) -> bool:
    # Even root must not leave files in another user's home that its owner cannot delete.
    return _is_writable(home.path) and home.path.stat().st_uid == os.geteuid()


def _is_writable(folder: Path) -> bool:
    # Root may write anywhere, but a home that was made read-only is evidence to leave alone.
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o200)
