"""`Offer`: a patch on its way to a promotion."""

from pathlib import Path
from typing import Any

import msgspec

from ledger.home import Home
from speculation.checks import Checks
from speculation.patches import leftovers
from speculation.patches.bundles import Bundles, Index
from speculation.patches.making import Proposal
from speculation.patches.patch import Bundled
from speculation.patches.pieces import pieces_of
from speculation.running import in_thread, uninterrupted


class Offer:
    """The intent holds the whole patch if that fits, and otherwise names a bundle."""

    def __init__(self, proposal: Proposal) -> None:
        self.patch = proposal.patch
        self._proposal = proposal
        self._index = Index(proposal.patch, proposal.sizes)
        self._form = proposal.with_edits() or self._index.intent()
        self._link: Path | None = None
        self.intent: dict[str, Any] = msgspec.to_builtins(self._form)

    async def validate(self, checks: Checks, tool: str) -> None:
        """Check what the intent does not show."""
        is_bundled = isinstance(self._form, Bundled)
        if is_bundled or any(step.source for step in self.patch.steps):
            pieces = pieces_of(self._proposal, is_bundled)
            while piece := await uninterrupted(in_thread(next, pieces, None)):
                await checks.validate(tool, msgspec.to_builtins(piece), None, screen=False)

    def store(self, bundles: Bundles, home: Home, ticket: str) -> None:
        if isinstance(self._form, Bundled):
            self._link = leftovers.register(home, ticket, bundles.path_of(self._form))
            bundles.write(self._form, self._index, self._proposal.content)

    def withdraw(self) -> None:
        if self._link is not None:
            leftovers.remove(self._link)
