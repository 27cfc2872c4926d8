"""Options that several commands share, and what they open."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Annotated

import typer

from ledger.errors import BadInput, Refusal
from ledger.home import Home
from ledger.stores import require_ledger
lazy from ledger import Ledger
lazy from ledger.inputs import moments
lazy from ledger.inputs.moments import Period, parse_period
lazy from ledger.kafka.address import TopicAddress
lazy from ledger.kafka.topic import TopicLog
lazy from ledger.log.source import Source
lazy from ledger.settings import load_settings
lazy from ledger.stores.stored_log import StoredLog
lazy from projections.books import Books, open_books

from . import output

DEFAULT_HOME = ".specledger"


def _not_blank(text: str) -> str:
    if not text.strip():
        raise typer.BadParameter("it is empty")
    return text


Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Once = Annotated[bool, typer.Option("--once", help="Catch up and stop, instead of following.")]
Kafka = Annotated[
    str | None, typer.Option("--kafka", metavar="HOST:PORT", help="Kafka's bootstrap servers.")
]
Topic = Annotated[str | None, typer.Option("--topic", metavar="NAME", help="The ledger's topic.")]
Limit = Annotated[int | None, typer.Option(min=0, max=2**62, help="List at most this many.")]
IdFile = Annotated[
    str | None, typer.Option("--file", metavar="FILE", help="Read ids from this file, one a line.")
]
Reason = Annotated[
    str, typer.Option(callback=_not_blank, help="Your reason. It stays in the log for ever.")
]
Ref = Annotated[str, typer.Option(help="The downstream's reference, or other evidence.")]
AsOf = Annotated[
    str | None,
    typer.Option(
        "--as-of",
        metavar="WHEN",
        help="Read the log up to a position, or a time like 2026-03-31T23:59:59Z.",
    ),
]
PeriodName = Annotated[
    str | None,
    typer.Option(
        "--period", metavar="NAME", help="A period, like 2026-Q1, 2026-03 or last-quarter."
    ),
]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="The period's start.")]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="The period's end, which is left out.")
]
Zone = Annotated[str, typer.Option(help="The time zone of the period's dates.")]
Seed = Annotated[str, typer.Option(help="Any text. It decides which promotions are sampled.")]
SampleSize = Annotated[
    int | None,
    typer.Option(min=0, max=10_000, help="How many promotions to sample. By default 25."),
]
Env = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Set an environment variable. It can be repeated."),
]
SourceName = Annotated[
    str | None, typer.Option(metavar="NAME", help="A downstream in the settings.")
]
AnyTool = Annotated[
    str | None, typer.Argument(metavar="[TOOL]", help="The tool's alias or digest.")
]
TrialSeed = Annotated[
    int | None,
    typer.Option(min=0, max=2**62, help="The seed, to replay a run. By default, a new seed."),
]


def variables_of(pairs: list[str] | None) -> dict[str, str]:
    if any("=" not in pair[1:] for pair in pairs or ()):
        raise BadInput("--env takes NAME=VALUE")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs or ())}


def home_of(context: typer.Context) -> Home:
    return Home(context.obj or DEFAULT_HOME)


def open_existing(context: typer.Context) -> Ledger:
    home = home_of(context)
    require_ledger(home)
    return Ledger.open(home)


def topic_address(home: Home, kafka: str | None, topic: str | None) -> TopicAddress:
    settings = load_settings(home).kafka
    settings.servers = settings.servers if kafka is None else kafka
    settings.topic = settings.topic if topic is None else topic
    return TopicAddress.of(settings)


@contextmanager
def open_source(
    context: typer.Context,
    kafka: str | None = None,
    topic: str | None = None,
    use_topic: bool = False,
) -> Iterator[tuple[Source, Home | None]]:
    """The store, or the topic if the command line mentions Kafka."""
    home = home_of(context)
    if kafka is None and topic is None and not use_topic:
        yield StoredLog(home), home
        return
    with closing(TopicLog(topic_address(home, kafka, topic))) as log:
        yield log, None


@contextmanager
def read_books(
    context: typer.Context,
    kafka: str | None = None,
    topic: str | None = None,
    as_of: str | None = None,
) -> Iterator[Books]:
    point = parse_as_of(as_of)
    with (
        open_source(context, kafka, topic) as source,
        output.progress_bar("Reading") as progress,
        open_books(*source, as_of=point, progress=progress) as books,
    ):
        yield books


def warn_if_unknown(books: Books, run: str | None, tool: str | None) -> None:
    """A typo must not pass for an empty list."""
    try:
        if run is not None or tool is not None:
            books.require_known(run=run, tool=tool)
    except Refusal as refusal:
        output.warn(f"specledger: {refusal.message}")


def parse_as_of(text: str | None) -> datetime | int | None:
    return moments.parse_as_of(text)


def period_of(name: str | None, since: str | None, until: str | None, zone: str) -> Period:
    return parse_period(name, since, until, zone, datetime.now(UTC))
