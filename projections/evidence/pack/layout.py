"""What is in a pack, for its writer and its verifier."""

from collections.abc import Callable, Iterator
from datetime import datetime
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from ledger.model.instants import to_datetime

FORMAT = 1

MANIFEST = "manifest.json"
SIGNATURE = "manifest.note"
EVENTS = "events.avro"
OPENING_STATE = "opening/holds.jsonl"
ROLL_FORWARD = "roll-forward.json"
OPENING_CHECKPOINT = "checkpoints/opening.checkpoint"
CLOSING_CHECKPOINT = "checkpoints/closing.checkpoint"
LATEST_CHECKPOINT = "checkpoints/latest.checkpoint"

_Position = Annotated[int, Meta(ge=0)]
_Time = Annotated[datetime, Meta(tz=True)]


class Consistency(Struct):
    """That the latest checkpoint extends the log's first `size` events."""

    size: _Position
    path: list[bytes]


class Manifest(Struct):
    format: int
    since: _Time | None
    until: _Time | None
    zone: str
    # The events are those after `opening`, up to `closing`.
    opening: _Position
    closing: _Position
    # The roots of the whole subtrees that make up the first `opening` events.
    frontier: list[bytes]
    consistency: list[Consistency]
    seed: str
    findings: int
    # The SHA-256 of every other file.
    files: dict[str, str]


def signed_text(manifest: bytes) -> str:
    """It has two lines, so it can never pass for a checkpoint."""
    return f"specledger evidence pack\nsha256:{sha256(manifest).hexdigest()}\n"


def proof_file(position: int) -> str:
    return f"proofs/{position}.tlog-proof"


def file_digests(folder: Path) -> dict[str, str]:
    digests = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and (name := str(path.relative_to(folder))) not in (MANIFEST, SIGNATURE):
            with path.open("rb") as file:
                digests[name] = file_digest(file, "sha256").hexdigest()
    return digests


def time_of(event: dict[str, Any]) -> datetime | None:
    """When its command took effect. Within an expiry, only the expiry's own events say."""
    if event["command"].endswith("/expired"):
        return to_datetime(event["expired_at"]) if "expired_at" in event else None
    return to_datetime(event["at"])


def witnesses(
    positions: range, event_at: Callable[[int], dict[str, Any]]
) -> Iterator[tuple[int, datetime | None]]:
    """The events next to a period, outwards to the first that shows it to be outside."""
    for position in positions:
        yield position, (time := time_of(event_at(position)))
        if time is not None:
            return
