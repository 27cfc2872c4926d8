"""What an agent's step can do while it runs ahead, and the boundaries at which it stops."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple

from ledger.errors import BadInput
from speculation.ahead.shapes import Message
from speculation.branch import Branch
from speculation.errors import Escaped, NotAllowed, OverLimit, Rejected
from speculation.files import Files
from speculation.patches.selection import Selection
from speculation.sandbox.outcome import Outcome
from speculation.sandbox.overlay import Difference, as_changes
from speculation.tools import Tool

Kind = Literal["complete", "left_sandbox", "edit", "tool", "rejected", "limit"]

_DETAIL_LENGTH_MAX = 200


class Boundary(NamedTuple):
    kind: Kind
    detail: str


class Stopped(BaseException):
    """Ends a step at a boundary.

    It is a BaseException so that an agent's `except Exception` cannot report it as a tool's error.
    """


class NoWorkspace(BadInput):
    """The step asked for files, and `RunAhead` has no workspace."""


class _EditRefused(Exception):
    pass


_KINDS: dict[type[Exception], Kind] = {
    Escaped: "left_sandbox",
    _EditRefused: "edit",
    NotAllowed: "tool",
    Rejected: "rejected",
    OverLimit: "limit",
}


class Actions:
    """A step's actions, which run one at a time.

    The action that meets a boundary is undone, and no action runs after it.
    """

    def __init__(
        self,
        branch: Branch,
        files: Files | None,
        may_edit: Callable[[str], bool],
        messages: list[Message],
    ) -> None:
        self.boundary: Boundary | None = None
        self._branch, self._files, self._may_edit = branch, files, may_edit
        self._turn = asyncio.Lock()
        self._messages = messages
        # The counts of messages and steps before the actions that no message reports yet.
        self._told = self._told_steps = 0
        # The count of messages at each change to the files, and the changes so far.
        self.edits: list[int] = []
        self._changes: list[Difference] = []
        # The count of messages when the step asked for a workspace that there is not.
        self._refused_at: int | None = None
        if files is not None:
            files.review, files.minds_listings = self._review, True

    async def run(self, command: Sequence[str], *, input: str | bytes = b"") -> Outcome:
        return await self._act(lambda: self._files_for("run").run(command, input=input))

    async def read(self, path: str) -> str:
        return await self._act(lambda: self._files_for("read").read(path))

    async def write(self, path: str, content: str | bytes) -> None:
        await self._act(lambda: self._files_for("write").write(path, content))

    async def call(
        self, tool: Tool | Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Any:
        return await self._act(lambda: self._branch.call(tool, *arguments, **keywords))

    def spend(self, *, tokens: int) -> None:
        self._branch.spend(tokens=tokens)

    def stop_at(self, kind: Kind, detail: str) -> None:
        self.boundary = self.boundary or Boundary(kind, detail[:_DETAIL_LENGTH_MAX])

    async def undo_untold(self) -> None:
        """Undo the work that no message reports, since whoever carries on would repeat it."""
        async with self._turn:
            if self._refused_at is not None:
                del self._messages[self._refused_at :]  # Outside, that call would not have failed.
            if len(self._messages) == self._told:
                self.edits = [at for at in self.edits if at < self._told]
                if self._files is not None:
                    await self._files.revert("told")
                for step in self._branch.steps[self._told_steps :]:
                    self._branch.issuer.drop(
                        step, "it shared a result with a call that was stopped"
                    )

    async def _act[T](self, action: Callable[[], Awaitable[T]]) -> T:
        async with self._turn:
            try:
                if self.boundary is None:
                    if len(self._messages) != self._told:
                        if self._files is not None:
                            await self._files.mark("told")
                        self._told, self._told_steps = len(self._messages), len(self._branch.steps)
                    return await action()
            except tuple(_KINDS) as error:
                kind = next(kind for base, kind in _KINDS.items() if isinstance(error, base))
                self.stop_at(kind, str(error))
        raise Stopped

    def _files_for(self, action: str) -> Files:
        if self._files is None:
            problem = f"`actions.{action}` needs a workspace: give RunAhead one, or use `call`"
            self.stop_at("tool", problem)
            self._refused_at = len(self._messages)
            raise NoWorkspace(problem)
        return self._files

    def _review(self, selection: Selection) -> None:
        for change in as_changes(selection.kept):
            if not self._may_edit(change.path):
                raise _EditRefused(f"it may not change {change.path}")
        if selection.kept != self._changes:
            self._changes = selection.kept
            self.edits.append(self._told)
