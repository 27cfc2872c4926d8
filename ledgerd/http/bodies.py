"""Reading a request's body, within its token's quota."""

import time

from starlette.requests import Request

from ledger.errors import Code
from ledgerd.http.answers import TurnedAway
from ledgerd.http.headers import header
from ledgerd.http.limits import BODY_BYTES_MAX
from ledgerd.http.quotas import Budget
from ledgerd.identities import Identities, Identity

# The limit on connections is enough for bodies this small, so uploads never crowd them out.
SMALL_BYTES = 16 * 2**10
_SLOW_SECONDS = 0.05


class Uploads:
    def __init__(self, identities: Identities, quota_bytes: int, what: str) -> None:
        self._identities = identities
        self._budget = Budget(quota_bytes, what)

    async def read(self, request: Request, identity: Identity) -> bytes:
        """The body counts against the token until it is passed to `forget`."""
        if int(header(request, b"content-length") or 0) > BODY_BYTES_MAX:
            raise _too_large(BODY_BYTES_MAX)
        chunks: list[bytes] = []
        size = taken = 0
        started = time.monotonic()
        try:
            while (message := await request.receive())["type"] == "http.request":
                chunks.append(message["body"])
                if (size := size + len(message["body"])) > SMALL_BYTES:
                    if size > BODY_BYTES_MAX:
                        raise _too_large(BODY_BYTES_MAX)
                    self._budget.take(identity, size - taken)
                    taken = size
                if not message.get("more_body"):
                    if time.monotonic() - started > _SLOW_SECONDS:  # It may be revoked by now.
                        await self._identities.of_request(request)
                    return b"".join(chunks)
            raise _cut_short()
        except BaseException:
            self._budget.give_back(identity, taken)
            raise

    def forget(self, body: bytes, identity: Identity) -> None:
        if len(body) > SMALL_BYTES:
            self._budget.give_back(identity, len(body))


async def read_small(request: Request) -> bytes:
    """For a form, whose sender may have no token yet."""
    body = b""
    while (message := await request.receive())["type"] == "http.request":
        body += bytes(message["body"])
        if len(body) > SMALL_BYTES:
            raise _too_large(SMALL_BYTES)
        if not message.get("more_body"):
            return body
    raise _cut_short()


def _cut_short() -> TurnedAway:
    return TurnedAway(408, Code.UNAVAILABLE, "the body did not come")


def _too_large(limit: int) -> TurnedAway:
    return TurnedAway(413, Code.INVALID, f"a request's body is at most {limit:,} bytes")
