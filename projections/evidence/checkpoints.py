"""Signed checkpoints of a log, and the keys that sign them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ledger.errors import BadEvidence, BadInput, BrokenLog
from ledger.home import Home, replace_private
from ledger.log import catalog
from ledger.log.source import Source
from ledger.proofs.notes import Signer, VerifierKey, split_note
from ledger.proofs.signing_key import signer_for
from ledger.proofs.tlog import PROOF_FORMAT, Checkpoint, read_evidence
from ledger.stores.stored_log import StoredLog
from projections.cache.catching_up import projected
from projections.cache.index import Key, Role, look_up
from projections.cache.location import is_own
from projections.cache.projector import Progress, Projector, no_progress
from projections.cache.tree import Tree

ROTATION = "keyRotated"


class Lodged(NamedTuple):
    """A signed checkpoint that was kept in a file."""

    path: Path | str
    note: str

    @classmethod
    def read(cls, path: Path) -> Lodged:
        note = read_evidence(path)
        if note.startswith((PROOF_FORMAT, "{", "\n")):
            raise BadInput(f"{path} is not what `specledger checkpoint` prints")
        return cls(path, note)

    def signer(self, keys: Sequence[VerifierKey]) -> VerifierKey:
        """The one of these that it names, or else the last."""
        with suppress(BadEvidence):
            named = {(name, data[:4]) for name, data in split_note(self.note)[1]}
            return next((key for key in keys if (key.name, key.id) in named), keys[-1])
        return keys[-1]

    def open(self, *keys: VerifierKey) -> Checkpoint:
        try:
            return Checkpoint.open(self.note, self.signer(keys))
        except BadEvidence as fault:
            raise BadEvidence(f"{self.path} is no checkpoint of this log: {fault}") from None

    def require_extended(self, tree: Tree, keys: Sequence[VerifierKey]) -> Checkpoint:
        _, size, root = checkpoint = self.open(*keys)
        if size > tree.size:
            raise BadEvidence(
                f"{self.path} signs {size} events, and the log has {tree.size}: it was cut short, "
                "or is an older copy",
                tree.size + 1,
            )
        if tree.subtree(0, size) != root:
            raise BadEvidence(
                f"the first {size} events are not those that {self.path} signs: "
                "the log was rewritten"
            )
        return checkpoint


class Notary:
    """Signs for one log. It keeps its last checkpoint, so as never to sign two histories."""

    def __init__(self, keeper: Home, last: Lodged | None, projector: Projector) -> None:
        """Read `last` before the log, since another process may sign a longer one meanwhile."""
        self._keeper, self._last = keeper, last
        self._reads_topic = not isinstance(projector.source, StoredLog)
        self.keys = keys_of(projector)
        self.key = self.keys[-1]
        self._signer: Signer = signer_for(keeper, self.key)

    def sign_whole(self, tree: Tree) -> str:
        size = 0
        try:
            size = self._last.require_extended(tree, self.keys).size if self._last else 0
        except BadEvidence as fault:
            advice = "If that was meant, as in a restore, delete the file to sign again"
            if self._reads_topic and fault.position is not None:
                raise BadInput(
                    "the topic is behind the last checkpoint: run `specledger relay`"
                ) from None
            raise BadEvidence(f"{fault}. {advice}", fault.position) from None
        note = self.sign_first(tree, tree.size)
        if (tree.size > size or not self._last) and is_own(self._keeper):
            with suppress(OSError):
                replace_private(self._keeper.checkpoint, note.encode())
        return note

    def sign_first(self, tree: Tree, size: int) -> str:
        return self.sign(str(Checkpoint(self.key.name, size, tree.subtree(0, size))))

    def sign(self, text: str) -> str:
        return self._signer.sign(text)


def verifier_key(
    source: Source, home: Home | None, progress: Progress = no_progress
) -> VerifierKey:
    """The one that signs now."""
    with projected(source, home, "new", progress) as (projector, _):
        return keys_of(projector)[-1]


def keys_of(projector: Projector) -> list[VerifierKey]:
    tree = projector.tree()
    hits = look_up(projector, [Key(Role.KEY, "")])
    return keys_at(projector.source, tree, (h.position for h in hits if h.event_type == ROTATION))


def keys_at(source: Source, tree: Tree, rotations: Iterable[int]) -> list[VerifierKey]:
    """Every key that the log has had, oldest first."""
    if not tree.size:
        if not isinstance(source, StoredLog):
            raise BadInput(f"{source.name} is empty: check --topic, or run `specledger relay`")
        return [VerifierKey.parse(source.reader.founding()[1])]
    keys = []
    for position in sorted({1, *rotations}):
        record = catalog.decode(tree.event(position), position).record
        with suppress(BadInput):
            keys.append(VerifierKey.parse(record.get("verifier_key", "")))
    if not keys:
        raise BrokenLog(1, "the first event has no verifier key")
    return keys


def last_checkpoint(home: Home) -> Lodged | None:
    """None if there is none yet, or this reader may not see it."""
    try:
        return Lodged(home.checkpoint, home.checkpoint.read_text("utf-8", errors="replace"))
    except FileNotFoundError, PermissionError:
        return None


def checkpoint(
    source: Source, home: Home | None, keeper: Home, progress: Progress = no_progress
) -> str:
    """`keeper` is the home that has the signing key."""
    last = last_checkpoint(keeper)
    with projected(source, home, "new", progress) as (projector, _):
        return Notary(keeper, last, projector).sign_whole(projector.tree())
