"""Every error that specledger raises, and the refusal codes."""

from enum import StrEnum, auto


class Code(StrEnum):
    # These record nothing, and leave the id free.
    INVALID = auto()
    ID_CONFLICT = auto()
    IMPORT_CLOSED = auto()
    BAD_TIME = auto()
    CLOCK_BEHIND = auto()
    # Only a server gives these, and it records neither.
    UNAUTHENTICATED = auto()
    FORBIDDEN = auto()
    # Only reading a body gives these.
    ERASED = auto()
    NOT_PROMOTED = auto()
    STALE_RESULT = auto()
    # The outcome is unknown.
    UNAVAILABLE = auto()
    # These are recorded.
    ALREADY_COMPENSATED = auto()
    ALREADY_PROMOTED = auto()
    ALREADY_RECORDED = auto()
    APPROVAL_REQUIRED = auto()
    BAD_TRANSITION = auto()
    BASE_CHANGED = auto()
    BREAK_CLOSED = auto()
    CLAIMED = auto()
    EFFECT_CLOSED = auto()
    EFFECT_OPEN = auto()
    EXPIRED = auto()
    FORBIDDEN_TOOL = auto()
    IN_DOUBT = auto()
    INCOMPLETE_BRANCH = auto()
    INSUFFICIENT_EVIDENCE = auto()
    INTENT_NOT_ALLOWED = auto()
    NOT_APPLIED = auto()
    NOT_FOUND = auto()
    NOT_IN_ROLLOUT = auto()
    NOT_PROMOTABLE = auto()
    NOT_SELECTED = auto()
    NOT_WITHHELD = auto()
    OUT_OF_ORDER = auto()
    OVER_BUDGET = auto()
    OVER_LIMIT = auto()
    PROPOSAL_CLOSED = auto()
    STALE_DECISION = auto()
    STALE_GENERATION = auto()
    STALE_PLAN = auto()
    STALE_REVISION = auto()
    TICKET_CLOSED = auto()
    TOOL_SHUT_DOWN = auto()
    TTL_TOO_LONG = auto()
    UNAUTHORIZED = auto()
    WITHHELD = auto()
    WRONG_CLASS = auto()
    WRONG_PRINCIPAL = auto()


class SpecledgerError(Exception):
    """The base of all our errors. `exit_status` is what the command line exits with."""

    exit_status = 1


class Refusal(SpecledgerError):
    """The ledger said no. `id` is the command's, for a retry after `unavailable`."""

    def __init__(self, code: Code, message: str, id: str | None = None) -> None:
        super().__init__(code, message, id)
        self.code = code
        self.message = message
        self.id = id
        if code == Code.UNAVAILABLE:
            self.exit_status = Unavailable.exit_status

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class BrokenLog(SpecledgerError):
    """The log is not one whole history. `position` is the first that cannot be trusted."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(position, message)
        self.position = position
        self.message = message

    def __str__(self) -> str:
        return self.message


class NewerSchema(BrokenLog):
    """The log is sound, but a later release wrote a schema that this one lacks."""


class BadEvidence(SpecledgerError):
    """A checkpoint, a proof or a pack does not hold. `position` is the first bad one, if known."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message, position)
        self.message = message
        self.position = position

    def __str__(self) -> str:
        return self.message


class UnsafeTopic(SpecledgerError):
    """A Kafka topic cannot carry this ledger."""


class BadInput(SpecledgerError):
    """A file, a setting or an argument cannot be used."""

    exit_status = 2


class Unavailable(SpecledgerError):
    """The store, the broker or a downstream could not be reached."""

    exit_status = 3
