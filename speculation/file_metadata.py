"""A file's or folder's mode and extended attributes, which include its ACLs."""

import errno
import os
import stat
import struct
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

type Attributes = tuple[tuple[str, bytes], ...]

ACL = "system.posix_acl_access"
DEFAULT_ACL = "system.posix_acl_default"
SET_ID = stat.S_ISUID | stat.S_ISGID

_OVERLAYS = "user.overlay."
# An overlay stores a command's own `user.overlay.*` under this prefix.
_ESCAPED = "user.overlay.overlay."
_NAMED_USER, _NAMED_GROUP = 2, 8


class Metadata(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    mode: Annotated[int, Meta(ge=0, le=0o7777)]
    # Those that a command can set, sorted by name.
    attributes: Attributes = ()

    def get(self, name: str) -> bytes | None:
        return dict(self.attributes).get(name)

    def opened(self) -> Metadata:
        """The same for a folder, but its owner may change what is in it."""
        return Metadata(self.mode | 0o700, self.attributes)

    def names_others(self) -> bool:
        """Whether its ACL names a user or a group that is not this process's."""
        own = {_NAMED_USER: os.geteuid(), _NAMED_GROUP: os.getegid()}
        entries = struct.iter_unpack("<HHI", (self.get(ACL) or b"")[4:])
        return any(own.get(tag, id) != id for tag, _, id in entries)


def may_be_set(name: str) -> bool:
    is_users = name.startswith("user.") and not name.startswith(_OVERLAYS) and "\0" not in name
    return is_users or name in (ACL, DEFAULT_ACL)


def metadata_of(path: Path | str, mode: int) -> Metadata:
    names = (name for name in _names(path) if may_be_set(name) or name.startswith(_ESCAPED))
    return Metadata(stat.S_IMODE(mode), tuple((name, os.getxattr(path, name)) for name in names))


def labels_of(path: Path | str) -> Attributes:
    """The attributes that belong to the system, such as an SELinux label."""
    names = (name for name in _names(path) if not (may_be_set(name) or name.startswith(_OVERLAYS)))
    return tuple((name, os.getxattr(path, name)) for name in names)


def set_metadata(path: Path, metadata: Metadata) -> None:
    """Change only what differs, since only the owner may change anything."""
    found = metadata_of(path, path.lstat().st_mode)
    if found.attributes != metadata.attributes:
        if not found.mode & stat.S_IWUSR:  # A `user.*` attribute needs the right to write.
            path.chmod(found.mode | stat.S_IWUSR)
        had, wanted = dict(found.attributes), dict(metadata.attributes)
        for name in filter(may_be_set, had.keys() - wanted.keys()):
            os.removexattr(path, name)
        # The ACL goes last, because it may take that right away.
        for name in sorted(wanted, key=lambda name: name == ACL):
            if had.get(name) != wanted[name]:
                os.setxattr(path, name, wanted[name])
    if stat.S_IMODE(path.lstat().st_mode) != metadata.mode:
        path.chmod(metadata.mode)


def _names(path: Path | str) -> list[str]:
    try:
        return sorted(os.listxattr(path, follow_symlinks=False))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return []
