"""Changing a workspace's files all together, with a journal that can put them back."""

import os
import stat
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from ledger.downstream import Refused
from speculation.file_memory import MISSING, FileMemory, Found
from speculation.file_metadata import ACL, DEFAULT_ACL, SET_ID, Metadata, labels_of
from speculation.file_state import FOLDER, digest_of, is_file, mode_of
from speculation.patches.pack import Content, chunks_of, verified
from speculation.patches.plan import Move, Record, State, remove_record, write_record
from speculation.patches.writer import Writer
from speculation.sandbox.overlay import TOP

# These vouch for the old content, so a write outside would drop them too.
_LOST_ON_WRITE = ("security.capability", "security.ima", "security.evm")


class Transaction:
    """One change to a workspace.

    `journal` is the transaction's own folder, which keeps the plan and each file's old content.
    """

    def __init__(self, workspace: Path, journal: Path) -> None:
        self._workspace, self._journal = workspace, journal
        self._writer = Writer(workspace, journal.name[:12])
        self._memory = FileMemory()
        self._is_reached_directly = cache(self._has_no_link)

    def run(self, moves: list[Move], new_content: Content) -> None:
        """Make the moves. After any error, the caller must roll back."""
        found = self._check(moves)
        moves = self._completed([*moves, *self._read_only_folders(moves, found)], found)
        files = {digest_of(m.before.version): m.path for m in moves if is_file(m.before.version)}
        sizes = {digest: found[path].size for digest, path in files.items()}
        old_content = write_record(self._journal, moves, sizes, self._chunks(files))
        try:
            self._check(moves)  # The journal took time to write.
        except Refused:
            remove_record(self._journal)  # A rollback would take that other change for ours.
            raise
        self._writer.make(moves, lambda d: old_content(d) if d in sizes else new_content(d))

    def roll_back(self) -> None:
        """Put back what a try has changed, but not what someone has edited since."""
        record, changed = Record(self._journal), []
        self._writer.remove_drafts(record.reversed_moves)
        for move in record.reversed_moves:
            found, versions = self._look(move.path), (move.before.version, move.after.version)
            # A folder's metadata changes in stages, and a path is missing between file and folder.
            is_between = found.version in (None, FOLDER) and FOLDER in versions
            if is_between or _fits(found, move.before):
                changed.append(Move(move.path, State(found.version), move.after))
        self._writer.make(changed, record.old_content, sparing=True)

    def _check(self, moves: list[Move]) -> dict[str, Found]:
        """Refuse a plan that does not fit the workspace. Return what is at its paths."""
        self._is_reached_directly.cache_clear()
        planned = {move.path: move.after.version for move in moves}
        parents = {_parent(move.path) for move in moves}
        found = {path: self._look(path) for path in planned.keys() | parents}
        for move in moves:
            if not _fits(found[move.path], move.before):
                raise Refused(f"{move.path} has changed since the patch was made")
            parent = _parent(move.path)
            if move.after.version and planned.get(parent, found[parent].version) != FOLDER:
                raise Refused(
                    f"{parent} is not a folder of the workspace, so it cannot hold a file"
                )
            for inner in (self._workspace / move.path).iterdir() if move.removes_folder else ():
                if f"{move.path}/{inner.name}" not in planned:
                    raise Refused(f"{move.path} has gained {inner.name} since the patch was made")
        return found

    def _read_only_folders(self, moves: list[Move], found: dict[str, Found]) -> Iterator[Move]:
        """These are opened for a moment. As moves, they get their modes back after a crash."""
        for path in found.keys() - {move.path for move in moves}:
            metadata = found[path].metadata
            if found[path].version != FOLDER or not metadata or metadata.mode & stat.S_IWUSR:
                continue
            if (self._workspace / path).lstat().st_uid == os.geteuid():
                yield Move(path, State(FOLDER), State(FOLDER, metadata))

    def _completed(self, moves: list[Move], found: dict[str, Found]) -> list[Move]:
        """The moves, with all that is needed to put each path back, and with what an edit keeps."""
        completed, first_names = [], dict[int, str]()
        for move in moves:
            old, before, after = found[move.path], State(None), move.after
            if old.version is not None:
                status = os.lstat(file := f"{self._workspace}/{move.path}")
                before = State(old.version, old.metadata, owner=(status.st_uid, status.st_gid))
                before.labels = labels_of(file) if old.metadata else ()
            if is_file(old.version) and first_names.setdefault(old.inode, move.path) != move.path:
                before.twin = first_names[old.inode]
            if is_file(after.version) and is_file(old.version) and after.owner is None:
                labels = tuple(each for each in before.labels if each[0] not in _LOST_ON_WRITE)
                after = replace(after, owner=before.owner, labels=labels)
            if is_file(after.version) and after.metadata is None:
                after = replace(after, metadata=_implied(move, found))
            completed.append(Move(move.path, before, after))
        return completed

    def _chunks(self, files: dict[str, str]) -> Iterable[bytes]:
        for digest, path in files.items():
            yield from verified(chunks_of(self._workspace / path), digest, path)

    def _look(self, path: str) -> Found:
        """A path is missing if a link leads to it: that file is not the workspace's."""
        is_ours = self._is_reached_directly(_parent(path))
        return self._memory.look(f"{self._workspace}/{path}") if is_ours else MISSING

    def _has_no_link(self, folder: str) -> bool:
        return os.path.realpath(self._workspace / folder) == str(self._workspace / folder)


def _fits(found: Found, state: State) -> bool:
    if found.version != state.version:
        return False
    if found.metadata is None or state.metadata is None:
        return True
    # The kernel drops a set-id bit by itself, for a user outside the file's group.
    differing = (found.metadata.mode ^ state.metadata.mode) & ~SET_ID
    return not differing and found.metadata.attributes == state.metadata.attributes


def _implied(move: Move, found: dict[str, Found]) -> Metadata | None:
    """The metadata that a file gets if none is stated. None if the kernel must work out its ACL."""
    mode, old = mode_of(move.after.version or ""), found[move.path]
    if is_file(old.version) and old.metadata is not None:
        changes_acl = old.metadata.get(ACL) and old.metadata.mode != mode
        return None if changes_acl else Metadata(mode, old.metadata.attributes)
    folder = _parent(move.path)
    while found[folder].version != FOLDER:
        folder = _parent(folder)
    inherited = found[folder].metadata
    return None if inherited and inherited.get(DEFAULT_ACL) else Metadata(mode)


def _parent(path: str) -> str:
    return path.rpartition("/")[0] or TOP
