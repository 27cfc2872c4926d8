"""`specledger restore`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ledger.errors import BadInput
from ledger.stores import reader_of
lazy from ledger.recovery import restoring

from .. import output
from ..options import Json, Kafka, Topic, home_of, open_source
from ..signals import end_tidily


def restore(
    context: typer.Context,
    folder: Annotated[Path | None, typer.Argument(help="The folder of a backup.")] = None,
    kafka: Kafka = None,
    topic: Topic = None,
    json: Json = False,
) -> None:
    """Make this home's ledger from a backup, from a topic, or from a backup and then the topic.

    Example: specledger --home new restore --kafka 127.0.0.1:9092 --topic books
    """
    end_tidily()
    has_topic = kafka is not None or topic is not None
    if folder is None and not has_topic:
        raise BadInput("give a backup's folder, or --kafka and --topic, or both")
    with ExitStack() as resources:
        log = resources.enter_context(open_source(context, kafka, topic))[0] if has_topic else None
        done = restoring.restore(home_of(context), folder, log)
    if json:
        output.print_json(done)
        return
    events, store = output.count(done.position, "event"), reader_of(home_of(context)).name
    output.say(f"Restored {events} into {store}. Later ones may have been lost, so:")
    tickets = output.count(done.discarded, "live ticket")
    output.say(f"- It discarded {tickets}, and withheld {output.count(done.withheld, 'effect')}.")
    output.say("- The audit has a finding until each source has had a complete `reconcile`.")
    if not done.has_key:
        output.say(
            "- The signing key is not here: copy it in, or run `specledger key --rotate REASON`."
        )
