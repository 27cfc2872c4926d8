"""Changing a workspace's files all together, with a journal that can put them back."""

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from ledger.downstream import Refused
from ledger.home import flush, replace_private
from speculation.file_state import FOLDER, Version, is_file, link_target, mode_of, version_of
from speculation.patches.patch import Step, folder_mode, is_folder_removed

_PLAN = "plan.json"


class Transaction:
    """One change to a workspace.

    `journal` is the transaction's own folder, which keeps the plan and each file's old content.
    """

    def __init__(self, workspace: Path, journal: Path) -> None:
        self._workspace = workspace
        self._journal = journal
        self._draft_name = f".specledger-{journal.name[:12]}.draft"

    def run(self, steps: Sequence[Step], content_of: Callable[[int, bytes], bytes]) -> None:
        """Apply the steps.

        After an error, the caller must roll back. `content_of` takes a step's number and old
        content, and returns the new content.
        """
        self._check_versions(steps)
        contents = {}
        for number, step in enumerate(steps):
            old = (self._workspace / step.path).read_bytes() if is_file(step.before) else b""
            if is_file(step.before):
                replace_private(self._journal / str(number), old)
            if is_file(step.after):
                contents[number] = content_of(number, old)
        plan = [Step(step.path, step.before, step.after) for step in steps]
        for step in filter(is_folder_removed, plan):
            step.mode = folder_mode(self._workspace / step.path)  # A rollback needs the mode.
        replace_private(self._journal / _PLAN, msgspec.json.encode(plan))
        self._check_versions(steps)  # The journal took time to write.
        self._move(steps, range(len(steps)), contents.__getitem__)

    def roll_back(self) -> None:
        """Put back what a try has changed, but not what someone has edited since."""
        steps = self.reversed_plan()
        for folder in {(self._workspace / step.path).parent for step in steps}:
            with suppress(OSError):
                (folder / self._draft_name).unlink()
        changed = []
        for number, step in enumerate(steps):
            found = self._version(step.path)
            # A path that changes to or from a folder is missing for a moment.
            is_between = found is None and FOLDER in (step.before, step.after)
            if found == step.before or is_between:
                step.before = found
                changed.append(number)
        self._move(steps, changed, self.old_content, sparing=True)

    def reversed_plan(self) -> list[Step]:
        if not (self._journal / _PLAN).exists():
            return []
        plan = msgspec.json.decode((self._journal / _PLAN).read_bytes(), type=list[Step])
        return [Step(step.path, step.after, step.before, mode=step.mode) for step in plan]

    def old_content(self, number: int) -> bytes:
        return (self._journal / str(number)).read_bytes()

    def _check_versions(self, steps: Sequence[Step]) -> None:
        planned = {step.path: step.after for step in steps}
        for step in steps:
            if self._version(step.path) != step.before:
                raise Refused(f"{step.path} has changed since the patch was made")
            parent = step.path.rpartition("/")[0]
            home = planned.get(parent, self._version(parent)) if parent else FOLDER
            if step.after is not None and home != FOLDER:
                raise Refused(
                    f"{parent} is not a folder of the workspace, so it cannot hold a file"
                )
            for inner in (self._workspace / step.path).iterdir() if is_folder_removed(step) else ():
                if f"{step.path}/{inner.name}" not in planned:
                    raise Refused(f"{step.path} has gained {inner.name} since the patch was made")

    def _version(self, path: str) -> Version:
        """The path's version, or None if a link leads to it: that file is not the workspace's."""
        folder = (self._workspace / path).parent
        return (
            version_of(self._workspace / path) if os.path.realpath(folder) == str(folder) else None
        )

    def _move(
        self,
        steps: Sequence[Step],
        numbers: Iterable[int],
        content: Callable[[int], bytes],
        sparing: bool = False,
    ) -> None:
        ordered = sorted(numbers, key=lambda number: steps[number].path.split("/"))
        for step in (steps[number] for number in reversed(ordered)):
            path = self._workspace / step.path
            if is_folder_removed(step):
                if not (sparing and any(path.iterdir())):
                    path.rmdir()
            elif step.before not in (None, FOLDER) and step.after in (None, FOLDER):
                path.unlink()
        for number in ordered:
            step, path = steps[number], self._workspace / steps[number].path
            if step.after is None or (sparing and not self._can_hold(path, step)):
                continue
            if step.after == FOLDER:
                path.mkdir(0o700 if step.mode else 0o777, exist_ok=True)
                if step.mode:
                    path.chmod(step.mode)
            else:
                self._put(path, step, content(number) if is_file(step.after) else b"")
        for folder in {(self._workspace / steps[number].path).parent for number in ordered}:
            if folder.is_dir():
                flush(folder)

    def _can_hold(self, path: Path, step: Step) -> bool:
        is_taken = step.after != FOLDER and version_of(path) == FOLDER
        return (
            os.path.realpath(path.parent) == str(path.parent)
            and path.parent.is_dir()
            and not is_taken
        )

    def _put(self, path: Path, step: Step, content: bytes) -> None:
        """Write by a rename, so that no reader sees half a file and no hard link is changed."""
        assert step.after is not None
        draft = path.with_name(self._draft_name)
        if (target := link_target(step.after)) is not None:
            draft.symlink_to(target)
        else:
            with draft.open("xb") as file:
                os.fchmod(file.fileno(), mode_of(step.after))
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if is_file(step.before):
                with suppress(PermissionError):
                    shutil.chown(draft, (old := path.stat()).st_uid, old.st_gid)
        draft.replace(path)
