"""`specledger rebuild`."""

import typer

from ..options import Json, Kafka, Topic
from .project import catch_up


def rebuild(
    context: typer.Context, json: Json = False, kafka: Kafka = None, topic: Topic = None
) -> None:
    """Build the projections again from the first event.

    Example: specledger rebuild
    """
    catch_up(context, "rebuild", json, kafka, topic)
