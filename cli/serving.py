"""Running it as a service: the server, its tokens, backups and restores."""

from contextlib import ExitStack
from enum import StrEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ledger.errors import BadInput
from ledger.model.text import to_json

from . import output
from .job_check import warn_of_bad_jobs
from .options import Json, Kafka, Topic, home_of, open_source

if TYPE_CHECKING:
    from ledgerd.tokens import Tokens

_TOKEN_COLUMNS = ("id", "name", "state", "roles", "principals", "expires_at")


class RoleName(StrEnum):
    AUDITOR = auto()
    SELECTOR = auto()
    EXECUTOR = auto()
    OPERATOR = auto()
    ADMIN = auto()


def serve(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any free one.")] = 8750,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="In PEM.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="In PEM.")] = None,
    behind_proxy: Annotated[
        bool, typer.Option("--behind-proxy", help="Allow plain HTTP beyond loopback.")
    ] = False,
    json: Json = False,
) -> None:
    """Serve the API and the pages, and run the worker, relay, projector, checkpoints and jobs.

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


def create_token(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The actor that the log will record.")],
    role: Annotated[list[RoleName], typer.Option(help="It can be repeated.")],
    principal: Annotated[
        list[str] | None,
        typer.Option(help="Whom a selector acts for: by default NAME, and * is anyone. Likewise."),
    ] = None,
    expires: Annotated[str, typer.Option(metavar="TIME", help="Like 12h or 365d.")] = "90d",
    json: Json = False,
) -> None:
    """Make a token, and print it. It cannot be shown again.

    Example: specledger token create alice --role auditor
    """
    from ledger.inputs.moments import parse_duration
    from ledger.model.access import Role

    token = _tokens(context).create(
        name, list(map(Role, role)), principal or (), parse_duration(expires)
    )
    print(to_json({"token": token}) if json else token)


def list_tokens(context: typer.Context, json: Json = False) -> None:
    """List tokens, without their secrets.

    Example: specledger token list
    """
    import msgspec

    rows = ({**msgspec.structs.asdict(t), "state": t.state} for t in _tokens(context).all())
    output.print_rows(rows, _TOKEN_COLUMNS, json)


def revoke_token(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="One token's id, or a name for all that have it.")],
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


def backup(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    json: Json = False,
) -> None:
    """Copy the log, the stored bodies and the signing key. Writers need not stop.

    Example: specledger backup /backups/2026-03-31
    """
    from ledger.inputs.moments import with_time
    from ledger.recovery.backup import back_up

    done = back_up(home_of(context), with_time(folder))
    if json:
        output.print_json(done)
    else:
        key = (
            "and the signing key" if done.has_key else "but no signing key: you can read none here"
        )
        output.say(f"Backed up {output.count(done.position, 'event')}, {key}, in {done.folder}")


def restore(
    context: typer.Context,
    folder: Annotated[Path | None, typer.Argument(help="A backup.")] = None,
    kafka: Kafka = None,
    topic: Topic = None,
    json: Json = False,
) -> None:
    """Make this home's ledger from a backup, from a topic, or from a backup and then the topic.

    Example: specledger --home new restore --kafka 127.0.0.1:9092 --topic books
    """
    from ledger.recovery import restoring

    has_topic = kafka is not None or topic is not None
    if folder is None and not has_topic:
        raise BadInput("give a backup's folder, or --kafka and --topic, or both")
    with ExitStack() as resources:
        log = resources.enter_context(open_source(context, kafka, topic))[0] if has_topic else None
        done = restoring.restore(home_of(context), folder, log)
    if json:
        output.print_json(done)
        return
    output.say(
        f"Restored {output.count(done.position, 'event')}. Later ones may have been lost, so:"
    )
    tickets = output.count(done.discarded, "live ticket")
    output.say(f"- It discarded {tickets}, and withheld {output.count(done.withheld, 'effect')}.")
    output.say("- The audit has a finding until you run `specledger reconcile`.")
    if not done.has_key:
        output.say(
            "- The signing key is not here: copy it in, or run `specledger key --rotate REASON`."
        )


def _tokens(context: typer.Context) -> "Tokens":
    from ledgerd.tokens import Tokens

    return Tokens(home_of(context))
