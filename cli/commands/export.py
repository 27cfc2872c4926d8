"""`specledger export`."""

from pathlib import Path
from typing import Annotated

import typer

from ledger.errors import BadInput
from ledger.stores import server_of
lazy from projections.evidence.pack import export as packs

from .. import output
from ..evidence import Checkpoints, read_lodged, say_if_open
from ..options import (
    Json,
    Kafka,
    PeriodName,
    SampleSize,
    Seed,
    Since,
    Topic,
    Until,
    Zone,
    home_of,
    open_source,
    period_of,
)
from ..signals import end_tidily

_FINDINGS_SHOWN = 10


def export(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    period: PeriodName = None,
    since: Since = None,
    until: Until = None,
    zone: Zone = "UTC",
    seed: Seed = "",
    size: SampleSize = None,
    checkpoints: Checkpoints = None,
    json: Json = False,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """Write a signed evidence pack for a period. Exits 1 if its audit has a finding.

    Example: specledger export q1 --period 2026-Q1 --zone Europe/Berlin
    """
    end_tidily()
    home = home_of(context)
    if server_of(home) is not None and not home.signing_key.exists():
        raise BadInput("a pack is signed, so export it in the server's own home, where the key is")
    window = period_of(period, since, until, zone)
    order = packs.Order(
        folder=folder, period=window, seed=seed, sample_size=size, lodged=read_lodged(checkpoints)
    )
    with open_source(context, kafka, topic) as source, output.progress_bar("Reading") as progress:
        pack = packs.export(*source, home, order, progress)
    if json:
        output.print_json(pack)
    else:
        events = output.count(pack.closing - pack.opening, "event")
        findings = output.count(len(pack.audit.findings) + pack.audit.findings_omitted, "finding")
        output.say(f"Wrote {events} {window}, with {findings}.")
        for finding in pack.audit.findings[:_FINDINGS_SHOWN]:
            output.say(f"{finding.kind}: {finding.message}")
        say_if_open(pack.is_closed)
        output.say(f"Open {pack.folder}/index.html")
    if not pack.audit.ok:
        raise typer.Exit(1)
