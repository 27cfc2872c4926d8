"""`specledger mcp`."""

import os
import sys
from contextlib import suppress
from datetime import timedelta
from typing import Annotated
lazy import asyncio
lazy import secrets

import typer

from ledger.errors import BadInput, Unavailable
from ledger.settings import load_settings
from ledger.stores import require_ledger
lazy from ledger import Ledger
lazy from ledger.api import os_user
lazy from speculation import ToolSession
lazy from speculation.mcp.proxy.keeper import Keeper
lazy from speculation.mcp.proxy.serving import serve

from ..options import home_of

# The longest that a call waits for a ledger that has stopped answering.
_PATIENCE = timedelta(milliseconds=500)

Server = Annotated[
    list[str], typer.Argument(help="An MCP server's URL, or after --, the command that runs it.")
]
ServerName = Annotated[str, typer.Option(help="The prefix of the tools' aliases.")]
HeaderEnv = Annotated[
    list[str] | None,
    typer.Option(
        metavar="HEADER=VARIABLE",
        help="Send a header to the URL, with an environment variable's value. It can be repeated.",
    ),
]


def proxy(
    context: typer.Context,
    server: Server,
    name: ServerName = "mcp",
    header_env: HeaderEnv = None,
    run: Annotated[
        str | None, typer.Option(help="The connection's name in the log. By default, a new name.")
    ] = None,
    principal: Annotated[
        str | None, typer.Option(help="Whom the calls are for. By default, the OS user.")
    ] = None,
    ttl: Annotated[
        str, typer.Option(metavar="DURATION", help="The greatest age of a guess that is served.")
    ] = "1m",
    budget: Annotated[
        int, typer.Option(min=0, help="How far unused guesses may outnumber real calls.")
    ] = 32,
    concurrency: Annotated[int, typer.Option(min=1, help="How many guesses may run at once.")] = 8,
) -> None:
    """Stand between an MCP client and a server, and start likely reads early.

    The client starts this command in place of the server's. The exit status is the server's.

    Example: specledger --home /srv/books mcp proxy --name git -- mcp-server-git --repository .
    """
    home, headers = home_of(context), headers_of(header_env)
    run = f"{name}-{secrets.token_hex(6)}" if run is None else run
    principal = os_user() if principal is None else principal

    def new_session(ledger: Ledger | None) -> ToolSession:
        return ToolSession(
            ledger,
            run=run,
            principal=principal,
            ttl=ttl,
            budget=budget,
            concurrency=concurrency,
            patience=_PATIENCE,
        )

    def check_home() -> None:
        with suppress(Unavailable):  # A ledger that is down is no typo.
            require_ledger(home)

    def open_ledger() -> Ledger:
        check_home()
        return Ledger.open(home)

    # Mistakes end the proxy before the server starts, unless it takes the network to find them.
    new_session(None)
    if load_settings(home).store is None:
        check_home()
    status = asyncio.run(serve(name, address_of(server), headers, Keeper(open_ledger, new_session)))
    sys.stderr.flush()
    os._exit(status)  # Python would wait for any thread that a hung store still holds.


def address_of(server: list[str]) -> str | list[str]:
    is_url = len(server) == 1 and server[0].startswith(("http://", "https://"))
    return server[0] if is_url else server


def headers_of(pairs: list[str] | None) -> dict[str, str]:
    headers = {}
    for header, _, variable in (pair.partition("=") for pair in pairs or ()):
        # Neither is quoted, since a token may have been put here by mistake.
        if not (header and os.environ.get(variable)):
            raise BadInput("--header-env takes HEADER=VARIABLE, and the variable must be set")
        headers[header] = os.environ[variable]
    return headers
