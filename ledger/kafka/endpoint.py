"""An HTTP service beside Kafka: a schema registry, or an issuer of tokens."""

import ssl
import time
from typing import Any
lazy import asyncio

lazy import httpx

from ledger.errors import BadInput, Unavailable
lazy from ledger.remote.urls import is_private


class Endpoint:
    def __init__(
        self, setting: str, url: str, tls: ssl.SSLContext, login: tuple[str, str] | None
    ) -> None:
        # No message quotes the URL until it is known to hold no password.
        try:
            parts = httpx.URL(url)
        except httpx.InvalidURL:
            parts = httpx.URL()
        if "@" in url:
            raise BadInput(f"{setting} must hold no login: the username and password are settings")
        if parts.scheme not in ("http", "https") or not parts.host or (parts.port or 0) >= 2**16:
            raise BadInput(f"{setting} is one URL that starts with https:// or http://")
        if login is not None and not is_private(parts):
            raise BadInput(f"{setting} must start with https://, since a password goes to it")
        self.name = f"{setting} {parts.copy_with(query=None, fragment=None)}"
        self._url, self._tls, self._login = parts, tls, login

    def post(self, path: str, deadline: float, **request: Any) -> httpx.Response:
        url = self._url.copy_with(path=self._url.path.rstrip("/") + path) if path else self._url

        # httpx limits each read. Only cancelling it ends an answer that drips.
        async def exchange() -> httpx.Response:
            async with (
                asyncio.timeout(deadline - time.monotonic()),
                httpx.AsyncClient(
                    auth=self._login, verify=self._tls, timeout=None, trust_env=False
                ) as client,
            ):
                return await client.post(url, **request)

        try:
            return asyncio.run(exchange())
        except TimeoutError:
            raise Unavailable(f"cannot reach {self.name}: no answer in time") from None
        except (httpx.HTTPError, OSError) as error:
            raise Unavailable(f"cannot reach {self.name}: {str(error) or repr(error)}") from None
