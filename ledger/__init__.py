"""The write side of specledger: `from ledger import Ledger`."""

from typing import TYPE_CHECKING

from ledger.errors import BadInput, BrokenLog, Code, Refusal, SpecledgerError, Unavailable

if TYPE_CHECKING:
    from ledger.api import Ledger, PromotionRequest
    from ledger.model import events
    from ledger.reads import lookups

__all__ = [
    "BadInput",
    "BrokenLog",
    "Code",
    "Ledger",
    "PromotionRequest",
    "Refusal",
    "SpecledgerError",
    "Unavailable",
    "events",
    "lookups",
]


# The command line and the readers import this package, and need not pay for the writer.
_LAZY = {
    "Ledger": "ledger.api",
    "PromotionRequest": "ledger.api",
    "events": "ledger.model",
    "lookups": "ledger.reads",
}


def __getattr__(name: str) -> object:
    if name in _LAZY:
        return getattr(__import__(_LAZY[name], fromlist=[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
