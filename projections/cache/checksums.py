"""Checksums of a cached file, block by block. They catch accidents, not forgery."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from xxhash import xxh3_64_digest

from ledger.errors import Unavailable

_DIGEST_BYTES = 8


class Damage(Unavailable):
    """A file of the cache is not what was written."""

    def __init__(self, path: Path, problem: str = "is damaged") -> None:
        super().__init__(f"the cache's {path} {problem}")


class Checksums(NamedTuple):
    size: int
    block_bytes: int
    digests: bytes

    @classmethod
    def of(cls, content: bytes, block_bytes: int) -> Self:
        view = memoryview(content)
        blocks = (view[start : start + block_bytes] for start in range(0, len(view), block_bytes))
        return cls(len(content), block_bytes, b"".join(map(xxh3_64_digest, blocks)))


class CheckedFile(NamedTuple):
    path: Path
    descriptor: int
    checksums: Checksums

    def check(self, blocks: Iterable[int] | None = None) -> None:
        """Those blocks, or all of them."""
        size, block_bytes, digests = self.checksums
        room = memoryview(bytearray(min(block_bytes, size)))  # Reusing it halves the time.
        for number in range(len(digests) // _DIGEST_BYTES) if blocks is None else blocks:
            block = room[: os.preadv(self.descriptor, [room], number * block_bytes)]
            if not digests.startswith(xxh3_64_digest(block), number * _DIGEST_BYTES):
                raise Damage(self.path)

    def read(self) -> bytes:
        content = os.pread(self.descriptor, self.checksums.size, 0)
        if Checksums.of(content, self.checksums.block_bytes) != self.checksums:
            raise Damage(self.path)
        return content


@contextmanager
def open_checked(path: Path, checksums: Checksums) -> Iterator[CheckedFile]:
    """A file that is missing or unreadable, or has another size, is damaged too."""
    try:
        with path.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size != checksums.size:
                raise Damage(path)
            yield CheckedFile(path, file.fileno(), checksums)
    except OSError as error:
        raise Damage(path, f"cannot be read ({error.strerror})") from error
