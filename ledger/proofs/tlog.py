"""Parsing, writing and verifying C2SP checkpoints and proofs."""

import re
from pathlib import Path
from typing import NamedTuple, Self

from ledger.errors import BadEvidence, BadInput
from ledger.log.chain import event_hash
from ledger.proofs import merkle
from ledger.proofs.notes import VerifierKey, from_base64, open_note, to_base64

_FILE_BYTES_MAX = 4 * 2**20
_NUMBER = r"(0|[1-9][0-9]{0,18})"
_CHECKPOINT = re.compile(rf"([^\n]+)\n{_NUMBER}\n(\S{{44}})\n(?:[^\n]+\n)*")
PROOF_FORMAT = "c2sp.org/tlog-proof@v1"
_PROOF = re.compile(
    rf"{re.escape(PROOF_FORMAT)}\nextra (\S+)\nindex {_NUMBER}\n((?:\S{{44}}\n){{0,63}})\n(.+)",
    re.S,
)


class Checkpoint(NamedTuple):
    origin: str
    size: int
    root: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _CHECKPOINT.fullmatch(text)
        if parts is None or len(root := from_base64(parts[3])) != merkle.HASH_BYTES:
            raise BadEvidence("it is not a checkpoint: an origin, a size and a root, a line each")
        return cls(parts[1], int(parts[2]), root)

    @classmethod
    def open(cls, note: str, key: VerifierKey) -> Self:
        checkpoint = cls.parse(open_note(note, key))
        if checkpoint.origin != key.name:
            raise BadEvidence(f"it is about the log {checkpoint.origin:.80}, not {key.name}")
        return checkpoint

    def __str__(self) -> str:
        return f"{self.origin}\n{self.size}\n{to_base64(self.root)}\n"


class Proof(NamedTuple):
    """A proof that an event is in the log which a signed checkpoint stands for."""

    event: bytes
    position: int
    path: list[bytes]
    signed_checkpoint: str

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _PROOF.fullmatch(text)
        if parts is None:
            raise BadEvidence(f"it is not a whole {PROOF_FORMAT} with an event in its extra line")
        path = [from_base64(line) for line in parts[3].split()]
        return cls(from_base64(parts[1]), int(parts[2]) + 1, path, parts[4])

    def check(self, key: VerifierKey) -> Checkpoint:
        _, size, root = checkpoint = Checkpoint.open(self.signed_checkpoint, key)
        if not merkle.is_included(event_hash(self.event), self.position - 1, size, self.path, root):
            raise BadEvidence(
                f"its event is not event {self.position} of the signed log", self.position
            )
        return checkpoint

    def __str__(self) -> str:
        lines = [PROOF_FORMAT, f"extra {to_base64(self.event)}", f"index {self.position - 1}"]
        return "\n".join([*lines, *map(to_base64, self.path), "", self.signed_checkpoint])


def read_evidence(path: Path) -> str:
    """Read a key, a checkpoint or a proof, and tidy the white space that mail and editors add.

    No signed byte is lost by that.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_FILE_BYTES_MAX + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text: save it as that") from None
    if len(text) > _FILE_BYTES_MAX:
        raise BadInput(f"{path} is over 4 MiB, so it is no key, checkpoint or proof")
    return "".join(line.strip(" \t") + "\n" for line in text.strip().split("\n"))
