"""Holding a branch's second run to what the selector chose after its first."""

from collections.abc import Iterable

from speculation.tools import Work


class Choice:
    """The effects that the first run had come to. A second may meet other prices."""

    def __init__(self, works: Iterable[Work], patches: object, *, is_whole: bool) -> None:
        self._effects = [work for work in works if _is_effect(work)]
        self._patches, self._is_whole = patches, is_whole
        self._left: list[Work] = []

    def begin_run(self) -> None:
        self._left = self._effects.copy()

    def fault_of(self, work: Work) -> str | None:
        """Why this run may not make the call, if it may not."""
        if not _is_effect(work):
            return None
        for number, chosen in enumerate(self._left):
            if (chosen.tool, chosen.input, chosen.intent) == (work.tool, work.input, work.intent):
                del self._left[number]
                return None
        # A branch that had not finished was chosen with whatever it would go on to do.
        is_new = self._is_whole or self._left
        return f"it would call {work.tool.name} in another way" if is_new else None

    def fault_of_patches(self, patches: object) -> str | None:
        """A run whose commands now wait for the choice has no patch to show, so it fails too."""
        return (
            "it would change other files" if self._is_whole and patches != self._patches else None
        )

    def fault_at_end(self) -> str | None:
        return f"it would leave out {self._left[0].tool.name}" if self._left else None


def _is_effect(work: Work) -> bool:
    return work.tool.kind in ("dry_run", "hold")
