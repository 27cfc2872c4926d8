"""The policy as last seen, kept in the home, so that limits hold while the ledger is down."""

from contextlib import suppress
from pathlib import Path

import msgspec

from ledger import Ledger
from ledger.errors import Unavailable
from ledger.home import Home, replace_private
from ledger.model.events import PublishedTool
from ledger.reads import lookups
from ledger.reads.inspection import policy_in_force
from ledger.reads.lookups import PolicyInForce
from ledger.settings import load_settings

_kept: dict[Path, str] = {}


def outlook(ledger: Ledger, run: str) -> lookups.Outlook:
    found = ledger.look_up(lookups.outlook, run=run)
    _remember(ledger.home, found.policy)
    return found


def _remember(home: Home, policy: PolicyInForce) -> None:
    if _kept.get(home.last_policy) != policy.digest:
        with suppress(OSError):
            home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_private(home.last_policy, msgspec.json.encode(policy))
            _kept[home.last_policy] = policy.digest


def recall(home: Home) -> dict[str, PublishedTool]:
    try:
        return msgspec.json.decode(
            home.last_policy.read_bytes(), type=PolicyInForce
        ).tools_by_digest
    except OSError, msgspec.DecodeError, UnicodeError:
        return {}


def read_past_the_lock(home: Home) -> dict[str, PublishedTool]:
    """A SQLite store that takes no writes can often still be read."""
    if load_settings(home).store is not None or home.url is not None:
        raise Unavailable("the store is elsewhere")
    return policy_in_force(home).tools_by_digest
