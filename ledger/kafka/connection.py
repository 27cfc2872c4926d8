"""One blocking connection to one broker. Nothing here waits past its deadline."""

import logging
import socket
import ssl
import time
from contextvars import ContextVar
from typing import Any

from kafka import errors
from kafka.protocol.broker_version_data import BrokerVersionData
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.protocol.parser import KafkaProtocol
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from ledger.errors import Unavailable
from ledger.kafka.security import Login, Security

CLIENT_ID = "specledger"
_READ_BYTES = 2**18

# The parser's debug lines quote whole requests, and so a login's password or token.
_IS_LOGGING_IN = ContextVar("is_logging_in", default=False)
logging.getLogger("kafka.protocol.parser").addFilter(lambda _: not _IS_LOGGING_IN.get())


class Refused(Unavailable):
    """Trying again at once would not help, and a directory may lock an account after a few."""


def check(code: int, message: str | None = None) -> None:
    """Raise the error that a broker's code stands for."""
    if code:
        kind = errors.for_code(code)
        raise kind(message) if message else kind()


class Connection:
    def __init__(self, server: str, security: Security, deadline: float) -> None:
        self._server = server
        self._protocol = KafkaProtocol(client_id=CLIENT_ID)
        host, _, port = server.rpartition(":")
        host = host.strip("[]")
        try:
            self._socket = socket.create_connection((host, int(port)), _left(deadline))
        except UnicodeError:
            raise OSError(f"{host} is not a host's name") from None
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if security.tls is not None:
                self._shake_hands(security.tls, host.rstrip("."), deadline)
            answer = self._exchange(ApiVersionsRequest(version=0), deadline)
            check(answer.error_code)
            spoken = {api.api_key: (api.min_version, api.max_version) for api in answer.api_keys}
            self._versions = BrokerVersionData(api_versions=spoken)
            if security.login is not None:
                with _IS_LOGGING_IN.set(True):
                    self._log_in(security.login, deadline)
        except BaseException:
            self.close()
            raise

    def ask(self, request: Any, deadline: float) -> Any:
        """After any failure the connection must be closed."""
        request.API_VERSION = self._versions.api_version(request)
        return self._exchange(request, deadline)

    def close(self) -> None:
        self._socket.close()

    def _exchange(self, request: Any, deadline: float) -> Any:
        self._protocol.send_request(request)
        unsent = memoryview(self._protocol.send_bytes())
        while unsent:  # Over TLS, sendall() would start its timeout again for each part.
            self._socket.settimeout(_left(deadline))
            unsent = unsent[self._socket.send(unsent) :]
        while True:
            self._socket.settimeout(_left(deadline))
            if not (received := self._socket.recv(_READ_BYTES)):
                raise ConnectionError("it hung up, as it also does if it wants TLS or a login")
            try:
                if answers := self._protocol.receive_bytes(received):
                    return answers[0][1]
            except errors.KafkaError:
                raise ConnectionError("its answer is not Kafka's: check kafka.tls") from None

    def _shake_hands(self, tls: ssl.SSLContext, host: str, deadline: float) -> None:
        self._socket.settimeout(_left(deadline))
        try:
            self._socket = tls.wrap_socket(self._socket, server_hostname=host)
        except ssl.SSLCertVerificationError as error:
            raise Refused(
                f"the certificate of Kafka at {self._server} is not trusted "
                f"({error.verify_message}): check kafka.ca_file and the server's name"
            ) from None

    def _log_in(self, login: Login, deadline: float) -> None:
        refusal = f"Kafka at {self._server} refused the {login.mechanism} login of {login.who}"
        answer = self.ask(SaslHandshakeRequest(mechanism=login.mechanism, min_version=1), deadline)
        if answer.error_code:
            offered = ", ".join(answer.mechanisms) or "no login"
            raise Refused(f"{refusal}: check kafka.mechanism, since it offers {offered}")
        exchange = login.exchange(deadline)
        while not exchange.is_done():
            answer = self.ask(SaslAuthenticateRequest(auth_bytes=exchange.auth_bytes()), deadline)
            if answer.error_code:  # Its words may quote a token.
                raise Refused(f"{refusal}: check {login.refused()}")
            _receive(exchange, answer.auth_bytes, self._server)


def _receive(exchange: Any, message: bytes, server: str) -> None:
    try:
        exchange.receive(message)
    except KeyError, ValueError:
        raise Refused(f"Kafka at {server} could not prove that it knows the password") from None


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds
