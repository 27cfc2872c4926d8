"""Proofs that a receipt is in the log."""

from typing import Any

import msgspec

from ledger.errors import BadInput, Code, Refusal
from ledger.home import Home
from ledger.log import catalog
from ledger.log.source import Source
from ledger.model.instants import to_datetime
from ledger.proofs import merkle
from ledger.proofs.notes import VerifierKey
from ledger.proofs.tlog import Checkpoint, Proof
from projections.cache.catching_up import projected
from projections.cache.index import Key, Role, look_up
from projections.cache.projector import Progress, no_progress
from projections.cache.tree import Tree
from projections.columns import is_time
from projections.evidence.checkpoints import Lodged, Notary, keys_of, last_checkpoint


class Proved(msgspec.Struct):
    ok: bool
    position: int
    size: int
    type: str
    event: dict[str, Any]


def prove(
    source: Source,
    home: Home | None,
    receipt: str,
    against: Lodged | Home,
    progress: Progress = no_progress,
) -> Proof:
    """Against a checkpoint, or else a new one that is signed with that home's key."""
    last = last_checkpoint(against) if isinstance(against, Home) else None
    with projected(source, home, "new", progress) as (projector, _):
        tree = projector.tree()
        hits = look_up(projector, [Key(Role.MAIN, receipt)])
        positions = [hit.position for hit in hits if _is_main(tree, hit.position, receipt)]
        if not positions:
            raise Refusal(Code.NOT_FOUND, f"no command has the id {receipt}")
        # An expiry has no main event. Its hold's comes after its ticket's.
        position = max(positions)
        if isinstance(against, Home):
            notary = Notary(against, last, projector)
            return proof_of(tree, position, notary.sign_whole(tree), notary.key)
        keys = keys_of(projector)
        if (size := against.require_extended(tree, keys).size) < position:
            raise BadInput(f"{receipt} is event {position}, and {against.path} signs only {size}")
        return proof_of(tree, position, against.note, against.signer(keys))


def proof_of(tree: Tree, position: int, note: str, key: VerifierKey) -> Proof:
    path = merkle.inclusion_path(position - 1, Checkpoint.open(note, key).size, tree.subtree)
    return Proof(tree.event(position), position, path, note)


def open_proof(text: str, key: VerifierKey) -> Proved:
    proof = Proof.parse(text)
    size = proof.check(key).size
    name, record = catalog.decode_as_written(proof.event, proof.position)
    event = {
        field: to_datetime(value) if is_time(field) and value is not None else value
        for field, value in record.items()
        if not isinstance(value, bytes)
    }
    return Proved(True, proof.position, size, name, event)


def _is_main(tree: Tree, position: int, command: str) -> bool:
    record = catalog.decode(tree.event(position), position).record
    return record["command"] == command and bool(record["content_hash"] or "expired_at" in record)
