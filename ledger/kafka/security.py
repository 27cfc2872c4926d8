"""TLS and the SASL login, as the settings give them."""

import ssl
from dataclasses import dataclass
from typing import Any, Self

from kafka.net.sasl import get_sasl_mechanism

from ledger.errors import BadInput
from ledger.kafka.oauth import Tokens
from ledger.kafka.tls import tls_context
from ledger.settings import KafkaSettings


class Login:
    def __init__(self, settings: KafkaSettings, mechanism: str) -> None:
        self.mechanism = mechanism
        self._tokens = Tokens(settings) if mechanism == "OAUTHBEARER" else None
        if self._tokens is None and not (settings.username and settings.password):
            raise BadInput("Kafka needs a username and a password, as in SPECLEDGER_KAFKA_PASSWORD")
        self._password = settings.password
        self._username = settings.username
        self.who = settings.username or f"the token in {settings.token_file}"

    def exchange(self, deadline: float) -> Any:
        """One of kafka-python's SASL mechanisms, ready for its first message."""
        return get_sasl_mechanism(self.mechanism)(
            sasl_mechanism=self.mechanism,
            sasl_plain_username=self._username,
            sasl_plain_password=self._password,
            sasl_oauth_token_provider=self._tokens and self._tokens.provider(deadline),
        )

    def refused(self) -> str:
        """Note that a broker refused it, and say which settings to check."""
        if self._tokens is None:
            return "kafka.username, kafka.password and kafka.mechanism"
        self._tokens.forget()
        return "the token's expiry and audience, kafka.scope and kafka.extensions"


@dataclass(frozen=True)
class Security:
    tls: ssl.SSLContext | None = None
    login: Login | None = None

    @classmethod
    def of(cls, settings: KafkaSettings) -> Self:
        has_token = (settings.token_url, settings.token_file) != (None, None)
        mechanism = settings.mechanism or ("OAUTHBEARER" if has_token else "SCRAM-SHA-512")
        is_oauth = mechanism == "OAUTHBEARER"
        if has_token and not is_oauth:
            raise BadInput(f"kafka.token_url and token_file are for OAUTHBEARER, not {mechanism}")
        has_login = is_oauth or (settings.username, settings.password) != (None, None)
        files = settings.ca_file, settings.cert_file, settings.key_file
        is_implied = has_login or any(files)
        has_tls = is_implied if settings.tls is None else settings.tls
        if has_login and not has_tls and not mechanism.startswith("SCRAM"):
            raise BadInput(f"{mechanism} sends its secret as it is, so kafka.tls must be on")
        return cls(
            tls_context("kafka.", *files) if has_tls else None,
            Login(settings, mechanism) if has_login else None,
        )
