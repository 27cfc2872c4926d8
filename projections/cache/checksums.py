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

    def matches(self, number: int, block: bytes) -> bool:
        return self.digests.startswith(xxh3_64_digest(block), number * _DIGEST_BYTES)


class CheckedFile(NamedTuple):
    path: Path
    descriptor: int
    checksums: Checksums

    def blocks(self, numbers: Iterable[int] | None = None) -> Iterator[bytes]:
        """Those blocks, or all of them. Raises Damage rather than give one that has changed."""
        size, block_bytes, _ = self.checksums
        for number in range(-(-size // block_bytes)) if numbers is None else numbers:
            block = os.pread(self.descriptor, block_bytes, number * block_bytes)
            if not self.checksums.matches(number, block):
                raise Damage(self.path)
            yield block

    def check(self, numbers: Iterable[int] | None = None) -> None:
        for _ in self.blocks(numbers):
            pass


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
