"""RFC 6962 Merkle trees. A leaf is given as its hash, and leaves count from 0."""

from collections.abc import Callable, Sequence
from hashlib import sha256

HASH_BYTES = 32
_NODE = sha256(b"\x01")  # Copying a hash object is quicker than making a new one.
EMPTY_ROOT = sha256().digest()

# (start, end) -> the root of those leaves.
type Subtree = Callable[[int, int], bytes]


def parent(left: bytes, right: bytes) -> bytes:
    node = _NODE.copy()
    node.update(left + right)
    return node.digest()


def root_of(hashes: Sequence[bytes]) -> bytes:
    """The root over leaf hashes, or over the roots of subtrees.

    The subtrees must be whole and of one size, except that the last may be short.
    """
    while len(hashes) > 1:
        odd_one = hashes[len(hashes) & ~1 :]
        hashes = [*map(parent, hashes[::2], hashes[1::2], strict=False), *odd_one]
    return hashes[0] if hashes else EMPTY_ROOT


def inclusion_path(index: int, size: int, subtree: Subtree) -> list[bytes]:
    return [subtree(*sibling) for sibling in _siblings(index, size)]


def is_included(leaf: bytes, index: int, size: int, path: Sequence[bytes], root: bytes) -> bool:
    siblings = _siblings(index, size)
    if not 0 <= index < size or len(path) != len(siblings) or len(leaf) != HASH_BYTES:
        return False
    for (start, _), other in zip(siblings, path, strict=True):
        leaf = parent(other, leaf) if start < index else parent(leaf, other)
    return leaf == root


def consistency_path(old_size: int, size: int, subtree: Subtree) -> list[bytes]:
    return [subtree(*part) for part in _consistency_parts(old_size, size)]


def is_consistent(
    old_size: int, old_root: bytes, size: int, root: bytes, path: Sequence[bytes]
) -> bool:
    """Whether `path` proves that the new tree extends the old.

    Nothing can be proved of an empty old tree, so it is never consistent.
    """
    parts = _consistency_parts(old_size, size)
    if not 0 < old_size <= size or len(path) != len(parts):
        return False
    steps = list(zip(parts, path, strict=True))
    # The path leaves out the old tree's last subtree when that subtree is the whole old tree.
    old = new = steps.pop(0)[1] if parts and parts[0][1] == old_size else old_root
    for (start, _), other in steps:
        if start < old_size:
            old, new = parent(other, old), parent(other, new)
        else:
            new = parent(new, other)
    return (old, new) == (old_root, root)


class Frontier:
    """A growing tree, kept as the roots of its largest whole subtrees, from the left."""

    def __init__(self, size: int, hashes: Sequence[bytes]) -> None:
        if len(hashes) != size.bit_count():
            raise ValueError(f"{len(hashes)} hashes do not stand for {size} leaves")
        self.size = size
        self._hashes = list(hashes)

    def append(self, leaf: bytes) -> None:
        carries = self.size
        while carries & 1:
            leaf = parent(self._hashes.pop(), leaf)
            carries >>= 1
        self._hashes.append(leaf)
        self.size += 1

    @property
    def root(self) -> bytes:
        *others, root = self._hashes or [EMPTY_ROOT]
        for other in reversed(others):
            root = parent(other, root)
        return root


def frontier_hashes(size: int, subtree: Subtree) -> list[bytes]:
    return inclusion_path(size, size + 1, subtree)[::-1]


def _siblings(index: int, size: int) -> list[tuple[int, int]]:
    """The leaves under each sibling on the way from that leaf to the root."""
    found = []
    for level in range((size - 1).bit_length()):
        start = ((index >> level) ^ 1) << level
        if start < size:
            found.append((start, min(start + (1 << level), size)))
    return found


def _consistency_parts(old_size: int, size: int) -> list[tuple[int, int]]:
    if not 0 < old_size < size:
        return []
    last_start = old_size & (old_size - 1)  # Where the old tree's last whole subtree starts.
    above = [
        (start, end)
        for start, end in _siblings(old_size - 1, size)
        if not last_start <= start < old_size
    ]
    return [(last_start, old_size), *above] if last_start else above
