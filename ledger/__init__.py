"""The write side of specledger: `from ledger import Ledger`.

The command line and the readers import this package, and need not pay for the writer.
"""

from ledger.errors import BadInput, BrokenLog, Code, Refusal, SpecledgerError, Unavailable
lazy from ledger.api import Ledger, PromotionRequest
lazy from ledger.model import events
lazy from ledger.reads import lookups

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
