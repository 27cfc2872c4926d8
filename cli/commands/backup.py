"""`specledger backup`."""

from pathlib import Path
from typing import Annotated

import typer

lazy from ledger.inputs.moments import with_time
lazy from ledger.recovery.backup import back_up

from .. import output
from ..options import Json, home_of
from ..signals import end_tidily


def backup(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    json: Json = False,
) -> None:
    """Copy the log, the stored bodies and the signing key. Writers need not stop.

    Example: specledger backup /backups/2026-03-31
    """
    end_tidily()
    done = back_up(home_of(context), with_time(folder))
    if json:
        output.print_json(done)
    else:
        key = (
            "and the signing key" if done.has_key else "but no signing key: you can read none here"
        )
        output.say(f"Backed up {output.count(done.position, 'event')}, {key}, in {done.folder}")
