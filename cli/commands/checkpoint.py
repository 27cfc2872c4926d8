"""`specledger checkpoint`."""

import typer

lazy from projections.evidence import checkpoints

from .. import output
from ..evidence import print_evidence, signed_by_server
from ..options import (
    Json,
    Kafka,
    Topic,
    home_of,
    open_source,
)


def checkpoint(
    context: typer.Context, json: Json = False, kafka: Kafka = None, topic: Topic = None
) -> None:
    """Print a signed checkpoint of the whole log. Lodge it where you cannot alter it.

    Example: specledger checkpoint > 2026-03-31.checkpoint
    """
    if (signed := signed_by_server(context)) is not None:
        print_evidence("checkpoint", signed.note, json)
        return
    with open_source(context, kafka, topic) as source, output.progress_bar("Reading") as progress:
        note = checkpoints.checkpoint(*source, home_of(context), progress)
    print_evidence("checkpoint", note, json)
