"""Replacing a ledger's signing key."""

from ledger.api import Ledger
from ledger.errors import BadInput
from ledger.home import Home, publish
from ledger.proofs.notes import VerifierKey
from ledger.proofs.signing_key import new_key
from ledger.reads import questions
from ledger.stores import require_ledger, server_of


def rotate_key(home: Home, reason: str) -> str:
    """Gives the new verifier key. If it is cut short, doing it again mends that."""
    if server_of(home) is not None:
        raise BadInput("rotate the key in the server's own home, since that is where it signs")
    require_ledger(home)
    with Ledger.open(home) as ledger:
        if (ledger_id := ledger.ask(questions.ledger_id)) is None:
            raise BadInput("nothing is recorded yet, so there is no key to replace")
        draft = home.signing_key.with_suffix(".next")
        key = str(VerifierKey(f"specledger/{ledger_id}", new_key(draft)))
        ledger.rotate_key(key, reason)
    publish(draft, home.signing_key)
    return key
