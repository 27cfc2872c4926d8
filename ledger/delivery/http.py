"""A downstream that speaks our wire format: JSON, by POST."""

import os
import ssl
import time
from collections.abc import Iterator
from urllib.parse import quote

import httpx
import msgspec

from ledger.downstream import Busy, Call, Entry, Hold, Refused
from ledger.errors import BadInput, Unavailable
from ledger.remote.deadlines import http_client, seconds_left, within
from ledger.remote.retry_after import pause_asked
from ledger.remote.urls import is_private
from ledger.settings import DownstreamSettings

ANSWER_BYTES_MAX = 32 * 2**20
_REFUSED = 409
_PAGE_TRIES = 4


class _About(msgspec.Struct, omit_defaults=True):
    id: str
    ref: str | None = None
    hold: Hold | None = None


class _Found(msgspec.Struct):
    entry: Entry | None


class _Page(msgspec.Struct):
    entries: list[Entry]
    next: str | None


class _Refusal(msgspec.Struct):
    refused: str


class HttpDownstream:
    def __init__(self, settings: DownstreamSettings) -> None:
        try:
            url = httpx.URL(settings.url or "")
        except httpx.InvalidURL as error:
            raise BadInput(f"the url is not valid: {error}") from None
        if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
            raise BadInput("a url is http(s)://HOST[:PORT][/PATH], with any secret in `token_env`")
        # One that keeps its own schedule has no records of ours, and may have to search.
        self._is_provider = settings.provider_ttl_ms is not None
        headers = {"Content-Type": "application/json"}
        if settings.token_env is not None:
            headers["Authorization"] = f"Bearer {_token(settings.token_env, url)}"
        self._timeout_seconds = settings.timeout_ms / 1000
        self._client = http_client(
            base_url=url,
            headers=headers,
            timeout=self._timeout_seconds,
            verify=ssl.create_default_context(),
            idle_connections=settings.concurrency,
        )

    def place(self, hold: Hold) -> Entry:
        return self._post("place", hold, Entry, key=hold.id)

    def look_up(self, id: str, ref: str | None = None, hold: Hold | None = None) -> Entry | None:
        return self._post("look-up", self._about(id, ref, hold), _Found).entry

    def release(self, id: str, ref: str | None = None, hold: Hold | None = None) -> Entry:
        return self._post("release", self._about(id, ref, hold), Entry)

    def apply(self, call: Call) -> Entry:
        return self._post("apply", _on_wire(call), Entry, key=call.id)

    def undo(self, call: Call) -> Entry:
        return self._post("undo", _on_wire(call), Entry, key=call.id)

    def entries(self) -> Iterator[Entry]:
        cursors: set[str | None] = set()
        cursor = None
        while cursor not in cursors:
            cursors.add(cursor)
            page = self._page(cursor)
            yield from page.entries
            if (cursor := page.next) is None:
                return
        raise Unavailable("/list gave the same cursor twice")

    def _page(self, cursor: str | None) -> _Page:
        """Wait out a short pause here, since an error would start the list again."""
        for _ in range(_PAGE_TRIES - 1):
            try:
                return self._post("list", {"cursor": cursor}, _Page)
            except Busy as busy:
                if busy.seconds >= min(seconds_left(), self._timeout_seconds):
                    raise
                time.sleep(busy.seconds)
        return self._post("list", {"cursor": cursor}, _Page)

    def _about(self, id: str, ref: str | None, hold: Hold | None) -> _About:
        return _About(id, ref, hold if self._is_provider else None)

    def _post[T](self, path: str, body: object, kind: type[T], key: str | None = None) -> T:
        headers = {} if key is None else {"Idempotency-Key": quote(key)}
        answer = bytearray()
        request = msgspec.json.encode(body)
        with (
            within(self._timeout_seconds),
            self._client.stream("POST", path, content=request, headers=headers) as response,
        ):
            for chunk in response.iter_bytes():
                answer += chunk
                if len(answer) > ANSWER_BYTES_MAX:
                    raise Unavailable(f"/{path} answered with over 32 MiB")
        try:
            if response.status_code == _REFUSED:
                raise Refused(msgspec.json.decode(answer, type=_Refusal).refused)
            if response.is_success:
                return msgspec.json.decode(answer, type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Unavailable(f"/{path} answered {response.status_code}, but {error}") from None
        if pause := pause_asked(response.headers):
            raise Busy(pause)
        text = answer[:200].decode(errors="replace")
        raise Unavailable(f"/{path} answered {response.status_code}: {text}")


def _on_wire(call: Call) -> dict[str, object]:
    """A downstream that gives no references is sent none, not even a null."""
    return {name: v for name, v in msgspec.structs.asdict(call).items() if v or name != "ref"}


def _token(variable: str, url: httpx.URL) -> str:
    token = os.environ.get(variable, "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise BadInput(f"the environment variable {variable} holds no usable token")
    if not is_private(url):
        raise BadInput(f"a token would cross the network in clear: use https for {url.host}")
    return token
