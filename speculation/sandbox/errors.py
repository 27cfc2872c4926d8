"""What the sandbox raises when it cannot run a command."""

from ledger.errors import Unavailable


class CannotIsolate(Unavailable):
    """This machine cannot sandbox a command, so it was not run."""
