"""Which of a sandbox's changes go into its patch."""

import re
from collections.abc import Callable, Sequence
from fnmatch import translate
from functools import lru_cache
from typing import NamedTuple, Self

from speculation.file_state import FOLDER
from speculation.sandbox.box import Sandbox
from speculation.sandbox.overlay import TOP, Difference


class Selection(NamedTuple):
    kept: list[Difference]

    @classmethod
    def of(cls, sandbox: Sandbox, ignore: Sequence[str]) -> Self:
        is_ignored = matcher([".git", *ignore])
        kept, removed = [], set()
        for each in sandbox.differences():
            # What is in a removed folder goes with it. The folder is listed first.
            if each.path.rpartition("/")[0] in removed or not is_ignored(each.path):
                kept.append(each)
                if each.before == FOLDER and each.after != FOLDER:
                    removed.add(each.path)
        return cls(kept)


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Tests whether a pattern matches a path, a folder above it, or the name of either."""
    match, folders = _compiled(tuple(patterns)).match, {"": False}

    def matches(path: str) -> bool:
        unknown, folder = [], path.rpartition("/")[0]
        while folder not in folders:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        is_matched = folders[folder]
        for folder in reversed(unknown):
            is_matched = folders[folder] = is_matched or matches_itself(folder)
        return is_matched or matches_itself(path)

    def matches_itself(path: str) -> bool:
        return path != TOP and bool(match(path) or match(path.rpartition("/")[2]))

    return matches


@lru_cache(maxsize=64)
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(translate(pattern.rstrip("/")) for pattern in patterns) or "(?!)")
