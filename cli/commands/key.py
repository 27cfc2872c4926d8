"""`specledger key`."""

from typing import Annotated

import typer

from ledger.stores import require_ledger, server_of
lazy from ledger.recovery.rotation import rotate_key
lazy from projections.evidence.checkpoints import verifier_key

from .. import output
from ..evidence import print_evidence
from ..options import (
    Json,
    Kafka,
    Topic,
    home_of,
    open_source,
)


def key(
    context: typer.Context,
    rotate: Annotated[
        str | None, typer.Option(metavar="REASON", help="First replace the key, and record why.")
    ] = None,
    json: Json = False,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """Print the verifier key, which is public. Give it to whoever will check your evidence.

    Example: specledger key > books.key
    """
    home = home_of(context)
    if rotate is not None:
        text = rotate_key(home, rotate)
    elif kafka is None and topic is None and server_of(home) is not None:
        text = require_ledger(home).founding()[1]
    else:
        with (
            open_source(context, kafka, topic) as source,
            output.progress_bar("Reading") as progress,
        ):
            text = str(verifier_key(*source, progress))
    print_evidence("key", f"{text}\n", json)
