"""Getting a statement as a file, with its hash."""

import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from io import BufferedReader
from pathlib import Path

import msgspec

from ledger.delivery.link import Link
from ledger.downstream import Busy
from ledger.errors import BadInput, SpecledgerError, Unavailable
from ledger.home import Home
from ledger.settings import DownstreamSettings
from projections.books import Books
from reconciliation.statements.loading import Loaded, load
from reconciliation.statements.mapping import StatementColumns, StatementMapping, StateWords
from reconciliation.terms import Source


class _LiveStates(StateWords):
    failed: list[str] = msgspec.field(default_factory=lambda: ["failed"])


# How to read what `from_downstream` writes. What is pending has moved nothing yet.
LIVE_MAPPING = StatementMapping(
    columns=StatementColumns(time="at"), states=_LiveStates(ignored=["pending"]), journal=False
)
LIVE_SUFFIX = ".live.jsonl"
_LIST_TRIES = 3


class Statement:
    def __init__(self, name: str, path: Path, mapping: StatementMapping) -> None:
        self.name, self.path, self.mapping = name, path, mapping
        self._signature = _signature(path)
        # Hashing a large file can go on while the ledger is opened.
        threads = ThreadPoolExecutor(1)
        self._digest = threads.submit(_digest, path.open("rb"))
        threads.shutdown(wait=False)

    @property
    def digest(self) -> str:
        """Ask after reading the file: it is then certain to be of the bytes that were read."""
        digest = self._digest.result()
        if _signature(self.path) != self._signature:
            raise BadInput(f"{self.name} changed while it was read: let its download finish")
        return digest

    def load(self, books: Books, source: Source, scratch: Path) -> Loaded:
        """Fill the table `statement`."""
        try:
            return load(books.database, self.path, self.mapping, scratch)
        except BadInput as error:
            where = f"[downstreams.{source.name if source.downstream else 'NAME'}.statement]"
            hint = f" Settings go in {where}, for --source." if "`" in str(error) else ""
            raise BadInput(f"{self.name}: {str(error).rstrip('.')}.{hint}") from None


def from_file(name: str, mapping: StatementMapping, scratch: Path) -> Statement:
    """`-` is CSV on standard input."""
    path = Path(name).absolute()
    try:
        if name == "-" or not path.is_file():  # A pipe can be read only once.
            with os.fdopen(0, "rb", closefd=False) if name == "-" else path.open("rb") as pipe:
                path = scratch / f"statement{path.suffix}"
                with path.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
        return Statement(name, path, LIVE_MAPPING if name.endswith(LIVE_SUFFIX) else mapping)
    except OSError as error:
        raise BadInput(f"cannot read {Path(name).absolute()}: {error.strerror}") from None


def from_downstream(
    name: str, settings: DownstreamSettings, home: Home, scratch: Path
) -> Statement:
    link, path = Link.configured(name, settings, home), scratch / f"statement{LIVE_SUFFIX}"
    try:
        for tries_left in reversed(range(_LIST_TRIES)):
            link.wait_turn()
            try:
                _write_list(link, path)
                break
            except Busy:
                if not tries_left:
                    raise
    except SpecledgerError as error:
        raise Unavailable(f"cannot list downstream {name}: {error}") from None
    return Statement(name, path, LIVE_MAPPING)


def digest_of(path: Path) -> str:
    return _digest(path.open("rb"))


def _write_list(link: Link, path: Path) -> None:
    with path.open("wb") as file:
        for entry in link.entries():
            listed = msgspec.structs.asdict(entry)
            del listed["action"]  # It may be a secret, and the file can be saved.
            file.write(msgspec.json.encode(listed) + b"\n")


def _signature(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _digest(file: BufferedReader) -> str:
    with file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
