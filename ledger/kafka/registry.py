"""A schema registry that speaks Confluent's REST API."""

import json
import time
from typing import Annotated, Any

import msgspec

from ledger.errors import BadInput, Unavailable
from ledger.kafka.endpoint import Endpoint
from ledger.kafka.tls import tls_context
from ledger.settings import KafkaSettings

_HEADERS = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
_ADVICE = {
    401: "check kafka.registry_username and kafka.registry_password",
    403: "let kafka.registry_username read and write that subject",
    404: "check the URL",
    409: "the subject holds another schema, which is not compatible",
    422: "the registry is read-only, or finds the schema invalid",
}


class _Registered(msgspec.Struct):
    id: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Registry:
    def __init__(self, settings: KafkaSettings) -> None:
        username, password = settings.registry_username, settings.registry_password
        if (username is None) != (password is None):
            raise BadInput(
                "the registry needs a username and a password, "
                "as in SPECLEDGER_KAFKA_REGISTRY_PASSWORD"
            )
        login = None if username is None or password is None else (username, password)
        files = settings.registry_ca_file, settings.registry_cert_file, settings.registry_key_file
        tls = tls_context("kafka.registry_", *files)
        self._endpoint = Endpoint("kafka.registry", settings.registry or "", tls, login)
        self._timeout_seconds = settings.timeout_ms / 1000

    def id_of(self, schema: dict[str, Any]) -> int:
        """It asks first, so that a login that may only read can use schemas that are there."""
        subject, deadline = schema["name"], time.monotonic() + self._timeout_seconds
        body = {"schema": json.dumps(schema)}
        for path in (f"/subjects/{subject}", f"/subjects/{subject}/versions"):
            answer = self._endpoint.post(path, deadline, json=body, headers=_HEADERS)
            if answer.status_code != 404:
                break
        if not answer.is_success:
            advice = _ADVICE.get(answer.status_code, answer.reason_phrase)
            raise Unavailable(
                f"{self._endpoint.name} answered {answer.status_code} for {subject}: {advice}"
            )
        try:
            return msgspec.json.decode(answer.content, type=_Registered).id
        except msgspec.DecodeError:
            raise Unavailable(f"{self._endpoint.name} gave no id for {subject}") from None
