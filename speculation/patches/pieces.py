"""What an intent does not hold of its patch, as small patches for the checks to read."""

from collections.abc import Iterable, Iterator

from msgspec import json
from msgspec.structs import replace

from speculation.file_state import digest_of, is_file
from speculation.patches.edits import edit_of
from speculation.patches.making import Proposal
from speculation.patches.patch import Patch, Step

_PART_BYTES = 512 * 2**10
# Each part repeats the end of the one before it, so that no secret is cut in two.
_OVERLAP_BYTES = 32 * 2**10


def pieces_of(proposal: Proposal, is_bundled: bool) -> Iterator[Patch]:
    steps, size = list[Step](), 0
    for step in _steps(proposal, is_bundled):
        step_size = len(json.encode(step))
        if steps and size + step_size > _PART_BYTES:
            yield Patch(steps)
            steps, size = [], 0
        steps.append(step)
        size += step_size
    if steps:
        yield Patch(steps)


def _steps(proposal: Proposal, is_bundled: bool) -> Iterator[Step]:
    """A copy is new content where it lands. A move is not."""
    after = {step.path: digest_of(step.after) for step in proposal.patch.steps}
    for step in proposal.patch.steps:
        digest, source = digest_of(step.after), step.source
        is_copy = source not in (None, step.path) and after.get(source or "", digest) == digest
        if is_copy or (is_bundled and is_file(step.after) and source is None):
            for offset, part in _parts(proposal.content(digest)):
                yield replace(step, edits=[edit_of(offset, offset, part)])
        elif is_bundled:
            yield step


def _parts(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    offset, waiting = 0, b""
    for chunk in chunks:
        waiting += chunk
        while len(waiting) > _PART_BYTES:
            yield offset, waiting[: _character_start(waiting, _PART_BYTES)]
            passed = _character_start(waiting, _PART_BYTES - _OVERLAP_BYTES)
            offset, waiting = offset + passed, waiting[passed:]
    yield offset, waiting


def _character_start(content: bytes, index: int) -> int:
    """A cut within a character of UTF-8 would make text look binary."""
    return next((at for at in range(index, index - 4, -1) if content[at] >> 6 != 0b10), index)
