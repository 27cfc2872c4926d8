"""What a git index has staged, without the timestamps that a refresh rewrites.

It is read here because git itself must not be run on a sandbox's files from outside the sandbox.
"""

import struct
from hashlib import sha256

_HEADER = struct.Struct(">4sII")
_MODE_AT, _OBJECT_AT = 24, 40
_HAS_MORE_FLAGS = 0x4000


def staged_entries(index: bytes) -> list[bytes]:
    """Each entry's mode, object, flags and path. Raises ValueError if it is no index."""
    try:
        signature, version, count = _HEADER.unpack_from(index)
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError("it is not a git index")
        hash_size = 32 if sha256(index[:-32]).digest() == index[-32:] else 20
        entries, start = [], _HEADER.size
        for _ in range(count):
            flags_at = start + _OBJECT_AT + hash_size
            [flags] = struct.unpack_from(">H", index, flags_at)
            path_at = flags_at + (4 if flags & _HAS_MORE_FLAGS else 2)
            if version == 4:  # A path starts with a varint: how much of the last path to drop.
                while index[path_at] & 0x80:
                    path_at += 1
                path_at += 1
            end = index.index(b"\0", path_at)
            mode = index[start + _MODE_AT : start + _MODE_AT + 4]
            entries.append(mode + index[start + _OBJECT_AT : end])
            start = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
    except struct.error, IndexError:
        raise ValueError("the git index is cut short") from None
    return entries
