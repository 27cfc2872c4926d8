"""Whole files, to and from a shelf."""

from collections.abc import Iterable, Iterator
from itertools import count, takewhile
from pathlib import Path

from ledger.stores.interfaces import PART_BYTES, Shelf
from ledger.stores.sqlite.shelf import FolderShelf


def put(shelf: Shelf, name: str, path: Path) -> None:
    with path.open("rb") as file:
        _write(shelf, name, iter(lambda: file.read(PART_BYTES), b""))


def local_copy(shelf: Shelf, name: str, scratch: Path) -> Path:
    """The file on this machine, only to be read."""
    if isinstance(shelf, FolderShelf):
        return shelf.folder / name
    with (scratch / name).open("wb") as file:
        file.writelines(_parts(shelf, name))
    return scratch / name


def copy_all(source: Shelf, target: Shelf) -> None:
    for name in source.names():
        _write(target, name, _parts(source, name))


def _parts(shelf: Shelf, name: str) -> Iterator[bytes]:
    return takewhile(bool, (shelf.read(name, part) for part in count()))


def _write(shelf: Shelf, name: str, parts: Iterable[bytes]) -> None:
    for part, content in enumerate(parts):
        shelf.write(name, part, content)
