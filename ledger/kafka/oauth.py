"""Tokens for SASL OAUTHBEARER: from OAuth's client credentials grant, or from a file."""

import re
import time
from pathlib import Path
from urllib.parse import quote_plus

import msgspec
from kafka.net.sasl.oauth import AbstractTokenProvider

from ledger.errors import BadInput, Unavailable
from ledger.kafka.endpoint import Endpoint
from ledger.kafka.tls import tls_context
from ledger.settings import KafkaSettings

_TOKEN = re.compile(r"[!-~]+")
_USED_SHARE_OF_LIFE = 0.8


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 0


class _Provider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, token: str, extensions: dict[str, str]) -> None:
        self._token, self._extensions = token, extensions

    def token(self) -> str:
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions


class Tokens:
    def __init__(self, settings: KafkaSettings) -> None:
        if (settings.token_url is None) == (settings.token_file is None):
            raise BadInput("OAUTHBEARER needs either kafka.token_url or kafka.token_file")
        self._settings = settings
        self._token, self._stale_at = "", 0.0
        self._issuer: Endpoint | None = None
        if settings.token_url is not None:
            if not (settings.username and settings.password):
                raise BadInput(
                    "kafka.token_url needs the client's id and secret, "
                    "as kafka.username and SPECLEDGER_KAFKA_PASSWORD"
                )
            # RFC 6749, section 2.3.1.
            login = quote_plus(settings.username), quote_plus(settings.password)
            tls = tls_context("kafka.token_", settings.token_ca_file)
            self._issuer = Endpoint("kafka.token_url", settings.token_url, tls, login)

    def provider(self, deadline: float) -> _Provider:
        token = self._from_file() if self._issuer is None else self._from(self._issuer, deadline)
        if not _TOKEN.fullmatch(token):
            source = self._settings.token_file if self._issuer is None else self._issuer.name
            raise Unavailable(f"{source} gave no token, or more than a token")
        return _Provider(token, self._settings.extensions)

    def forget(self) -> None:
        self._stale_at = 0

    def _from_file(self) -> str:
        """It is read for each login, since whatever wrote it will replace it."""
        try:
            return Path(self._settings.token_file or "").read_text("latin-1").strip()
        except OSError as error:
            raise Unavailable(f"cannot read kafka.token_file: {error}") from None

    def _from(self, issuer: Endpoint, deadline: float) -> str:
        # The wall clock, as a token's life runs on while the machine sleeps.
        if (now := time.time()) < self._stale_at:
            return self._token
        form = {"grant_type": "client_credentials"}
        if self._settings.scope is not None:
            form["scope"] = self._settings.scope
        answer = issuer.post("", deadline, data=form)
        if not answer.is_success:
            advice = ": check kafka.username, kafka.password and kafka.scope"
            raise Unavailable(
                f"{issuer.name} answered {answer.status_code}" + advice * answer.is_client_error
            )
        try:
            grant = msgspec.json.decode(answer.content, type=_Grant, strict=False)
        except msgspec.DecodeError:
            raise Unavailable(f"{issuer.name} gave no access_token") from None
        self._token = grant.access_token
        self._stale_at = now + grant.expires_in * _USED_SHARE_OF_LIFE
        return self._token
