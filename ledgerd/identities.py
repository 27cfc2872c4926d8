"""Who is calling: by a token, by a ticket's or a hold's credential, or by a page's session."""

import asyncio
import hmac
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from hashlib import blake2b
from itertools import islice
from typing import Any

import msgspec
from starlette.requests import Request

from ledger.errors import Code, Refusal, Unavailable
from ledger.model.access import OPS_BY_ROLE, Caller, Role
from ledger.model.results import Result
from ledgerd.http.headers import header
from ledgerd.tokens import CACHED_SECONDS, PREFIX, Token, Tokens, hash_of

SESSION_SECONDS = 12 * 3_600
# The key under which a request's scope has its caller's account.
ACCOUNT = "specledger.account"

_WORKER, _HOLDER, _SESSION = "slw_", "slh_", "sls_"
_CACHED_MAX = 10_000
_LOOK_UP_SECONDS = 10
_HASHES_PER_QUERY = 500


class Identity:
    """`account` names the quota that its requests count against."""

    def __init__(
        self, callers: Sequence[Caller], account: str, expires: float = float("inf")
    ) -> None:
        self.account = account
        # A selector's scope is narrow, so it is the last role to act in.
        self._callers = sorted(callers, key=lambda caller: caller.role is Role.SELECTOR)
        self.actor, self.expires = callers[0].actor, expires
        self.is_operator = any(c.role in (Role.OPERATOR, Role.ADMIN) for c in callers)
        self.roles = " and ".join(caller.role for caller in callers)
        self.by_op = {op: c for c in reversed(self._callers) for op in OPS_BY_ROLE[c.role]}

    @cached_property
    def pseudonym(self) -> str:
        return blake2b(self.actor.encode(), digest_size=6).hexdigest()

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
        # Not the loop's own threads, in which commands can wait.
        self._thread = ThreadPoolExecutor(1, "specledger")
        self._reader: asyncio.Task[None] | None = None

    async def of_request(self, request: Request, seconds: float = _LOOK_UP_SECONDS) -> Identity:
        if (secret := _secret_of(request)).startswith(PREFIX):
            identity = await self._of_hash(hash_of(secret), seconds)
        else:
            identity = self._of_credential(secret)
        request.scope[ACCOUNT] = identity.account
        return identity

    async def of_secret(self, secret: str) -> Identity:
        if secret.startswith(PREFIX):
            return await self._of_hash(hash_of(secret), _LOOK_UP_SECONDS)
        return self._of_credential(secret)

    def _of_credential(self, secret: str) -> Identity:
        role = Role.HOLDER if secret.startswith(_HOLDER) else Role.WORKER
        # A credential from an earlier release names no issuer.
        ticket, generation, *issuer = self._unseal(
            _HOLDER if role is Role.HOLDER else _WORKER, secret
        )
        caller = Caller(f"{role}/{ticket}", role, ticket=ticket, generation=generation)
        return Identity([caller], "/".join([role, *issuer]))

    def last_known(self, request: Request) -> Identity | None:
        """Who the token was when the store last answered. It may have been revoked since."""
        _, identity = self._cached.get(hash_of(_secret_of(request)), (0.0, None))
        return identity if identity is not None and time.time() < identity.expires else None

    async def of_session(self, cookie: str) -> Identity:
        hash, ends = self._unseal(_SESSION, cookie)
        if time.time() >= ends:
            raise _unauthenticated("the session has ended")
        return await self._of_hash(hash, _LOOK_UP_SECONDS)

    def session_for(self, token: str) -> str:
        """A session, which a browser keeps instead of the token. Only the pages accept it."""
        return self._seal(_SESSION, hash_of(token), int(time.time()) + SESSION_SECONDS)

    def form_key(self, session: str) -> str:
        return self._mark(f"form {session}")

    def with_credentials(self, result: Result, issuer: Identity, *, is_hold: bool) -> Result:
        """Add credentials to a result.

        They are derived from the ticket, so a retry gets the same credentials and none is stored.
        Those of one issuer share a quota, or a token could make itself any number of quotas.
        """
        ticket = result["id"], result["generation"], issuer.pseudonym
        credentials = {"credential": self._seal(_WORKER, *ticket)}
        if is_hold:
            credentials["hold_credential"] = self._seal(_HOLDER, *ticket)
        return result | credentials

    async def _of_hash(self, hash: str, seconds: float) -> Identity:
        read_at, identity = self._cached.get(hash, (0.0, None))
        age = time.monotonic() - read_at
        if identity is None or age >= CACHED_SECONDS:
            found = self._look_up(hash)
            await asyncio.wait([found], timeout=seconds)
            if not found.done():
                raise Unavailable(f"the store has not checked the token in {seconds:g} s")
            identity = found.result()
        elif age >= CACHED_SECONDS / 2:
            self._look_up(hash)  # Refresh early, so that a busy caller never waits for the look-up.
        if time.time() >= identity.expires:
            raise _unauthenticated("the token has expired")
        return identity

    def _look_up(self, hash: str) -> asyncio.Future[Identity]:
        if hash not in self._looking_up:
            if len(self._looking_up) >= _CACHED_MAX and hash not in self._cached:
                raise Unavailable("too many tokens are waiting to be checked")
            self._looking_up[hash] = asyncio.get_running_loop().create_future()
            if self._reader is None or self._reader.done():
                self._reader = asyncio.create_task(self._read_tokens())
        return self._looking_up[hash]

    async def _read_tokens(self) -> None:
        """One query serves all who wait, so that a flood of bad tokens delays no good one."""
        while hashes := list(islice(self._looking_up, _HASHES_PER_QUERY)):
            started = time.monotonic()
            try:
                tokens = await asyncio.wrap_future(self._thread.submit(self._tokens.find, hashes))
            except Exception as error:
                for hash in hashes:
                    self._fail(hash, error)
                continue
            for hash in hashes:
                if (token := tokens.get(hash)) is None or token.revoked_at is not None:
                    self._cached.pop(hash, None)
                    self._fail(hash, _unauthenticated("the token is unknown, or was revoked"))
                    continue
                if len(self._cached) >= _CACHED_MAX:
                    self._cached.clear()
                self._cached[hash] = started, (identity := _identity_of(token))
                self._looking_up.pop(hash).set_result(identity)

    def _fail(self, hash: str, error: Exception) -> None:
        found = self._looking_up.pop(hash)
        found.set_exception(error)
        found.exception()  # Retrieve it, since there may be no waiter to do so.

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


def _secret_of(request: Request) -> str:
    scheme, _, secret = header(request, b"authorization").decode("latin-1").partition(" ")
    if scheme.lower() != "bearer" or not (secret := secret.strip()):
        raise _unauthenticated("send `Authorization: Bearer TOKEN`")
    return secret


def _identity_of(token: Token) -> Identity:
    principals = frozenset(token.principals)
    may_deliver = any("claim_effect" in OPS_BY_ROLE[role] for role in token.roles)
    callers = [Caller(token.name, r, principals, may_deliver=may_deliver) for r in token.roles]
    return Identity(callers, token.id, token.expires_at.timestamp())


def _unauthenticated(message: str) -> Refusal:
    return Refusal(Code.UNAUTHENTICATED, message)
