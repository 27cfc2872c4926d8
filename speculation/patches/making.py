"""From a sandbox's changes to a patch."""

import stat
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from ledger.downstream import Refused
from ledger.model.parsing import COMMAND_BYTES_MAX
from speculation.errors import Rejected
from speculation.file_memory import status_of
from speculation.file_metadata import DEFAULT_ACL, Metadata, metadata_of
from speculation.file_state import FOLDER, digest_of, is_file
from speculation.patches.edits import edits_between
from speculation.patches.guards import check_patch, is_protected
from speculation.patches.pack import chunks_of, verified
from speculation.patches.patch import Patch, Step
from speculation.patches.uncarried import reject_uncarried
from speculation.sandbox.box import Sandbox
from speculation.sandbox.overlay import Difference

CONTENT_BYTES_MAX = 256 * 2**20
STEPS_MAX = 100_000

_INTENT_BYTES_MAX = COMMAND_BYTES_MAX - 1_024
# Below this, a patch holds even what was moved or copied, which spares the search for sources.
_SMALL_BYTES_MAX = 32 * 2**10
# Edits are worked out in memory.
_EDITED_BYTES_MAX = 8 * 2**20


class Proposal:
    """A sandbox's changes as a patch without edits, whose content is still in the sandbox."""

    def __init__(self, sandbox: Sandbox, kept: list[Difference]) -> None:
        self.workspace, self.upper = sandbox.workspace, sandbox.upper
        if len(kept) > STEPS_MAX:
            raise _too_large(f"{STEPS_MAX:,} changes", ((each.path, 1) for each in kept))
        reject_uncarried(sandbox, kept)
        self._paths = {digest_of(each.after): each.path for each in kept if is_file(each.after)}
        sizes = {d: (self.upper / path).lstat().st_size for d, path in self._paths.items()}
        sources = _sources(sandbox, kept, sizes) if sum(sizes.values()) > _SMALL_BYTES_MAX else {}
        # The size of each content that the workspace lacks, by its digest.
        self.sizes = {digest: size for digest, size in sizes.items() if digest not in sources}
        if sum(self.sizes.values()) > CONTENT_BYTES_MAX:
            weights = ((self._paths[digest], size) for digest, size in self.sizes.items())
            raise _too_large(f"{CONTENT_BYTES_MAX // 2**20} MiB of new content", weights)
        self._folder_metadata = cache(self._read_folder_metadata)
        self.patch = Patch([self._step(each, sources.get(digest_of(each.after))) for each in kept])
        try:
            check_patch(self.patch, self.workspace)
        except Refused as refusal:
            raise Rejected("patch", str(refusal)) from None

    def content(self, digest: str) -> Iterable[bytes]:
        path = self._paths[digest]
        return verified(chunks_of(self.upper / path), digest, path)

    def with_edits(self) -> Patch | None:
        """The patch with its content in it, or None if that is too large for an intent."""
        steps, room = [], _INTENT_BYTES_MAX - self.patch.size()
        for step in self.patch.steps:
            if room < 0:
                return None
            if is_file(step.after) and step.source is None:
                old_file, size = self.workspace / step.path, self.sizes[digest_of(step.after)]
                old_size = old_file.lstat().st_size if is_file(step.before) else 0
                if size - old_size > room or max(size, old_size) > _EDITED_BYTES_MAX:
                    return None
                old = old_file.read_bytes() if old_size else b""
                edits = list(edits_between(old, (self.upper / step.path).read_bytes()))
                room -= len(json.encode({"edits": edits}))
                steps.append(replace(step, edits=edits))
            else:
                steps.append(step)
        return Patch(steps) if room >= 0 else None

    def _step(self, difference: Difference, source: str | None) -> Step:
        path, before, after, had, has, twin = difference
        step = Step(path, before, after, source=source)
        step.twin = None if twin is None or is_protected(twin) else twin
        if not self._is_implied(difference):
            step.metadata_before, step.metadata_after = had, has
        elif after == FOLDER and has is not None:
            step.mode = has.mode
        return step

    def _is_implied(self, difference: Difference) -> bool:
        """Whether a step gives the right metadata without stating any."""
        path, before, after, had, has, _ = difference
        if any(each and (each.attributes or each.mode > 0o777) for each in (had, has)):
            return False
        if has is None:
            return True
        folder = self._folder_metadata(path.rpartition("/")[0])
        if after == FOLDER and (before == FOLDER or has.mode < 0o700 or folder.mode & stat.S_ISGID):
            return False
        return folder.get(DEFAULT_ACL) is None

    def _read_folder_metadata(self, folder: str) -> Metadata:
        return metadata_of(path := Path(self.upper, folder), path.lstat().st_mode)


def _sources(sandbox: Sandbox, kept: list[Difference], sizes: dict[str, int]) -> dict[str, str]:
    """By digest, a file that has the new content already, among those changed or read."""
    sources = {digest_of(each.before): each.path for each in kept if is_file(each.before)}
    wanted = {size for digest, size in sizes.items() if digest not in sources}
    changed = {each.path for each in kept}
    for path in sandbox.used.paths():
        file = sandbox.workspace / path
        if path in changed or is_protected(path) or not (status := status_of(file)):
            continue
        if status.st_size in wanted and stat.S_ISREG(status.st_mode) and file.resolve() == file:
            with suppress(PermissionError):
                sources.setdefault(digest_of(sandbox.overlay.memory.look(str(file)).version), path)
    return sources


def _too_large(limit: str, weights: Iterable[tuple[str, int]]) -> Rejected:
    totals: Counter[str] = Counter()
    for path, weight in weights:
        totals[path.partition("/")[0]] += weight
    [(largest, _)] = totals.most_common(1)
    return Rejected("size", f"the patch has over {limit}. If {largest!r} is a build's, `ignore` it")
