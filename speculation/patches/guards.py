"""What no patch may do, whoever made it."""

import os
import stat
from pathlib import Path

from ledger.downstream import Refused
from speculation.file_memory import status_of
from speculation.file_metadata import SET_ID, Metadata, may_be_set
from speculation.file_state import FOLDER, Version, is_file, link_target, mode_of
from speculation.patches.patch import Patch, Step
from speculation.sandbox.overlay import TOP

# Whoever can write in these can run code as the workspace's owner.
PROTECTED = (".git", ".specledger")


def check_patch(patch: Patch, workspace: Path) -> None:
    """Raises Refused for a path or link that leaves the workspace, or for forbidden metadata."""
    planned = {step.path: step.after for step in patch.steps}
    if len(planned) < len(patch.steps):
        raise Refused("the patch names a path twice")
    stated = {step.path: step.metadata_after for step in patch.steps if step.metadata_after}
    for step in patch.steps:
        if not (step.path == TOP and step.before == step.after == FOLDER):
            _check_path(step.path)
        for other in (step.source, step.twin):
            if other is not None:
                _check_path(other)
        if step.metadata_after is not None:
            _check_metadata(step, step.metadata_after, workspace, stated)
        target = link_target(step.after)
        if target is not None and not _stays_inside(step.path, target, workspace, planned):
            raise Refused(
                f"the link {step.path} leaves the workspace, or leads to a protected path"
            )


def is_protected(path: str) -> bool:
    return any(part.lower() in PROTECTED for part in path.split("/"))


def _check_path(path: str) -> None:
    if {"", ".", ".."}.intersection(path.split("/")) or "\0" in path:
        raise Refused(f"{path} is not a plain path within the workspace")
    if is_protected(path):
        raise Refused(f"{path} is protected: no patch may change {' or '.join(PROTECTED)}")


def _check_metadata(
    step: Step, metadata: Metadata, workspace: Path, stated: dict[str, Metadata]
) -> None:
    for name, _ in metadata.attributes:
        if not may_be_set(name):
            raise Refused(f"{step.path} has the attribute {name}, which no patch may set")
    if step.after != FOLDER and not (
        is_file(step.after) and mode_of(step.after or "") == metadata.mode & 0o777
    ):
        raise Refused(f"the metadata of {step.path} does not fit its version")
    allowed = 0
    if step.after == FOLDER and metadata.mode & stat.S_ISGID:
        # A folder may keep this bit, or inherit it.
        parent = step.path.rpartition("/")[0] or TOP
        if step.before != FOLDER and parent in stated:
            allowed = stated[parent].mode & stat.S_ISGID
        elif status := status_of(workspace / (step.path if step.before == FOLDER else parent)):
            allowed = status.st_mode & stat.S_ISGID
    if metadata.mode & SET_ID & ~allowed:
        raise Refused(f"{step.path} has a set-user-ID or set-group-ID bit, which no patch may set")


def _stays_inside(link: str, target: str, workspace: Path, planned: dict[str, Version]) -> bool:
    """Whether the link stays in the workspace, as the kernel will resolve it after the patch."""
    reached, left = link.split("/")[:-1], target.split("/")
    for _ in range(1_000):
        if not left:
            return not is_protected("/".join(reached))
        part = left.pop(0)
        if target.startswith("/") or (part == ".." and not reached):
            return False
        if part == "..":
            reached.pop()
        elif part not in ("", "."):
            path = "/".join([*reached, part])
            if path in planned:
                onward = link_target(planned[path])
            else:
                file = workspace / path
                onward = os.readlink(file) if os.path.islink(file) else None  # noqa: PTH114, PTH115
            if onward is None:
                reached.append(part)
            else:
                target, left = onward, [*onward.split("/"), *left]
    return False
