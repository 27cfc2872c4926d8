"""Making a plan's moves in the workspace."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from ledger.downstream import Refused
from speculation.file_metadata import SET_ID, Metadata, metadata_of, set_metadata
from speculation.file_state import FOLDER, digest_of, is_file, link_target, mode_of, version_of
from speculation.patches.flushing import flush_all
from speculation.patches.pack import Content, verified
from speculation.patches.plan import Move, State
from speculation.sandbox.overlay import in_tree_order

# A retry would meet these again.
_LASTING_ERRORS = (errno.EINVAL, errno.ENOTSUP, errno.EPERM, errno.E2BIG, errno.ERANGE)


class Writer:
    """Writes each file by a rename, so that no reader sees half of one."""

    def __init__(self, workspace: Path, name: str) -> None:
        self._workspace = workspace
        self._draft_prefix = f".specledger-{name}."

    def make(self, moves: list[Move], content: Content, sparing: bool = False) -> None:
        """If `sparing`, leave out a move that something else is in the way of."""
        moves = sorted(moves, key=lambda move: in_tree_order(move.path))
        self._remove(moves, sparing)
        folders, files = [], []
        for move in moves:
            if move.after.version is None or (sparing and not self._can_hold(move)):
                continue
            if move.after.version == FOLDER:
                folders.append((move, self._make_folder(move)))
            else:
                files.append(move)
        self._put(files, content)
        # A folder may end read-only, so its mode comes last.
        for move, metadata in reversed(folders):
            _set(self._workspace / move.path, metadata, move.path)
        changed = {move.path.rpartition("/")[0] for move in moves} | {m.path for m, _ in folders}
        flush_all([path for name in changed if (path := self._workspace / name).is_dir()])

    def remove_drafts(self, moves: list[Move]) -> None:
        for folder in {move.path.rpartition("/")[0] for move in moves}:
            for draft in (self._workspace / folder).glob(f"{self._draft_prefix}*draft"):
                with suppress(OSError):
                    draft.unlink()

    def _remove(self, moves: list[Move], sparing: bool) -> None:
        for path in (self._workspace / m.path for m in moves if m.before.version == FOLDER):
            if (mode := path.lstat().st_mode) & 0o700 != 0o700:
                path.chmod(mode | 0o700)
        for move in reversed(moves):
            path, before, after = self._workspace / move.path, move.before, move.after
            if move.removes_folder:
                if not (sparing and any(path.iterdir())):
                    path.rmdir()
            elif before.version not in (None, FOLDER) and after.version in (None, FOLDER):
                path.unlink()

    def _can_hold(self, move: Move) -> bool:
        path = self._workspace / move.path
        is_taken = move.after.version != FOLDER and path.is_dir(follow_symlinks=False)
        return path.parent.resolve() == path.parent and path.parent.is_dir() and not is_taken

    def _make_folder(self, move: Move) -> Metadata:
        """Make it ready for its files, which inherit from it. Return the metadata to end with."""
        path, state = self._workspace / move.path, move.after
        path.mkdir(0o700 if state.mode or state.metadata else 0o777, exist_ok=True)
        _restore_ownership(path, state)
        metadata = state.metadata
        if metadata is None:
            metadata = metadata_of(path, path.lstat().st_mode)
            if state.mode:
                metadata = Metadata(state.mode | metadata.mode & stat.S_ISGID, metadata.attributes)
            path.chmod(metadata.mode | 0o700)
            return metadata_of(path, metadata.mode)
        _set(path, metadata.opened(), move.path)
        return metadata

    def _put(self, moves: list[Move], content: Content) -> None:
        drafts: dict[str, Path] = {}
        versions = {move.path: move.after.version for move in moves}
        for number, move in enumerate(sorted(moves, key=lambda move: bool(move.after.twin))):
            draft = (self._workspace / move.path).with_name(f"{self._draft_prefix}{number}.draft")
            twin, version = move.after.twin, move.after.version
            if (target := link_target(version)) is not None:
                draft.symlink_to(target)
                _restore_ownership(draft, move.after)
            elif twin in drafts and versions[twin] == version:
                draft.hardlink_to(drafts[twin])
            elif twin and twin not in versions and _is_plainly(self._workspace / twin, move.after):
                draft.hardlink_to(self._workspace / twin)
            else:
                self._write(draft, move, content)
            drafts[move.path] = draft
        flush_all([draft for path, draft in drafts.items() if is_file(versions[path])])
        for path, draft in drafts.items():
            draft.replace(self._workspace / path)

    def _write(self, draft: Path, move: Move, content: Content) -> None:
        state, digest = move.after, digest_of(move.after.version)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.writelines(verified(content(digest), digest, move.path))
        is_owner_kept = _restore_ownership(draft, state)
        kept = self._workspace / move.path if is_file(move.before.version) else draft
        metadata = state.metadata or metadata_of(kept, mode_of(state.version or ""))
        if not is_owner_kept:  # It would run as another user than it did.
            metadata = Metadata(metadata.mode & ~SET_ID, metadata.attributes)
        _set(draft, metadata, move.path)


def _is_plainly(path: Path, state: State) -> bool:
    """Whether that very file is at the path, with no link on the way and no set-id bit."""
    is_there = path.resolve() == path and version_of(path) == state.version
    return is_there and not path.lstat().st_mode & SET_ID


def _restore_ownership(path: Path, state: State) -> bool:
    """Give it its owner, group and labels, each if we may. Say whether it has the first two."""
    if state.owner is None:
        return False
    user, group = state.owner
    if ((status := path.lstat()).st_uid, status.st_gid) != state.owner:
        for ids in ((-1, group), (user, -1)):
            with suppress(OSError):
                os.chown(path, *ids, follow_symlinks=False)
        status = path.lstat()
    for name, value in state.labels:
        with suppress(OSError):
            os.setxattr(path, name, value)
    return (status.st_uid, status.st_gid) == state.owner


def _set(file: Path, metadata: Metadata, path: str) -> None:
    try:
        set_metadata(file, metadata)
    except OSError as error:
        if error.errno not in _LASTING_ERRORS:
            raise
        raise Refused(f"{path} cannot be given its mode or attributes: {error.strerror}") from None
