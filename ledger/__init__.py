"""The write side of specledger: `from ledger import Ledger`."""

from typing import TYPE_CHECKING

from ledger.errors import BadInput, BrokenLog, Code, Refusal, SpecledgerError, Unavailable

if TYPE_CHECKING:
    from ledger.api import Ledger, PromotionRequest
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
    "lookups",
]


def __getattr__(name: str) -> object:
    # The command line and the readers import this package, and need not pay for the writer.
    if name in __all__:
        from ledger import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
