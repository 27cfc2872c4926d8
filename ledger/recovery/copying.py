"""What a backup and a restore share: a draft home, and a checked copy of the log and the key."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ledger.errors import BadInput, BrokenLog
from ledger.home import Home, replace_private
from ledger.log import catalog
from ledger.log.chain import Chain, is_pause
from ledger.stores.locks import try_lock

Pages = Iterator[list[tuple[str, bytes]]]


def checked_pages(pages: Pages) -> Pages:
    log = Chain()
    for page in pages:
        for _, data in page:
            log.extend(data)
        yield page
    if log.position:
        last = catalog.decode(data, log.position).record  # No later event vouches for this one.
        if not (last["ends_command"] or is_pause(data)):
            raise BrokenLog(log.position, f"the log ends inside a command, at event {log.position}")


def copy_key(source: Home, target: Home) -> bool:
    with suppress(FileNotFoundError, PermissionError):
        replace_private(target.signing_key, source.signing_key.read_bytes())
    return target.signing_key.exists()


@contextmanager
def draft_home(parent: Path) -> Iterator[Home]:
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _remove_abandoned_drafts(parent)
        folder = Path(tempfile.mkdtemp(".draft", "specledger-", parent))
    except OSError as error:
        raise BadInput(f"cannot write to {parent}: {error.strerror}") from None
    try:
        with _claimed(folder):
            yield Home(folder, is_staged=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _claimed(folder: Path) -> Iterator[bool]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield try_lock(descriptor, fcntl.LOCK_EX)
    finally:
        os.close(descriptor)


def _remove_abandoned_drafts(parent: Path) -> None:
    """A process that was killed leaves its draft, with bodies in it."""
    for folder in parent.glob("specledger-????????.draft"):
        # An empty one may be so new that its owner has not claimed it yet.
        with suppress(OSError), _claimed(folder) as is_abandoned:
            if is_abandoned and any(folder.iterdir()):
                shutil.rmtree(folder)
