"""How a command ended, and whether its answer may differ from the one that it gives outside."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from speculation.sandbox.absences import absences
from speculation.sandbox.layout import Layout
from speculation.sandbox.overlay import Change
from speculation.sandbox.places import Places
from speculation.sandbox.supervisor import Ending, Limit
from speculation.sandbox.trace import ATTEMPTS_MAX, Attempt, Trace

CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_INCIDENTAL = frozenset({".git", *CACHES})


class Outcome(msgspec.Struct):
    exit_status: int
    # The changes made by this command and by the commands before it.
    changes: list[Change]
    egress: list[Attempt]
    # The limit at which the command was killed.
    limit: Limit | None
    stdout: str
    stderr: str
    # The secrets that it opened, and found empty.
    hidden: list[str] = []

    @property
    def ok(self) -> bool:
        return self.exit_status == 0 and not self.egress

    def add_tries(self, tries: Sequence[Attempt]) -> None:
        self.egress = [*self.egress, *tries][:ATTEMPTS_MAX]


def outcome_of(ending: Ending, trace: Trace, changes: list[Change]) -> Outcome:
    stdout, stderr = (text.decode(errors="replace") for text in (ending.stdout, ending.stderr))
    return Outcome(ending.exit_status, changes, trace.attempts(), ending.limit, stdout, stderr)


def add_absences(
    outcome: Outcome, trace: Trace, layout: Layout, places: Places, words: list[str]
) -> None:
    is_merged = any("2>&1" in word and (outcome.exit_status or "|" in word) for word in words)
    errors = f"{outcome.stderr}\n{outcome.stdout}" if is_merged else outcome.stderr
    lacking = dict.fromkeys(absences(trace, errors, layout, places))
    outcome.add_tries([Attempt("read", path, 1) for path in lacking])


def add_secrets(outcome: Outcome, trace: Trace, layout: Layout, words: list[str]) -> None:
    """A search opens secrets in passing, so that alone is no boundary."""
    mask, workspace = layout.mask, layout.workspace
    if not mask.hidden:
        return
    opened = sorted(path for path in trace.touched | trace.searched if mask.covers(Path(path)))
    outcome.hidden = [os.path.relpath(path, workspace) for path in opened]
    named = [path for path in opened if _is_named(Path(path).name, words)]
    changed = [workspace / change.path for change in outcome.changes]
    kept = (path for path in changed if _INCIDENTAL.isdisjoint(path.relative_to(workspace).parts))
    # Finding a secret empty may be why it failed, or may have gone into a file.
    has_failed = outcome.exit_status and (outcome.stdout or outcome.stderr)
    if has_failed or any(_is_written(path, trace) for path in kept):
        used = [path for path in opened if path in trace.touched or path in named]
    else:
        used = named if trace.has_written_privately else []
    outcome.add_tries([Attempt("read", path, 1) for path in used])
    # A patch would put what it made of the empty file in place of the real one.
    outcome.add_tries([Attempt("write", str(path), 1) for path in changed if mask.covers(path)])
    for path in named:
        name = os.path.relpath(path, workspace)
        outcome.stderr += f"specledger: {name} may hold a secret, so it looks empty here\n"


def _is_named(name: str, words: list[str]) -> bool:
    """`os.environ` does not name `.env`."""
    return any(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", word) for word in words)


def _is_written(path: Path, trace: Trace) -> bool:
    """A build may write a folder under another name, and then rename it."""
    return not trace.written.isdisjoint(map(str, (path, *path.parents)))
