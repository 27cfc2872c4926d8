"""The edits that turn a file's old content into its new content."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate, takewhile
from operator import eq

from ledger.downstream import Refused
from speculation.file_state import has_content
from speculation.patches.patch import Edit, Step

_ONE_EDIT_BYTES_MAX = 16_384
_COMPARED_LINES_MAX = 50_000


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


def edit_of(start: int, end: int, content: bytes) -> Edit:
    try:
        return Edit(start, end, text=content.decode())
    except UnicodeDecodeError:
        return Edit(start, end, base64=b64encode(content).decode())


def edits_between(old: bytes, new: bytes) -> Iterator[Edit]:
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
        yield edit_of(offsets[start], offsets[end], b"".join(come[first:last]))


def _shared(old: list[bytes], new: list[bytes]) -> int:
    """How many leading lines `old` and `new` share."""
    return sum(takewhile(bool, map(eq, old, new, strict=False)))
