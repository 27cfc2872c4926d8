"""Beside a SQLite store, the shelf is a folder in the home."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ledger.errors import Unavailable
from ledger.home import flush
from ledger.stores.interfaces import PART_BYTES


class FolderShelf:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        with self._using():
            return [file.name for file in self.folder.iterdir()] if self.folder.exists() else []

    def read(self, name: str, part: int) -> bytes:
        with self._using():
            try:
                with (self.folder / name).open("rb") as file:
                    return os.pread(file.fileno(), PART_BYTES, part * PART_BYTES)
            except FileNotFoundError:
                return b""

    def write(self, name: str, part: int, content: bytes) -> None:
        with self._using():
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with os.fdopen(
                os.open(self.folder / name, os.O_WRONLY | os.O_CREAT, 0o600), "wb"
            ) as file:
                file.seek(part * PART_BYTES)
                file.write(content)
            for path in (self.folder / name, self.folder, self.folder.parent):
                flush(path)

    def delete(self, names: Collection[str]) -> None:
        with self._using():
            for name in names:
                (self.folder / name).unlink(missing_ok=True)

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"cannot use {self.folder}: {error.strerror}") from error
