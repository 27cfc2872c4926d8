"""The relay to Kafka."""

from contextlib import closing

import typer

from . import output
from .options import Json, Kafka, Once, Topic, home_of, topic_address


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
    from ledger.relay import Relay, follow
    from ledger.settings import load_settings

    home = home_of(context)
    home.require_ledger()
    address = topic_address(home, kafka, topic)
    lock_timeout_ms = load_settings(home).lock_timeout_ms

    def connect() -> Relay:
        return Relay(home, address, lock_timeout_ms)

    if not once:
        follow(connect, output.warn)
    with closing(connect()) as connected, output.progress_bar("Publishing") as progress:
        published = connected.publish(progress)
    if json:
        output.print_json({"published": published, "position": connected.position})
    else:
        output.say(
            f"Published {output.count(published, 'event')}. "
            f"Topic {address.topic} is current at event {connected.position:,}."
        )
