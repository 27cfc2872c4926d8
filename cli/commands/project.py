"""`specledger project`."""

import typer

lazy from projections.cache import catching_up
lazy from projections.cache.catching_up import follow
lazy from projections.cache.projector import Depth

from .. import output
from ..options import Json, Kafka, Once, Topic, open_source


def project(
    context: typer.Context,
    once: Once = False,
    json: Json = False,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """Keep the projections current, so that readers have nothing to catch up on.

    Example: specledger project --once
    """
    catch_up(context, "new", json, kafka, topic)
    if not once:
        with open_source(context, kafka, topic) as source:
            follow(*source)


def catch_up(
    context: typer.Context, depth: Depth, json: bool, kafka: str | None, topic: str | None
) -> None:
    with open_source(context, kafka, topic) as source, output.progress_bar("Reading") as progress:
        position = catching_up.project(*source, depth, progress)
    if json:
        output.print_json({"position": position})
    else:
        output.say(f"The projections are current at event {position:,}.")
