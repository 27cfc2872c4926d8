"""A server at a URL, over streamable HTTP."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import httpx

from ledger.errors import BadInput, Unavailable
from speculation.mcp.event_stream import EventStream
from speculation.mcp.http_headers import TOKEN, ProtocolHeaders
from speculation.mcp.messages import Id, Message
lazy from speculation.mcp.link import Receiver

_CONNECT_SECONDS = 30
_CLOSE_SECONDS = 1
_REDIRECTS_MAX = 5
_RESUMPTIONS_MAX = 3
_RETRY_SECONDS_MAX = 60
# A server may not acknowledge a notification until it has acted on it, and that may need a reply.
_ACKNOWLEDGE_SECONDS = 1
_EVENTS = "text/event-stream"
_FAULTS = (httpx.HTTPError, httpx.StreamError)

_logger = logging.getLogger("specledger")


class _Post(NamedTuple):
    task: asyncio.Task[None]
    # Set once a later message can no longer overtake this one.
    is_sent: asyncio.Event


class HttpLink:
    def __init__(self, url: str, headers: Mapping[str, str], receive: Receiver) -> None:
        self._url = _checked_url(url)
        for name, value in headers.items():
            if not (TOKEN.fullmatch(name) and value.isascii() and value.isprintable()):
                raise BadInput("a header's name must be one word, and its value printable ASCII")
        self.ended: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._client = httpx.AsyncClient(
            headers={name: value.strip() for name, value in headers.items()},
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None),
        )
        self._receive, self._headers = receive, ProtocolHeaders()
        self._requests: dict[Id, _Post] = {}
        self._last_in_order: _Post | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._notifying: set[asyncio.Task[None]] = set()

    def send(self, message: Message, *, is_ordered: bool = True) -> None:
        cancelled = None if (id := message.cancelled_id) is None else self._requests.get(id)
        is_sent = asyncio.Event()
        after = self._last_in_order if is_ordered else cancelled
        post = _Post(self._start(self._post(message, after, is_sent, cancelled)), is_sent)
        post.task.add_done_callback(lambda _: is_sent.set())
        if is_ordered:
            self._last_in_order = post
        if (request := message.request_id) is not None:
            self._requests[request] = post
            post.task.add_done_callback(lambda _: self._forget(request, post))
        else:
            self._notifying.add(post.task)
            post.task.add_done_callback(self._notifying.discard)

    def end_input(self) -> None:
        """Each message has a request of its own, so there is no input to end."""

    def terminate(self) -> None:
        """The server is not ours to stop."""

    async def close(self) -> None:
        if self._notifying:
            await asyncio.wait(self._notifying, timeout=_CLOSE_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._headers.session is not None and not self.ended.done():
            with suppress(TimeoutError, *_FAULTS):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    async with self._request("DELETE", self._headers.of_connection()):
                        pass
        await self._client.aclose()
        self._end(0)

    async def _post(
        self, message: Message, after: _Post | None, is_sent: asyncio.Event, cancelled: _Post | None
    ) -> None:
        if after is not None:
            await after.is_sent.wait()
        try:
            # With no handshake, closing a request's stream is the only way to cancel it.
            if message.cancelled_id is None or self._headers.has_handshake:
                await self._exchange(message, is_sent)
        except (Unavailable, *_FAULTS) as error:
            # The URL may have a key in it, so only its host is named.
            problem = f"the MCP server at {self._url.host}: {str(error) or type(error).__name__}"
            if message.request_id is None:
                _logger.warning("a message did not reach %s", problem)
            else:
                lost = Message.error(message.id, f"no answer from {problem}")
                self._receive(lost._replace(is_lost_answer=True), message.id)
        if cancelled is not None:
            cancelled.task.cancel()
        if message.method == "notifications/initialized":
            self._start(self._listen())

    async def _exchange(self, message: Message, is_sent: asyncio.Event) -> None:
        async def trace(step: str, _: object) -> None:
            if step.endswith("send_request_body.complete") and message.method != "initialize":
                delay = _ACKNOWLEDGE_SECONDS if message.request_id is None else 0
                asyncio.get_running_loop().call_later(delay, is_sent.set)

        self._headers.note_request(message)
        headers = self._headers.of(message) | {
            "accept": f"application/json, {_EVENTS}",
            "content-type": "application/json",
        }
        events, is_answered = EventStream(), False
        posting = self._request("POST", headers, content=message.line, extensions={"trace": trace})
        async with posting as response:
            if message.method == "initialize":
                self._headers.session = response.headers.get("mcp-session-id")
            if not response.is_success:
                await self._take_refusal(message, response)
                return
            try:
                is_answered = await self._take(response, events, message)
            except _FAULTS:
                if events.last_id is None:
                    raise
        if message.request_id is not None and not is_answered:
            await self._resume(events, message)

    async def _take(self, response: httpx.Response, events: EventStream, sent: Message) -> bool:
        """Pass on the response's messages, and say whether one of them is the answer."""
        is_answered = False
        try:
            async with asyncio.timeout(None) as rest:
                async for line in _lines_of(response, events):
                    if self._pass_on(Message.read(line), sent):
                        is_answered = True
                        # Only a response that is read to its end leaves a connection to reuse.
                        rest.reschedule(asyncio.get_running_loop().time() + _CLOSE_SECONDS)
        except (TimeoutError, *_FAULTS):
            if not is_answered:
                raise
        return is_answered

    def _pass_on(self, message: Message, sent: Message) -> bool:
        is_answer = sent.request_id is not None and bool(message.fields) and not message.method
        if is_answer:
            self._headers.note_answer(sent, message)
            if message.id is None:
                message = Message.of(**message.fields | {"id": sent.id})
        if message.fields or message.is_batch:
            self._receive(message, sent.request_id)
        return is_answer

    async def _take_refusal(self, sent: Message, response: httpx.Response) -> None:
        if response.status_code == httpx.codes.NOT_FOUND and self._headers.session is not None:
            # A client on stdio starts a new session only when its server exits.
            _logger.warning("the MCP server at %s has ended the session", self._url.host)
            asyncio.get_running_loop().call_soon(self._end, Unavailable.exit_status)
            raise Unavailable("it has ended the session")
        match Message.read(await response.aread()).fields.get("error"):
            case {"code": int(), "message": str()} as error if sent.request_id is not None:
                answer = Message.of(id=sent.id, error=error)
                self._receive(answer._replace(is_lost_answer=response.is_server_error), sent.id)
            case _:
                raise Unavailable(f"HTTP {response.status_code} {response.reason_phrase}")

    async def _resume(self, events: EventStream, request: Message) -> None:
        """A server may close a stream at any time, and give the rest to whoever asks again."""
        failures = 0
        while events.last_id is not None and failures < _RESUMPTIONS_MAX:
            await asyncio.sleep(events.retry_seconds)
            failures += 1
            with suppress(*_FAULTS):
                async with self._get(events) as response:
                    if _is_stream(response.raise_for_status()):
                        failures = 0
                        if await self._take(response, events, request):
                            return
        raise Unavailable("its response ended early")

    async def _listen(self) -> None:
        """Take the messages that belong to no request."""
        events, pause_seconds = EventStream(), 0.0
        while True:
            with suppress(*_FAULTS):
                async with self._get(events) as response:
                    if response.is_success and _is_stream(response):
                        pause_seconds = 0
                        await self._take(response, events, Message.of())
                    elif not (response.is_server_error or response.status_code in (409, 429)):
                        return
            pause_seconds = min(max(2 * pause_seconds, events.retry_seconds), _RETRY_SECONDS_MAX)
            await asyncio.sleep(pause_seconds)

    @asynccontextmanager
    async def _get(self, events: EventStream) -> AsyncIterator[httpx.Response]:
        headers = self._headers.of_connection() | {"accept": _EVENTS}
        if events.last_id is not None:
            headers["last-event-id"] = events.last_id.decode("ascii", "ignore")
        async with self._request("GET", headers) as response:
            yield response

    @asynccontextmanager
    async def _request(
        self, method: str, headers: dict[str, str], **options: Any
    ) -> AsyncIterator[httpx.Response]:
        """A redirect is followed only within the origin, since the headers may hold a token."""
        request = self._client.build_request(method, self._url, headers=headers, **options)
        response = await self._client.send(request, stream=True)
        try:
            for _ in range(_REDIRECTS_MAX):
                moved = response.next_request
                if not moved or moved.method != method or _origin(moved.url) != _origin(self._url):
                    break
                await response.aclose()
                response = await self._client.send(moved, stream=True)
            yield response
        finally:
            await response.aclose()

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _forget(self, request: Id, post: _Post) -> None:
        if self._requests.get(request) is post:
            del self._requests[request]

    def _end(self, status: int) -> None:
        if not self.ended.done():
            self.ended.set_result(status)


async def _lines_of(response: httpx.Response, events: EventStream) -> AsyncIterator[bytes]:
    if _is_stream(response):
        async for line in events.read(response.aiter_bytes()):
            yield line
    else:
        yield b" ".join((await response.aread()).splitlines())


def _is_stream(response: httpx.Response) -> bool:
    return bool(response.headers.get("content-type", "").lower().startswith(_EVENTS))


def _origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def _checked_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return url
    raise BadInput("an MCP server's URL is like https://example.com/mcp")
