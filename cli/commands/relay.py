"""`specledger relay`."""

import threading
from contextlib import closing
from functools import partial

import typer

from ledger.stores import require_ledger
lazy from ledger.complaints import Complaints
lazy from ledger.kafka.relay import Relay, follow

from .. import output
from ..options import Json, Kafka, Once, Topic, home_of, topic_address


def relay(
    context: typer.Context,
    kafka: Kafka = None,
    topic: Topic = None,
    once: Once = False,
    json: Json = False,
) -> None:
    """Publish every event to Kafka, in order, creating the topic if need be.

    Example: specledger relay --kafka 127.0.0.1:9092 --topic books --once
    """
    home = home_of(context)
    require_ledger(home)
    connect = partial(Relay, home, topic_address(home, kafka, topic))
    complaints, has_begun = Complaints(), False

    def announce(position: int) -> None:
        nonlocal has_begun
        if not has_begun or complaints.fault:
            output.warn(f"The topic is current at event {position:,}. Following.")
        has_begun = True

    if not once:
        follow(connect, threading.Event(), complaints, announce)
    with closing(connect()) as connected, output.progress_bar("Publishing") as progress:
        published = connected.publish(progress)
    if json:
        output.print_json({"published": published, "position": connected.position})
    else:
        output.say(
            f"Published {output.count(published, 'event')}. "
            f"The topic is current at event {connected.position:,}."
        )
