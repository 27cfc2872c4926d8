"""Requests to a specledger server."""

import os
import ssl
from typing import Any

import httpx
import msgspec

from ledger.errors import BadInput, Code, Refusal, Unavailable
from ledger.remote.urls import is_private

TOKEN_VARIABLE = "SPECLEDGER_TOKEN"
_TIMEOUT = httpx.Timeout(120, connect=10)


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
        self._http = httpx.Client(
            base_url=parts,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=_TIMEOUT,
            verify=parts.scheme != "https" or ssl.create_default_context(),
            trust_env=False,
        )

    def get[T](self, path: str, kind: type[T], **query: Any) -> T:
        return self._answer(kind, "GET", path, params=query)

    def post[T](self, path: str, kind: type[T], content: bytes) -> T:
        return self._answer(kind, "POST", path, content=content)

    def close(self) -> None:
        self._http.close()

    def _answer[T](self, kind: type[T], method: str, path: str, **request: Any) -> T:
        try:
            response = self._http.request(method, path, **request)
            # An array of commands has a result for each, even if all of them are forbidden.
            if response.is_success or response.content.startswith(b"["):
                return msgspec.json.decode(response.content, type=kind)
            problem = msgspec.json.decode(response.content, type=Problem)
        except httpx.HTTPError as error:
            raise Unavailable(f"cannot reach {self.url}: {error!r}") from None
        except msgspec.DecodeError:
            status = response.status_code
            raise Unavailable(f"{self.url} answered {status}, and not as a ledger does") from None
        if response.is_server_error or response.status_code == httpx.codes.REQUEST_TIMEOUT:
            raise Unavailable(f"{self.url}: {problem.message}")
        if problem.code in (Code.INVALID, Code.UNAUTHENTICATED) or problem.code not in list(Code):
            raise BadInput(f"{self.url}: {problem.message}")
        raise Refusal(Code(problem.code), problem.message)
