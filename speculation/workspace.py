"""`Workspace`: a folder that branches work on in sandboxes, and that the winner patches."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from ledger import Ledger
from speculation import delivery
from speculation.commits import link_to
from speculation.patches.executor import PatchExecutor
from speculation.running import in_thread, uninterrupted
from speculation.sandbox.box import Sandbox
from speculation.sandbox.layout import Exposure, checked_workspace
from speculation.sandbox.outcome import CACHES
from speculation.sandbox.spares import Spares
from speculation.sandbox.supervisor import Limits
from speculation.tools import Tool

_APPLY_TIMEOUT = "2m"


class Workspace(Tool):
    """A folder that branches change in sandboxes.

    Paths that match `ignore` stay out of a patch, as do Python's caches.
    """

    kind = "workspace"
    classes = ("ISOLATED_COMPUTE",)

    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str = "workspace@1",
        *,
        limits: Limits | None = None,
        exposure: Exposure | None = None,
        ignore: Sequence[str] = (),
        journal: str | os.PathLike[str] | None = None,
        report_escapes: bool = True,
    ) -> None:
        self.report_escapes = report_escapes
        self.path = checked_workspace(path)
        self.limits, self.exposure = limits or Limits(), exposure or Exposure()
        self.ignore = (*CACHES, "*.pyc", *([ignore] if isinstance(ignore, str) else ignore))
        self.executor = PatchExecutor(self.path, journal)
        self._spares = Spares()
        self.link = link_to(name, self.executor, _APPLY_TIMEOUT)
        super().__init__(
            name, {"read_only": self.exposure.read_only, "env": sorted(self.exposure.env)}
        )

    async def undo(self, ledger: Ledger, effect: str, reason: str) -> str:
        """Compensate a patch's effect, put its files back, and return the undo's id."""
        undo = await in_thread(ledger.compensate, effect, reason)
        await uninterrupted(delivery.apply_effect(ledger, self.link, undo.effect, seconds=120))
        return undo.effect

    def open_sandbox(self, home: Path | None = None) -> Sandbox:
        """Open a sandbox that hides the ledger's `home`, which has the key and stored results."""
        self.executor.recover()
        return self._spares.take(self._terms(home), partial(Sandbox, *self._terms(home)))

    def close_sandbox(self, sandbox: Sandbox, ledger: Ledger | None) -> None:
        if ledger is None:
            sandbox.close()
            return
        terms = self._terms(ledger.home.path)
        if self._spares.retire(sandbox, terms, partial(Sandbox, *terms)):
            ledger.before_close.add(self._spares.close)

    def _terms(self, home: Path | None) -> tuple[Path, Limits, Exposure]:
        hidden = [*self.exposure.hide, *filter(None, [home])]
        return self.path, self.limits, msgspec.structs.replace(self.exposure, hide=hidden)
