"""`specledger prove`."""

from pathlib import Path
from typing import Annotated

import typer

lazy from projections.evidence import checkpoints, receipts

from .. import output
from ..evidence import print_evidence, signed_by_server
from ..options import (
    Json,
    Kafka,
    Topic,
    home_of,
    open_source,
)


def prove(
    context: typer.Context,
    receipt: Annotated[str, typer.Argument(help="A command's id.")],
    lodged: Annotated[
        Path | None,
        typer.Option(
            "--checkpoint",
            metavar="FILE",
            help="Prove against this checkpoint, with no signing key.",
        ),
    ] = None,
    json: Json = False,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """Print a proof that a command is in the log, with its main event.

    Example: specledger prove booking > booking.tlog-proof
    """
    given = signed_by_server(context) if lodged is None else checkpoints.Lodged.read(lodged)
    against = given or home_of(context)
    with open_source(context, kafka, topic) as source, output.progress_bar("Reading") as progress:
        proof = receipts.prove(*source, receipt, against, progress)
    print_evidence("proof", str(proof), json)
