"""Handing a message to a webhook or a command.

An error here is shown in `status`, so it never has the secret, the URL (whose path is a secret for
chat services), or anything that the receiver said.
"""

import base64
import hmac
import os
import signal
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Literal

import httpx

from ledger.errors import BadInput, Unavailable
from ledger.home import Home
from ledger.remote.deadlines import http_client, within
from ledger.remote.retry_after import pause_asked
from ledger.remote.urls import is_private
from ledger.settings import AlertSettings

type Name = Literal["command", "webhook"]

_POLL_SECONDS = 0.02


class Stopped(Unavailable):
    """We are shutting down, which is no fault of the receiver's."""


class Declined(Unavailable):
    """A webhook answered with a failure, and may have asked for a pause."""

    def __init__(self, message: str, pause_seconds: float = 0) -> None:
        super().__init__(message)
        self.pause_seconds = pause_seconds


class Webhook:
    def __init__(self, settings: AlertSettings, stop: threading.Event) -> None:
        self._url, self._key = _url(settings.url), _key(settings.secret_env)
        self._seconds, self._stop = settings.timeout_ms / 1000, stop

    def send(self, id: str, body: bytes) -> None:
        answer: Future[httpx.Response] = Future()
        with http_client(timeout=self._seconds, verify=ssl.create_default_context()) as client:
            # On a thread of its own, so that we can stop meanwhile.
            threading.Thread(
                target=self._post, args=(client, id, body, answer), daemon=True
            ).start()
            _wait_for(answer.done, "webhook", self._seconds, self._stop)
        if isinstance(error := answer.exception(), httpx.TimeoutException):
            raise _too_slow("webhook", self._seconds)
        if error is not None:
            raise Unavailable(f"the webhook could not be reached ({_reason(error)})")
        if not (response := answer.result()).is_success:
            words = f"the webhook answered with status {response.status_code}"
            raise Declined(words, pause_asked(response.headers) or 0)

    def _post(
        self, client: httpx.Client, id: str, body: bytes, answer: Future[httpx.Response]
    ) -> None:
        timestamp = str(int(time.time()))
        signature = hmac.digest(self._key, f"{id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            with within(self._seconds):
                request = client.build_request("POST", self._url, content=body, headers=headers)
                response = client.send(request, stream=True)
                response.close()  # Its body is of no use.
        except Exception as error:
            answer.set_exception(error)
        else:
            answer.set_result(response)


class Command:
    def __init__(self, settings: AlertSettings, folder: Path, stop: threading.Event) -> None:
        self._words, self._folder = settings.command or [], folder
        self._seconds, self._stop = settings.timeout_ms / 1000, stop

    def send(self, id: str, body: bytes) -> None:
        try:
            # Unlike a pipe, a file cannot block us when the command does not read it.
            with tempfile.TemporaryFile(dir=self._folder) as message:
                message.write(body + b"\n")
                message.seek(0)
                process = subprocess.Popen(
                    self._words,
                    cwd=self._folder,
                    stdin=message,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            raise Unavailable(f"the command could not be started ({_reason(error)})") from None
        try:
            _wait_for(lambda: process.poll() is not None, "command", self._seconds, self._stop)
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            raise Unavailable(f"the command exited with status {process.returncode}")


def names_in(settings: AlertSettings) -> list[Name]:
    names: list[Name] = []
    if settings.command is not None:
        names.append("command")
    if settings.url is not None or settings.secret_env is not None:
        names.append("webhook")
    return names


def receiver(
    name: Name, settings: AlertSettings, home: Home, stop: threading.Event
) -> Webhook | Command:
    return Webhook(settings, stop) if name == "webhook" else Command(settings, home.path, stop)


def _wait_for(
    is_done: Callable[[], bool], name: Name, seconds: float, stop: threading.Event
) -> None:
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() > deadline:
            raise _too_slow(name, seconds)
        if stop.wait(_POLL_SECONDS) and not is_done():
            raise Stopped(f"stopped while waiting for the {name}")


def _too_slow(name: Name, seconds: float) -> Unavailable:
    return Unavailable(f"the {name} took over {seconds:g} s")


def _reason(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "its certificate is not trusted"
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__


def _url(text: str | None) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text or "")
        if url.scheme in ("http", "https") and url.host and is_private(url):
            return url
    raise BadInput("[alerts] needs a `url` that starts with https://, or with http:// for loopback")


def _key(variable: str | None) -> bytes:
    if variable is None:
        raise BadInput("[alerts] needs `secret_env`, the variable that has the webhook's secret")
    encoded = os.environ.get(variable, "").strip().removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        if key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
            return key
    # The variable is not named, in case the secret itself was written in its place.
    raise BadInput("the variable that `secret_env` names holds no secret like whsec_BASE64")
