"""Listening, and stopping in good order."""

import gc
import signal
import socket
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from types import FrameType
from typing import Any

import msgspec
import uvicorn

from ledger.errors import BadInput
from ledger.home import Home
from ledger.remote.urls import is_loopback
from ledgerd.http.app import Api
from ledgerd.http.limits import IDLE_SECONDS, BoundedProtocol, make_room_for_connections
from ledgerd.service import Service

_DRAIN_SECONDS = 20


class Address(msgspec.Struct, kw_only=True):
    host: str
    port: int
    certificate: Path | None = None
    key: Path | None = None
    # Something in front of it does the TLS.
    behind_proxy: bool = False


def configuration(application: Any, address: Address) -> uvicorn.Config:
    return uvicorn.Config(
        application,
        http=BoundedProtocol,
        loop="uvloop",
        interface="asgi3",
        ws="none",
        lifespan="off",
        access_log=False,
        log_level="error",
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        ssl_certfile=address.certificate,
        ssl_keyfile=address.key,
    )


def serve(home: Home, address: Address, announce: Callable[[str], None]) -> None:
    """Until SIGTERM or Ctrl-C. It then answers what it has taken in, and ends its loops."""
    if (address.certificate is None) != (address.key is None):
        raise BadInput("give both --tls-cert and --tls-key")
    if not (is_loopback(address.host) or address.certificate or address.behind_proxy):
        raise BadInput(
            f"tokens would reach {address.host} in clear: give --tls-cert, or --behind-proxy"
        )
    make_room_for_connections()
    with closing(Service(home)) as service, _listen(address) as listener:
        config = configuration(Api(service), address)
        try:
            config.load()
        except OSError as error:
            raise BadInput(f"cannot load the certificate and its key: {error}") from None
        server = _Server(config, service)
        for number in (signal.SIGINT, signal.SIGTERM):
            # uvicorn raises it again once it has drained, and the loops have yet to.
            signal.signal(number, server.handle_exit)
        service.start()
        host = f"[{address.host}]" if ":" in address.host else address.host
        announce(f"{'https' if address.key else 'http'}://{host}:{listener.getsockname()[1]}")
        gc.freeze()
        server.run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.is_draining = True
        super().handle_exit(sig, frame)


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family, backlog=2_048)
    except OSError as error:
        raise BadInput(
            f"cannot listen on {address.host}:{address.port}: {error.strerror}"
        ) from None
