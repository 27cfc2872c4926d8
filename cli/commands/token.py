"""`specledger token`."""

from enum import StrEnum, auto
from typing import Annotated

import typer
lazy import msgspec

from ledger.model.text import to_json
lazy from ledger.inputs.moments import parse_duration
lazy from ledger.model.access import Role
lazy from ledgerd.tokens import Tokens

from .. import output
from ..options import Json, home_of

_TOKEN_COLUMNS = ("id", "name", "state", "roles", "principals", "expires_at")


class RoleName(StrEnum):
    AUDITOR = auto()
    SELECTOR = auto()
    EXECUTOR = auto()
    OPERATOR = auto()
    ADMIN = auto()


def create_token(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The actor that the log will record.")],
    role: Annotated[list[RoleName], typer.Option(help="A role for the token. It can be repeated.")],
    principal: Annotated[
        list[str] | None,
        typer.Option(
            help="Whom a selector acts for: by default NAME; * is anyone. It can be repeated."
        ),
    ] = None,
    expires: Annotated[
        str, typer.Option(metavar="TIME", help="The token's lifetime, like 12h or 365d.")
    ] = "90d",
    json: Json = False,
) -> None:
    """Make a token, and print it. It cannot be shown again.

    Example: specledger token create alice --role auditor
    """
    token = _tokens(context).create(
        name, list(map(Role, role)), principal or (), parse_duration(expires)
    )
    print(to_json({"token": token}) if json else token)


def list_tokens(context: typer.Context, json: Json = False) -> None:
    """List tokens, without their secrets.

    Example: specledger token list
    """
    rows = ({**msgspec.structs.asdict(t), "state": t.state} for t in _tokens(context).all())
    output.print_rows(rows, _TOKEN_COLUMNS, json)


def revoke_token(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(help="One token's id, or a name to revoke all its tokens.")
    ],
    json: Json = False,
) -> None:
    """Revoke tokens. Once it returns, no server takes them.

    Example: specledger token revoke alice
    """
    revoked = _tokens(context).revoke(name)
    if json:
        output.print_json({"revoked": [token.id for token in revoked]})
    else:
        output.say(f"Revoked {output.count(len(revoked), 'token')}.")


def _tokens(context: typer.Context) -> Tokens:
    return Tokens(home_of(context))
