"""Reading a request's body, within its token's quota."""

from starlette.requests import Request

from ledger.errors import Code
from ledgerd.http.answers import TurnedAway
from ledgerd.http.limits import BODY_BYTES_MAX
from ledgerd.http.quotas import Budget
from ledgerd.identities import Identity

# The limit on connections is enough for bodies this small, so uploads never crowd them out.
SMALL_BYTES = 16 * 2**10


class Uploads:
    def __init__(self, quota_bytes: int, what: str) -> None:
        self._budget = Budget(quota_bytes, what)

    async def read(self, request: Request, identity: Identity) -> bytes:
        """The body counts against the token until it is passed to `forget`."""
        _check_size(int(request.headers.get("content-length", 0)), BODY_BYTES_MAX)
        chunks: list[bytes] = []
        size = taken = 0
        try:
            while True:
                chunk, is_last = await _next_chunk(request)
                _check_size(size := size + len(chunk), BODY_BYTES_MAX)
                if size > SMALL_BYTES:
                    self._budget.take(identity, size - taken)
                    taken = size
                chunks.append(chunk)
                if is_last:
                    return b"".join(chunks)
        except BaseException:
            self._budget.give_back(identity, taken)
            raise

    def forget(self, body: bytes, identity: Identity) -> None:
        if len(body) > SMALL_BYTES:
            self._budget.give_back(identity, len(body))


async def read_small(request: Request) -> bytes:
    """For a form, whose sender may have no token yet."""
    _check_size(int(request.headers.get("content-length", 0)), SMALL_BYTES)
    body, is_last = b"", False
    while not is_last:
        chunk, is_last = await _next_chunk(request)
        _check_size(len(body := body + chunk), SMALL_BYTES)
    return body


async def _next_chunk(request: Request) -> tuple[bytes, bool]:
    message = await request.receive()
    if message["type"] != "http.request":
        raise TurnedAway(408, Code.UNAVAILABLE, "the body did not come")
    return message["body"], not message.get("more_body")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TurnedAway(413, Code.INVALID, f"a request's body is at most {limit:,} bytes")
