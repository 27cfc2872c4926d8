"""`specledger serve`."""

from pathlib import Path
from typing import Annotated

import typer

from ledger.errors import BadInput
from ledger.model.text import to_json

from ..job_check import warn_of_bad_jobs
from ..options import Json, home_of


def serve(
    context: typer.Context,
    port: Annotated[
        int, typer.Option(min=0, max=65_535, help="The port. 0 takes any free port.")
    ] = 8750,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The TLS certificate, in PEM.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The TLS private key, in PEM.")
    ] = None,
    behind_proxy: Annotated[
        bool, typer.Option("--behind-proxy", help="Allow plain HTTP beyond loopback.")
    ] = False,
    json: Json = False,
) -> None:
    """Serve the API and pages, and run the worker, relay, projector, checkpoints and alerts.

    Example: specledger serve --port 8750
    """
    try:
        from ledgerd.http import server
    except ImportError as error:
        raise BadInput(f"the server needs its extra, `specledger[serve]`: {error}") from None

    def announce(url: str) -> None:
        print(to_json({"url": url}) if json else f"Serving on {url}", flush=True)

    warn_of_bad_jobs(context)
    address = server.Address(
        host=host, port=port, certificate=tls_cert, key=tls_key, behind_proxy=behind_proxy
    )
    server.serve(home_of(context), address, announce)
