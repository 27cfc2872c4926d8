"""Bearer tokens. The store has only their hashes."""

import secrets
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import msgspec

from ledger.errors import BadInput, Code, Refusal
from ledger.home import Home
from ledger.model.access import Role
from ledger.model.instants import from_datetime, to_datetime
from ledger.model.text import to_json
from ledger.stores import tokens_of

PREFIX = "slt_"
# How long a server may cache a token.
CACHED_SECONDS = 0.5

_SEALING_KEY = "sealing key"
_ID_LENGTH = 12


class Token(msgspec.Struct, frozen=True):
    # The first digits of the token's hash.
    id: str
    name: str
    roles: list[Role]
    principals: list[str]
    created_at: datetime
    expires_at: datetime
    revoked_at: datetime | None = None

    @property
    def state(self) -> str:
        is_expired = self.expires_at <= datetime.now(UTC)
        return "revoked" if self.revoked_at else "expired" if is_expired else "valid"


def hash_of(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()


class Tokens:
    def __init__(self, home: Home) -> None:
        self._rows = tokens_of(home).rows

    def create(
        self, name: str, roles: Sequence[Role], principals: Sequence[str], life: timedelta
    ) -> str:
        """Create a token. A selector with no `principals` acts for the principal called `name`."""
        if not (0 < len(name) <= 200 and name.isprintable() and name == name.strip()):
            raise BadInput(f"a token's name is 1 to 200 printable characters, not {name!r:.60}")
        if principals and Role.SELECTOR not in roles:
            raise BadInput("only a selector has principals")
        token, now = PREFIX + secrets.token_urlsafe(32), datetime.now(UTC)
        own = list(principals or [name]) if Role.SELECTOR in roles else []
        terms = Token(hash_of(token)[:_ID_LENGTH], name, sorted(set(roles)), own, now, now + life)
        self._insert(hash_of(token), terms.id, to_json(terms))
        return token

    def find(self, hashes: Sequence[str]) -> dict[str, Token]:
        return self._select(f"hash IN ({', '.join('?' * len(hashes))})", *hashes)

    def all(self) -> list[Token]:
        tokens = self._select("hash != ?", _SEALING_KEY).values()
        return sorted(tokens, key=lambda token: token.created_at)

    def revoke(self, name_or_id: str) -> list[Token]:
        """Revoke the tokens, and wait until no server's cache still accepts them."""
        named = [token for token in self.all() if name_or_id in (token.name, token.id)]
        if not named:
            raise Refusal(Code.NOT_FOUND, f"no token has the name or id {name_or_id}")
        for token in named:
            self._rows(
                "UPDATE tokens SET revoked_at = ? WHERE id = ? AND revoked_at IS NULL",
                (from_datetime(datetime.now(UTC)), token.id),
            )
        time.sleep(CACHED_SECONDS)
        return named

    def sealing_key(self) -> bytes:
        """The key with which all of a ledger's servers make credentials and sessions."""
        self._insert(_SEALING_KEY, "", secrets.token_hex(32))
        [(key,)] = self._rows("SELECT terms FROM tokens WHERE hash = ?", (_SEALING_KEY,))
        return bytes.fromhex(key)

    def _insert(self, *values: str) -> None:
        self._rows("INSERT INTO tokens VALUES (?, ?, ?, NULL) ON CONFLICT DO NOTHING", values)

    def _select(self, condition: str, *values: str) -> dict[str, Token]:
        rows = self._rows(f"SELECT hash, terms, revoked_at FROM tokens WHERE {condition}", values)
        return {
            hash: msgspec.structs.replace(
                msgspec.json.decode(terms, type=Token), revoked_at=revoked and to_datetime(revoked)
            )
            for hash, terms, revoked in rows
        }
