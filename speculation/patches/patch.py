"""A patch: for each path, its version before and after, and the edits between the two."""

import os
from base64 import b64decode, b64encode
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate, takewhile
from operator import eq
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, json

from ledger.downstream import Refused
from speculation.file_state import FOLDER, Version, has_content, is_file, link_target
from speculation.sandbox.overlay import Difference, readable

# Whoever can write in these can run code as the workspace's owner.
PROTECTED = (".git", ".specledger")

_Version = Annotated[str, Meta(pattern=r"\A(folder|link:[^\x00]+|file:[0-7]{3}:[0-9a-f]{64})\Z")]
_ONE_EDIT_BYTES_MAX = 16_384
_COMPARED_LINES_MAX = 50_000


class Edit(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Replaces bytes `start` to `end` of the old content with `text`, or with decoded `base64`."""

    start: Annotated[int, Meta(ge=0)]
    end: Annotated[int, Meta(ge=0)]
    text: str = ""
    base64: str = ""


class Step(Struct, omit_defaults=True, forbid_unknown_fields=True):
    path: str
    before: _Version | None
    after: _Version | None
    edits: list[Edit] = []
    # The mode of the folder, if this step makes one.
    mode: Annotated[int, Meta(ge=0o700, le=0o777)] | None = None


class Patch(Struct, forbid_unknown_fields=True):
    steps: list[Step]

    def size(self) -> int:
        return len(json.encode(self))

    def versions(self) -> dict[str, Version]:
        return {step.path: step.after for step in self.steps}


def step_for(difference: Difference, workspace: Path, upper: Path) -> Step:
    path, before, after = difference
    if after == FOLDER:
        return Step(path, before, after, mode=folder_mode(upper / path))
    if not is_file(after):
        return Step(path, before, after)
    with readable(upper / path):
        new = (upper / path).read_bytes()
    old = (workspace / path).read_bytes() if is_file(before) else b""
    return Step(path, before, after, list(_edits(old, new)))


def folder_mode(folder: Path) -> int:
    return folder.lstat().st_mode & 0o777 | 0o700


def edited(step: Step, old: bytes) -> bytes:
    pieces, done = [], 0
    try:
        for edit in step.edits:
            pieces += [old[done : edit.start], edit.text.encode(), b64decode(edit.base64)]
            done = edit.end
    except ValueError:
        pieces = []
    content = b"".join([*pieces, old[done:]])
    if not has_content(step.after or "", content):
        raise Refused(f"the edits of {step.path} do not give the version that the patch states")
    return content


def check_paths(patch: Patch, workspace: Path) -> None:
    """Raises Refused for a path or a new link that leaves the workspace."""
    planned = patch.versions()
    if len(planned) < len(patch.steps):
        raise Refused("the patch names a path twice")
    for step in patch.steps:
        parts = step.path.split("/")
        if {"", ".", ".."}.intersection(parts) or "\0" in step.path:
            raise Refused(f"{step.path} is not a plain path within the workspace")
        if is_protected(step.path):
            raise Refused(f"{step.path} is protected: no patch may change {' or '.join(PROTECTED)}")
        target = link_target(step.after)
        if target is not None and not _stays_inside(step.path, target, workspace, planned):
            raise Refused(
                f"the link {step.path} leaves the workspace, or leads to a protected path"
            )


def is_protected(path: str) -> bool:
    return any(part.lower() in PROTECTED for part in path.split("/"))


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


def _edits(old: bytes, new: bytes) -> Iterator[Edit]:
    old_lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    head = _shared(old_lines, new_lines)
    tail = _shared(old_lines[head:][::-1], new_lines[head:][::-1])
    gone, come = (lines[head : len(lines) - tail] for lines in (old_lines, new_lines))
    offsets = list(accumulate(map(len, old_lines[: len(old_lines) - tail]), initial=0))[head:]
    spans = [(0, len(gone), 0, len(come))]
    if sum(map(len, come)) > _ONE_EDIT_BYTES_MAX and len(gone) + len(come) <= _COMPARED_LINES_MAX:
        opcodes = SequenceMatcher(None, gone, come).get_opcodes()
        spans = [opcode[1:] for opcode in opcodes if opcode[0] != "equal"]
    for start, end, first, last in spans:
        content = b"".join(come[first:last])
        try:
            yield Edit(offsets[start], offsets[end], text=content.decode())
        except UnicodeDecodeError:
            yield Edit(offsets[start], offsets[end], base64=b64encode(content).decode())


def _shared(old: list[bytes], new: list[bytes]) -> int:
    """How many leading lines `old` and `new` share."""
    return sum(takewhile(bool, map(eq, old, new, strict=False)))


def is_folder_removed(step: Step | Difference) -> bool:
    return step.before == FOLDER and step.after != FOLDER
