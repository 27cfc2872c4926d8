"""Who is calling: by a token, by a ticket's or a hold's credential, or by a page's session."""

import asyncio
import hmac
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Collection, Sequence
from hashlib import blake2b
from typing import Any

import msgspec

from ledger.errors import Code, Refusal
from ledger.model.access import OPS_BY_ROLE, Caller, Role
from ledger.model.results import Result
from ledgerd.tokens import CACHED_SECONDS, PREFIX, Token, Tokens, hash_of

SESSION_SECONDS = 12 * 3_600

_WORKER, _HOLDER, _SESSION = "slw_", "slh_", "sls_"
_CACHED_MAX = 10_000
_LOOK_UPS_MAX = 200


class Identity:
    def __init__(self, callers: Sequence[Caller], expires: float = float("inf")) -> None:
        # A selector's scope is narrow, so it is the last role to act in.
        self._callers = sorted(callers, key=lambda caller: caller.role is Role.SELECTOR)
        self.actor, self.expires = callers[0].actor, expires
        self.roles = " and ".join(caller.role for caller in callers)
        self.by_op = {op: c for c in reversed(self._callers) for op in OPS_BY_ROLE[c.role]}

    def acting_as(self, roles: Collection[Role]) -> Caller:
        for caller in self._callers:
            if caller.role in roles or caller.role is Role.ADMIN:
                return caller
        needed = " or ".join(roles) or Role.ADMIN
        raise Refusal(Code.FORBIDDEN, f"this needs the role {needed}, and you have {self.roles}")


class Identities:
    """Authenticates callers. Use it only from the server's event loop."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._key = tokens.sealing_key()
        self._cached: dict[str, tuple[float, Identity]] = {}
        self._looking_up: dict[str, asyncio.Future[Identity]] = {}

    async def of_bearer(self, header: str | None) -> Identity:
        scheme, _, secret = (header or "").partition(" ")
        if scheme.lower() != "bearer" or not (secret := secret.strip()):
            raise _unauthenticated("send `Authorization: Bearer TOKEN`")
        if secret.startswith(PREFIX):
            return await self._of_hash(hash_of(secret))
        role = Role.HOLDER if secret.startswith(_HOLDER) else Role.WORKER
        ticket, generation = self._unseal(_HOLDER if role is Role.HOLDER else _WORKER, secret)
        return Identity([Caller(f"{role}/{ticket}", role, ticket=ticket, generation=generation)])

    async def of_session(self, cookie: str) -> Identity:
        hash, ends = self._unseal(_SESSION, cookie)
        if time.time() >= ends:
            raise _unauthenticated("the session has ended")
        return await self._of_hash(hash)

    def session_for(self, token: str) -> str:
        """A session, which a browser keeps instead of the token. Only the pages accept it."""
        return self._seal(_SESSION, hash_of(token), int(time.time()) + SESSION_SECONDS)

    def form_key(self, session: str) -> str:
        return self._mark(f"form {session}")

    def with_credentials(self, result: Result, *, is_hold: bool) -> Result:
        """Add credentials to a result.

        They are derived from the ticket, so a retry gets the same credentials and none is stored.
        """
        ticket = result["id"], result["generation"]
        credentials = {"credential": self._seal(_WORKER, *ticket)}
        if is_hold:
            credentials["hold_credential"] = self._seal(_HOLDER, *ticket)
        return result | credentials

    async def _of_hash(self, hash: str) -> Identity:
        read_at, identity = self._cached.get(hash, (0.0, None))
        age = time.monotonic() - read_at
        if identity is None or age >= CACHED_SECONDS:
            identity = await asyncio.shield(self._look_up(hash))
        elif age >= CACHED_SECONDS / 2:
            self._look_up(hash)  # Refresh early, so that a busy caller never waits for the look-up.
        if time.time() >= identity.expires:
            raise _unauthenticated("the token has expired")
        return identity

    def _look_up(self, hash: str) -> asyncio.Future[Identity]:
        async def read() -> Identity:
            started = time.monotonic()
            token = await asyncio.to_thread(self._tokens.find, hash)
            if token is None or token.revoked_at is not None:
                self._cached.pop(hash, None)
                raise _unauthenticated("the token is unknown, or was revoked")
            if len(self._cached) >= _CACHED_MAX:
                self._cached.clear()
            self._cached[hash] = started, (identity := _identity_of(token))
            return identity

        def forget(ended: asyncio.Future[Identity]) -> None:
            del self._looking_up[hash]
            if not ended.cancelled():
                ended.exception()  # Retrieve the exception, since there may be no waiter to do so.

        if hash not in self._looking_up:
            if len(self._looking_up) >= _LOOK_UPS_MAX and hash not in self._cached:
                raise Refusal(Code.UNAVAILABLE, "too many tokens are waiting to be checked")
            self._looking_up[hash] = asyncio.ensure_future(read())
            self._looking_up[hash].add_done_callback(forget)
        return self._looking_up[hash]

    def _seal(self, prefix: str, *claims: object) -> str:
        text = prefix + urlsafe_b64encode(msgspec.json.encode(claims)).decode().rstrip("=")
        return f"{text}.{self._mark(text)}"

    def _unseal(self, prefix: str, sealed: str) -> list[Any]:
        text, _, mark = sealed.rpartition(".")
        if not (
            text.startswith(prefix)
            and sealed.isascii()
            and hmac.compare_digest(mark, self._mark(text))
        ):
            raise _unauthenticated("that is no token or credential of this ledger")
        return msgspec.json.decode(urlsafe_b64decode(text[len(prefix) :] + "=="), type=list[Any])

    def _mark(self, text: str) -> str:
        return blake2b(text.encode(errors="replace"), key=self._key, digest_size=24).hexdigest()


def _identity_of(token: Token) -> Identity:
    principals = frozenset(token.principals)
    may_deliver = any("claim_effect" in OPS_BY_ROLE[role] for role in token.roles)
    callers = [Caller(token.name, r, principals, may_deliver=may_deliver) for r in token.roles]
    return Identity(callers, token.expires_at.timestamp())


def _unauthenticated(message: str) -> Refusal:
    return Refusal(Code.UNAUTHENTICATED, message)
