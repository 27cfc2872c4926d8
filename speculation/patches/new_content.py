"""Where the executor finds the content of a patch's files."""

from collections.abc import Iterable
from pathlib import Path

from ledger.downstream import Refused
from speculation.file_state import digest_of, is_file
from speculation.patches.edits import edited
from speculation.patches.pack import Content, chunks_of
from speculation.patches.patch import Patch


class NewContent:
    """Content by its digest: from a source in the workspace, else from `outside`, else by edits.

    It is asked only for content that the patch does not also remove, so a source is still there.
    """

    def __init__(self, patch: Patch, workspace: Path, outside: Content | None) -> None:
        self._workspace, self._outside = workspace, outside
        self._sources = {digest_of(s.after): s.source for s in patch.steps if s.source}
        self._steps = {digest_of(s.after): s for s in patch.steps if not s.source}

    def __call__(self, digest: str) -> Iterable[bytes]:
        if source := self._sources.get(digest):
            file = self._workspace / source
            if file.resolve() != file or not file.is_file():
                raise Refused(f"{source} has changed since the patch was made")
            return chunks_of(file)
        if self._outside is not None:
            return self._outside(digest)
        step = self._steps[digest]
        old = (self._workspace / step.path).read_bytes() if is_file(step.before) else b""
        return [edited(step, old)]
