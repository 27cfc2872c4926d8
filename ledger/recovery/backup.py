"""Backing up a ledger while its writers go on."""

from pathlib import Path

import msgspec

from ledger.errors import BadInput
from ledger.home import Home, flush
from ledger.recovery.copying import checked_pages, copy_key, draft_home
from ledger.stores import archive_of, reader_of, require_ledger, shelf_of, shelving


class BackedUp(msgspec.Struct):
    folder: str
    position: int
    has_key: bool


def back_up(home: Home, folder: Path) -> BackedUp:
    """A backup is itself a home, with a SQLite store. Writers need not stop."""
    require_ledger(home)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} exists: a backup needs a new or empty folder")
    with draft_home(folder.absolute().parent) as draft:
        copy = archive_of(draft)
        archive_of(home).copy_out(lambda pages, bodies: copy.create(checked_pages(pages), bodies))
        # After the log, since rows are shelved before the event that names them.
        shelving.copy_all(shelf_of(home), shelf_of(draft))
        backed_up = BackedUp(str(folder.absolute()), reader_of(draft).end(), copy_key(home, draft))
        draft.path.rename(folder.resolve())
        flush(folder.resolve().parent)
    return backed_up
