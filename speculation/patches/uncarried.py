"""The changes that no patch can carry. Each is rejected with its cause."""

from collections import Counter

from speculation.errors import Rejected
from speculation.file_memory import Found
from speculation.file_metadata import ACL
from speculation.file_state import FOLDER, SPECIAL, digest_of, is_file
from speculation.sandbox.box import Sandbox
from speculation.sandbox.overlay import Difference


def reject_uncarried(sandbox: Sandbox, kept: list[Difference]) -> None:
    look = sandbox.overlay.memory.look
    old = {e.path: look(f"{sandbox.workspace}/{e.path}") for e in kept if is_file(e.before)}
    names_changed = Counter(found.inode for found in old.values())
    removed = {digest_of(e.before): e.path for e in kept if e.path in old and e.after is None}
    heirs: set[int] = set()
    for each in kept:
        _require_plain(each)
        if not is_file(each.after):
            continue
        if each.path in old:
            origin = old[each.path]
        elif (moved := removed.get(digest_of(each.after))) and old[moved].size:
            origin = old[moved]
        else:
            continue
        # An overlay parts a file from its other names, whether or not the command would have.
        is_parted = origin.links > 1 and origin.inode in heirs and each.twin is None
        heirs.add(origin.inode)
        if is_parted or origin.links > names_changed[origin.inode]:
            raise Rejected(
                "patch",
                f"{each.path} has another hard link, which the sandbox cannot change with it: "
                "replace the link with a copy, or run this command outside",
            )
        if _has_lost_acl(each, origin):
            raise Rejected(
                "patch",
                f"{each.path} was replaced by a file without its ACL, which names users or groups "
                "that a sandboxed command cannot name: write to the file in place",
            )


def _require_plain(each: Difference) -> None:
    path, before, after, had, has, _ = each
    names = [name for metadata in (had, has) if metadata for name, _ in metadata.attributes]
    if SPECIAL in (before, after) or not _is_utf8(f"{path}{before}{after}"):
        raise Rejected("patch", f"{path!r} is no file, folder or link with a name in UTF-8")
    if not _is_utf8("".join(names)):
        raise Rejected("patch", f"{path} has an attribute whose name is not in UTF-8")
    needed = 0o500 if after == FOLDER else 0o400
    if has is not None and has.mode & needed != needed:
        raise Rejected("patch", f"its owner cannot read {path}, so it could not be undone")


def _has_lost_acl(each: Difference, origin: Found) -> bool:
    """`sed -i` and its like fail to copy such an ACL, and give the group all that its mask had."""
    had, has = origin.metadata, each.metadata_after
    if had is None or has is None or each.before == each.after:
        return False
    return had.names_others() and has.get(ACL) is None and had.mode == has.mode


def _is_utf8(text: str) -> bool:
    return text == text.encode(errors="replace").decode()
