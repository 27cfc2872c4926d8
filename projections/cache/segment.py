"""A segment: an immutable folder with a stretch of the log as Parquet, an index and a tree.

Its manifest has the checksums of the other files, and is itself checked whenever it is read.
"""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from os import fsencode
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
from xxhash import xxh3_64_hexdigest

from ledger.log import catalog
from ledger.log.source import Bookmark
from projections.cache.checksums import CheckedFile, Checksums, Damage, open_checked

INDEX_FILE = "names.index"
TREE_FILE = "tree.msgpack"
MANIFEST_FILE = "segment.json"

# A look-up checks only the blocks that it lands in. Other files are checked whole.
_INDEX_BLOCK_BYTES = 8 * 2**10
_BLOCK_BYTES = 256 * 2**10


class Stretch(NamedTuple):
    after: Bookmark
    last: Bookmark
    event_bytes: int
    # A command that is too large for one segment goes on in the next.
    ends_command: bool


class _Manifest(msgspec.Struct):
    stretch: Stretch
    files: dict[str, Checksums]


class _Sealed(msgspec.Struct):
    checksum: str
    manifest: msgspec.Raw


def table_file(event_type: str) -> str:
    """All the versions of a type share one file, in the shape of the newest."""
    return f"{catalog.names_of(event_type)[0]}.parquet"


def manifest_of(folder: Path, stretch: Stretch, files: Mapping[str, bytes]) -> bytes:
    """Made from the bytes in memory, so that it cannot vouch for a write that went wrong."""
    checksums = {
        name: Checksums.of(content, _INDEX_BLOCK_BYTES if name == INDEX_FILE else _BLOCK_BYTES)
        for name, content in files.items()
    }
    manifest = msgspec.Raw(msgspec.json.encode(_Manifest(stretch, checksums)))
    return msgspec.json.encode(_Sealed(_seal(folder, manifest), manifest))


def _seal(folder: Path, manifest: msgspec.Raw) -> str:
    """It covers the folder's name, so a manifest is good only where it was written."""
    return xxh3_64_hexdigest(fsencode(folder.name) + bytes(manifest))


class Segment:
    """Whatever reads its files raises Damage if they have changed."""

    def __init__(self, folder: Path, manifest: bytes) -> None:
        try:
            sealed = msgspec.json.decode(manifest, type=_Sealed)
            if sealed.checksum != _seal(folder, sealed.manifest):
                raise Damage(folder / MANIFEST_FILE)
            listed = msgspec.json.decode(sealed.manifest, type=_Manifest)
        except (ValueError, msgspec.DecodeError) as error:
            raise Damage(folder / MANIFEST_FILE) from error
        self.folder = folder
        self.stretch = listed.stretch
        self.after, self.last = self.stretch.after, self.stretch.last
        self.length = self.last.position - self.after.position
        self._files = listed.files
        self.event_types = sorted(catalog.type_of(n) for n in self._files if n.endswith(".parquet"))

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            return cls(folder, (folder / MANIFEST_FILE).read_bytes())
        except OSError as error:
            raise Damage(folder / MANIFEST_FILE, f"cannot be read ({error.strerror})") from error

    def open(self, name: str) -> AbstractContextManager[CheckedFile]:
        return open_checked(self.folder / name, self._files[name])

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def table(self, event_type: str) -> Path:
        """A Parquet file that has just been checked, for DuckDB to read."""
        self.check([name := table_file(event_type)])
        return self.folder / name

    def tables(self) -> dict[str, Path]:
        return {event_type: self.table(event_type) for event_type in self.event_types}

    def check(self, names: Iterable[str] | None = None) -> None:
        """Those files, or all of them."""
        for name in self._files if names is None else names:
            with self.open(name) as file:
                file.check()
