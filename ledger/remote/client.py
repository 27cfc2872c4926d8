"""Requests to a specledger server."""

import os
import random
import ssl
import time
from typing import Any

import httpx
import msgspec

from ledger.errors import BadInput, Code, Refusal, Unavailable
from ledger.remote.deadlines import http_client, seconds_left, within
from ledger.remote.retry_after import pause_asked
from ledger.remote.urls import is_private

TOKEN_VARIABLE = "SPECLEDGER_TOKEN"
# For a whole call, with its retries.
CALL_SECONDS = 120
_CONNECT_SECONDS = 10
# A busy server is tried again for this long.
_BUSY_SECONDS_MAX = 30
_PAUSE_SECONDS_MIN = 0.1
_DROPS_MAX = 2
_DROPPED = (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError)
_BUSY = (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.SERVICE_UNAVAILABLE)


class Problem(msgspec.Struct):
    """Why a request was not carried out."""

    code: str
    message: str
    ok: bool = False


class Client:
    """An HTTP client of one server. Threads can share it."""

    def __init__(self, url: str, token: str | None = None) -> None:
        try:
            parts = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise BadInput(f"the server's URL is not valid: {error}") from None
        if not parts.host or parts.userinfo or parts.query:
            raise BadInput(f"a server is http(s)://HOST[:PORT], with its token in {TOKEN_VARIABLE}")
        if not is_private(parts):
            raise BadInput(f"a token is sent only over https, or to loopback, and not to {url}")
        token = (os.environ.get(TOKEN_VARIABLE, "") if token is None else token).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise BadInput(
                f"{url} needs a token: set {TOKEN_VARIABLE}, from `specledger token create`"
            )
        self.url = url.rstrip("/")
        self._http = http_client(
            base_url=parts,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=httpx.Timeout(CALL_SECONDS, connect=_CONNECT_SECONDS),
            verify=parts.scheme != "https" or ssl.create_default_context(),
        )

    def get[T](self, path: str, kind: type[T], **query: Any) -> T:
        return self._answer(kind, "GET", path, params=query)

    def post[T](self, path: str, kind: type[T], content: bytes) -> T:
        return self._answer(kind, "POST", path, content=content)

    def close(self) -> None:
        self._http.close()

    def _answer[T](self, kind: type[T], method: str, path: str, **request: Any) -> T:
        try:
            with within(CALL_SECONDS):
                response = self._response(method, path, request)
            # An array of commands has a result for each, even if all of them are forbidden.
            if response.is_success or response.content.startswith(b"["):
                return msgspec.json.decode(response.content, type=kind)
            problem = msgspec.json.decode(response.content, type=Problem)
        except httpx.HTTPError as error:
            raise Unavailable(f"cannot reach {self.url}: {error!r}") from None
        except msgspec.DecodeError:
            status = response.status_code
            raise Unavailable(f"{self.url} answered {status}, and not as a ledger does") from None
        if response.is_server_error or response.status_code in (*_BUSY, 408):
            raise Unavailable(f"{self.url}: {problem.message}")
        if problem.code in (Code.INVALID, Code.UNAUTHENTICATED) or problem.code not in list(Code):
            raise BadInput(f"{self.url}: {problem.message}")
        raise Refusal(Code(problem.code), problem.message)

    def _response(self, method: str, path: str, request: dict[str, Any]) -> httpx.Response:
        """Any request can be sent again: a command has its id, and the rest are idempotent."""
        drops, patient_until = 0, time.monotonic() + _BUSY_SECONDS_MAX
        while True:
            try:
                response = self._http.request(method, path, **request)
            except _DROPPED:
                if (drops := drops + 1) > _DROPS_MAX:
                    raise
                continue
            if (
                response.status_code not in _BUSY
                or (pause := pause_asked(response.headers)) is None
            ):
                return response
            pause = max(pause, _PAUSE_SECONDS_MIN)
            if pause > min(patient_until - time.monotonic(), seconds_left()):
                return response
            # Callers that were turned away together must not come back together.
            time.sleep(pause + random.uniform(0, min(pause, 1) / 2))
