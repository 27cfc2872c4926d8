"""An overlay layer that makes secrets look empty, and leaves git seeing no change."""

import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from speculation.sandbox.repository import repository_of, write_index
from speculation.sandbox.scratch import remove_tree
from speculation.sandbox.secret_files import harmless_part


class Mask:
    """`folder` stands for the root, so that each mounted tree finds its own layer in it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.hidden: set[Path] = set()

    def layer_for(self, tree: Path) -> Path | None:
        return layer if (layer := self._own(tree)).exists() else None

    def covers(self, path: Path) -> bool:
        return not self.hidden.isdisjoint((path, *path.parents))

    def hide(self, paths: Iterable[Path], trees: Collection[Path]) -> None:
        """Hide just these paths, or what they link to, where that is within one of the trees."""
        real = {Path(os.path.realpath(path)) for path in paths}
        real = {p for p in real if os.path.exists(p) and not set(trees).isdisjoint(p.parents)}  # noqa: PTH110
        self.hidden = {path for path in real if real.isdisjoint(path.parents)}
        if self._folder.exists():
            remove_tree(self._folder)
        by_repository, written = defaultdict(list), list(self.hidden)
        for path in self.hidden:
            self._write_blank(path)
            by_repository[repository_of(path.parent)].append(path)
        for repository, hidden in by_repository.items():
            if repository is not None:
                draft = self._folder / "index"
                if write_index(repository, hidden, draft):
                    written.append(index := repository.git_folder / "index")
                    self._own(index).parent.mkdir(parents=True, exist_ok=True)
                    draft.rename(self._own(index))
        # A merged folder has the mode and the times of its highest layer.
        for folder in sorted({f for path in written for f in path.parents}, reverse=True):
            if any(map(folder.is_relative_to, trees)):
                with suppress(OSError):
                    shutil.copystat(folder, self._own(folder))

    def _write_blank(self, path: Path) -> None:
        (blank := self._own(path)).parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            blank.mkdir()
            os.setxattr(blank, "user.overlay.opaque", b"y")
        else:
            blank.write_bytes(harmless_part(path))
        status = path.stat()
        blank.chmod(status.st_mode & 0o777)
        os.utime(blank, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _own(self, path: Path) -> Path:
        return self._folder / path.relative_to("/")
