"""What speculation raises, beside the ledger's own errors."""

from ledger.errors import SpecledgerError
from speculation.sandbox.outcome import Outcome


class Rejected(SpecledgerError):
    """A validator refused a step's output. `check` names the validator."""

    def __init__(self, check: str, problem: str) -> None:
        super().__init__(check, problem)
        self.check = check
        self.problem = problem

    def __str__(self) -> str:
        return f"the {self.check} check failed: {self.problem}"


class _CommandUndone(SpecledgerError):
    def __init__(self, message: str, outcome: Outcome) -> None:
        super().__init__(message, outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return str(self.args[0])


class Escaped(_CommandUndone):
    """A command tried to leave its sandbox. What it wrote there has been undone."""

    @property
    def got_out(self) -> bool:
        return any(attempt.got_out for attempt in self.outcome.egress)


class OverLimit(_CommandUndone):
    """A command was killed at one of the sandbox's limits. What it wrote has been undone."""


class NotAllowed(SpecledgerError):
    """A branch that has not won tried something that only a winner may do."""


class NotApplied(SpecledgerError):
    """The branch was promoted, but an effect failed or its outcome is unknown."""

    def __init__(self, effect: str, state: str, reason: str) -> None:
        super().__init__(effect, state, reason)
        self.effect = effect
        self.state = state
        self.reason = reason

    def __str__(self) -> str:
        return f"effect {self.effect} is {self.state}: {self.reason}"
