"""A pack: the content of many files and then an index, in one file that takes one flush."""

import os
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from pathlib import Path

from ledger.downstream import Refused
from ledger.home import publish

# Gives the content that has this SHA-256, in chunks.
type Content = Callable[[str], Iterable[bytes]]

_CHUNK_BYTES = 2**20
_LENGTH_BYTES = 8


def write_pack(path: Path, chunks: Iterable[bytes], index: bytes) -> None:
    draft = draft_of(path)
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.writelines(chunks)
            file.write(index + len(index).to_bytes(_LENGTH_BYTES))
        publish(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def draft_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.draft")


def index_of(path: Path) -> bytes:
    with path.open("rb") as file:
        end = file.seek(max(path.stat().st_size - _LENGTH_BYTES, 0))
        length = min(int.from_bytes(file.read()), end)
        file.seek(end - length)
        return file.read(length)


def content_in(path: Path, sizes: dict[str, int]) -> Content:
    """`sizes` has the size of each content by its digest, in the pack's order."""
    offsets, offset = {}, 0
    for digest, size in sizes.items():
        offsets[digest], offset = offset, offset + size
    return lambda digest: chunks_of(path, offsets.get(digest, 0), sizes.get(digest, 0))


def chunks_of(path: Path, offset: int = 0, size: int = 2**63) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(min(size, _CHUNK_BYTES)):
            size -= len(chunk)
            yield chunk


def verified(chunks: Iterable[bytes], digest: str, path: str) -> Iterator[bytes]:
    """Pass the chunks on, and raise Refused at their end if they are not what the digest says."""
    hashed = sha256()
    for chunk in chunks:
        hashed.update(chunk)
        yield chunk
    if hashed.hexdigest() != digest:
        raise Refused(f"the content of {path} has changed since the patch was made")
