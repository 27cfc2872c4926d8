"""Evidence for outsiders: the key, checkpoints, proofs and packs, and checking them."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ledger.errors import BadEvidence, BadInput
from ledger.stores import reader_of, require_ledger, server_of

from . import output
from .options import (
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

if TYPE_CHECKING:
    from ledger.proofs.notes import VerifierKey
    from projections.evidence.checkpoints import Lodged
    from projections.evidence.faults import Fault

Checkpoints = Annotated[
    list[Path] | None,
    typer.Option(
        "--checkpoint", metavar="FILE", help="A checkpoint lodged earlier. It can be repeated."
    ),
]

_FINDINGS_SHOWN = 10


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
    from projections.evidence.checkpoints import verifier_key

    home = home_of(context)
    if rotate is not None:
        from ledger.recovery.rotation import rotate_key

        text = rotate_key(home, rotate)
    elif kafka is None and topic is None and server_of(home) is not None:
        text = require_ledger(home).founding()[1]
    else:
        with (
            open_source(context, kafka, topic) as source,
            output.progress_bar("Reading") as progress,
        ):
            text = str(verifier_key(*source, progress))
    _print_evidence("key", f"{text}\n", json)


def checkpoint(
    context: typer.Context, json: Json = False, kafka: Kafka = None, topic: Topic = None
) -> None:
    """Print a signed checkpoint of the whole log. Lodge it where you cannot alter it.

    Example: specledger checkpoint > 2026-03-31.checkpoint
    """
    from projections.evidence import checkpoints

    if (signed := _signed_by_server(context)) is not None:
        _print_evidence("checkpoint", signed.note, json)
        return
    with open_source(context, kafka, topic) as source, output.progress_bar("Reading") as progress:
        note = checkpoints.checkpoint(*source, home_of(context), progress)
    _print_evidence("checkpoint", note, json)


def prove(
    context: typer.Context,
    receipt: Annotated[str, typer.Argument(help="A command's id.")],
    lodged: Annotated[
        Path | None,
        typer.Option(
            "--checkpoint", metavar="FILE", help="Prove against this, with no signing key."
        ),
    ] = None,
    json: Json = False,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """Print a proof that a command is in the log, with its main event.

    Example: specledger prove booking > booking.tlog-proof
    """
    from projections.evidence import checkpoints, receipts

    given = _signed_by_server(context) if lodged is None else checkpoints.Lodged.read(lodged)
    against = given or home_of(context)
    with open_source(context, kafka, topic) as source, output.progress_bar("Reading") as progress:
        proof = receipts.prove(*source, receipt, against, progress)
    _print_evidence("proof", str(proof), json)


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
    from projections.evidence.pack import export as packs

    home = home_of(context)
    if server_of(home) is not None and not home.signing_key.exists():
        raise BadInput("a pack is signed, so export it in the server's own home, where the key is")
    window = period_of(period, since, until, zone)
    order = packs.Order(
        folder=folder, period=window, seed=seed, sample_size=size, lodged=_lodged(checkpoints)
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
        _say_if_open(pack.is_closed)
        output.say(f"Open {pack.folder}/index.html")
    if not pack.audit.ok:
        raise typer.Exit(1)


def verify(
    context: typer.Context,
    checkpoints: Checkpoints = None,
    proof: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check one proof, with no ledger.")
    ] = None,
    pack: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Check an evidence pack, with no ledger.")
    ] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="A verifier key, or a file with one.")
    ] = None,
    kafka: Kafka = None,
    topic: Topic = None,
    topic_only: Annotated[
        bool, typer.Option("--topic-only", help="Check the topic itself, with no store.")
    ] = False,
    json: Json = False,
) -> None:
    """Check the log's chain and tree, and any checkpoint or topic. Or check a proof or a pack.

    Example: specledger verify --checkpoint 2026-03-31.checkpoint
    """
    given_key, lodged = None if key is None else _read_key(key), _lodged(checkpoints)
    if proof is None and pack is None:
        _verify_log(context, lodged, given_key, kafka, topic, topic_only, json)
    elif (proof and (pack or lodged)) or kafka or topic or topic_only:
        raise BadInput("--proof goes only with --key, and --pack with --key and --checkpoint")
    elif given_key is None:
        raise BadInput("give --key, from a source that you trust: evidence cannot vouch for itself")
    elif proof is not None:
        _verify_proof(proof, given_key, json)
    elif pack is not None:
        _verify_pack(pack, given_key, lodged, json)


def _verify_log(
    context: typer.Context,
    lodged: list["Lodged"],
    key: "VerifierKey | None",
    kafka: str | None,
    topic: str | None,
    topic_only: bool,
    json: bool,
) -> None:
    from projections.evidence.verify import verify

    has_topic = topic_only or kafka is not None or topic is not None
    with ExitStack() as resources:
        if has_topic and not topic_only and not reader_of(home_of(context)).exists():
            raise BadInput(
                f"there is no ledger in {home_of(context).path}: check --home, or add --topic-only"
            )
        sources = [] if topic_only else [resources.enter_context(open_source(context))]
        if has_topic:
            sources.append(resources.enter_context(open_source(context, kafka, topic, True)))
        progress = resources.enter_context(output.progress_bar("Verifying"))
        copy = sources[1][0] if len(sources) > 1 else None
        checked = verify(*sources[0], lodged=lodged, key=key, topic=copy, progress=progress)
    if checked.ok and not json:
        output.say(f"Verified {output.count(checked.position, 'event')}, with root {checked.root}")
        if checked.relayed is not None:
            waiting = checked.position - checked.relayed
            output.say(f"The topic has the same {checked.relayed:,}. Not yet relayed: {waiting:,}.")
        if checked.signed:
            output.say(f"A checkpoint signs the first {checked.signed:,}.")
        if not lodged:
            output.say("Only a checkpoint lodged elsewhere shows that the log was not rewritten.")
    _finish(checked, checked.findings, json)


def _verify_proof(file: Path, key: "VerifierKey", json: bool) -> None:
    from ledger.proofs.tlog import read_evidence
    from projections.evidence.faults import Fault
    from projections.evidence.receipts import open_proof

    try:
        proved = open_proof(read_evidence(file), key)
    except BadEvidence as fault:
        faults = [Fault("bad_proof", fault.position, f"{file}: {fault}")]
        _finish({"ok": False, "findings": faults}, faults, json)
        return
    if json:
        output.print_json(proved)
        return
    output.say(f"Verified: this is event {proved.position:,} of {proved.size:,} in {key.name}.")
    output.say()
    output.print_fields({"type": proved.type, **proved.event})


def _verify_pack(folder: Path, key: "VerifierKey", lodged: list["Lodged"], json: bool) -> None:
    from ledger.inputs.moments import Period
    from projections.evidence.pack.check import verify_pack

    with output.progress_bar("Verifying") as progress:
        checked = verify_pack(folder, key, lodged, progress)
    if checked.ok and not json:
        events = output.count((checked.closing or 0) - (checked.opening or 0), "event")
        output.say(
            f"Verified {events} {Period(checked.since, checked.until, checked.zone or 'UTC')}."
        )
        _say_if_open(checked.is_closed)
        if lodged:
            output.say(f"A lodged checkpoint signs {checked.lodged:,} of them.")
        output.say(f"Its audit reports {output.count(checked.audit_findings or 0, 'finding')}.")
    _finish(checked, checked.findings, json)


def _finish(checked: object, faults: list["Fault"], json: bool) -> None:
    if json:
        output.print_json(checked)
    elif faults:
        for fault in faults:
            where = "" if fault.position is None else f" at {fault.position}"
            output.say(f"{fault.kind}{where}: {fault.message}")
        output.say("Verification FAILED.")
    if faults:
        raise typer.Exit(1)


def _say_if_open(is_closed: bool) -> None:
    if not is_closed:
        output.say("The log had not gone past the period, so more may yet fall within it.")


def _signed_by_server(context: typer.Context) -> "Lodged | None":
    from projections.evidence.checkpoints import Lodged

    if (url := server_of(home_of(context))) is None:
        return None
    from ledger.remote.client import Client

    return Lodged(url, Client(url).get("/v1/checkpoint", dict[str, str])["checkpoint"])


def _lodged(files: list[Path] | None) -> list["Lodged"]:
    from projections.evidence.checkpoints import Lodged

    return [Lodged.read(file) for file in files or ()]


def _read_key(text: str) -> "VerifierKey":
    from ledger.proofs.notes import VerifierKey
    from ledger.proofs.tlog import read_evidence

    is_file = "+" not in text or os.path.exists(text)  # noqa: PTH110 (that one can raise)
    return VerifierKey.parse(read_evidence(Path(text)) if is_file else text)


def _print_evidence(name: str, text: str, json: bool) -> None:
    if json:
        output.print_json({name: text.rstrip("\n") if name == "key" else text})
    else:
        sys.stdout.buffer.write(text.encode())  # It is signed as UTF-8, whatever the locale.
