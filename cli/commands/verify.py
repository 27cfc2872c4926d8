"""`specledger verify`."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ledger.errors import BadEvidence, BadInput
from ledger.stores import reader_of
lazy from ledger.inputs.moments import Period
lazy from ledger.proofs.notes import VerifierKey
lazy from ledger.proofs.tlog import read_evidence
lazy from ledger.reads.snapshot_check import SnapshotCheck, check_snapshot
lazy from projections.evidence.checkpoints import Lodged
lazy from projections.evidence.faults import Fault
lazy from projections.evidence.pack.check import verify_pack
lazy from projections.evidence.receipts import open_proof
lazy from projections.evidence.verify import verify as verify_log

from .. import output
from ..evidence import Checkpoints, read_lodged, say_if_open
from ..options import (
    Json,
    Kafka,
    Topic,
    home_of,
    open_source,
)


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
        str | None,
        typer.Option("--key", metavar="KEY", help="A verifier key, or a file that contains it."),
    ] = None,
    kafka: Kafka = None,
    topic: Topic = None,
    topic_only: Annotated[
        bool, typer.Option("--topic-only", help="Check the topic itself, with no store.")
    ] = False,
    refold: Annotated[
        bool, typer.Option("--refold", help="Work out the writer's state from a long log too.")
    ] = False,
    json: Json = False,
) -> None:
    """Check the log's chain and tree, and any checkpoint or topic. Or check a proof or a pack.

    Example: specledger verify --checkpoint 2026-03-31.checkpoint
    """
    given_key, lodged = None if key is None else _read_key(key), read_lodged(checkpoints)
    if proof is None and pack is None:
        _verify_log(context, lodged, given_key, kafka, topic, topic_only, refold, json)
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
    lodged: list[Lodged],
    key: VerifierKey | None,
    kafka: str | None,
    topic: str | None,
    topic_only: bool,
    refold: bool,
    json: bool,
) -> None:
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
        checked = verify_log(*sources[0], lodged=lodged, key=key, topic=copy, progress=progress)
        home, snapshot = home_of(context), SnapshotCheck()
        if checked.ok and not topic_only:
            snapshot = check_snapshot(home, always_refold=refold)
        if snapshot.fault is not None:
            message = f"{home.snapshot}: {snapshot.fault}. Delete it, and a writer makes it afresh"
            checked.findings.append(Fault("cache_altered", None, message))
            checked.ok = False
    if checked.ok and not json:
        output.say(f"Verified {output.count(checked.position, 'event')}, with root {checked.root}")
        if checked.relayed is not None:
            waiting = checked.position - checked.relayed
            output.say(f"The topic has the same {checked.relayed:,}. Not yet relayed: {waiting:,}.")
        if checked.signed:
            output.say(f"A checkpoint signs the first {checked.signed:,}.")
        if snapshot.is_partial:
            output.say("The snapshot is whole, and of this log. --refold compares each row too.")
        if not lodged:
            output.say("Only a checkpoint lodged elsewhere shows that the log was not rewritten.")
    _finish(checked, checked.findings, json)


def _verify_proof(file: Path, key: VerifierKey, json: bool) -> None:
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


def _verify_pack(folder: Path, key: VerifierKey, lodged: list[Lodged], json: bool) -> None:
    with output.progress_bar("Verifying") as progress:
        checked = verify_pack(folder, key, lodged, progress)
    if checked.ok and not json:
        events = output.count((checked.closing or 0) - (checked.opening or 0), "event")
        output.say(
            f"Verified {events} {Period(checked.since, checked.until, checked.zone or 'UTC')}."
        )
        say_if_open(checked.is_closed)
        if lodged:
            output.say(f"A lodged checkpoint signs {checked.lodged:,} of them.")
        output.say(f"Its audit reports {output.count(checked.audit_findings or 0, 'finding')}.")
    _finish(checked, checked.findings, json)


def _finish(checked: object, faults: list[Fault], json: bool) -> None:
    if json:
        output.print_json(checked)
    elif faults:
        for fault in faults:
            where = "" if fault.position is None else f" at {fault.position}"
            output.say(f"{fault.kind}{where}: {fault.message}")
        output.say("Verification FAILED.")
    if faults:
        raise typer.Exit(1)


def _read_key(text: str) -> VerifierKey:
    is_file = "+" not in text or os.path.exists(text)  # noqa: PTH110 (that one can raise)
    return VerifierKey.parse(read_evidence(Path(text)) if is_file else text)
