"""C2SP signed notes, with Ed25519 keys."""

import re
from base64 import b64decode, b64encode
from hashlib import sha256
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ledger.errors import BadEvidence, BadInput

_ED25519 = b"\x01"
_KEY = re.compile(r"([^\s+\ud800-\udfff]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})")
_SIGNATURE = re.compile(r"— ([^\s+]+) (\S{8,})")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")
_SIGNATURES_MAX = 100


class VerifierKey(NamedTuple):
    name: str
    public: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _KEY.fullmatch(text.strip())
        if parts is None or not (material := b64decode(parts[3])).startswith(_ED25519):
            # The text is not quoted, since it may be the private key.
            raise BadInput("that is no verifier key: give the line that `specledger key` prints")
        key = cls(parts[1], material[1:])
        if key.id.hex() != parts[2]:
            raise BadInput("the verifier key does not match its own id: it was copied wrongly")
        return key

    @property
    def id(self) -> bytes:
        return sha256(f"{self.name}\n".encode() + _ED25519 + self.public).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{to_base64(_ED25519 + self.public)}"


class Signer:
    def __init__(self, name: str, private: Ed25519PrivateKey) -> None:
        self.key = VerifierKey(name, private.public_key().public_bytes_raw())
        self._private = private

    def sign(self, text: str) -> str:
        signature = self.key.id + self._private.sign(text.encode())
        return f"{text}\n— {self.key.name} {to_base64(signature)}\n"


def split_note(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    """The note's text, and each signature with its key's name. No signature is checked."""
    text, gap, signed = note.rpartition("\n\n")
    lines = [_SIGNATURE.fullmatch(line) for line in signed.split("\n")[:-1]]
    if not (gap and lines and all(lines) and signed.endswith("\n")) or _CONTROL.search(note):
        raise BadEvidence("it is not a signed note: text, a blank line, then `— NAME SIGNATURE`")
    if len(lines) > _SIGNATURES_MAX:
        raise BadEvidence(f"it has over {_SIGNATURES_MAX} signatures")
    return text + "\n", [(line[1], from_base64(line[2])) for line in lines if line]


def open_note(note: str, key: VerifierKey) -> str:
    """The text, if that key signed it. Other keys' signatures, such as witnesses', are ignored."""
    text, signatures = split_note(note)
    ours = [data[4:] for name, data in signatures if (name, data[:4]) == (key.name, key.id)]
    if not ours:
        name, data = signatures[0]
        raise BadEvidence(
            f"it is signed by {name:.80}+{data[:4].hex()}, not by {key.name}+{key.id.hex()}"
        )
    try:
        for signature in ours:
            Ed25519PublicKey.from_public_bytes(key.public).verify(signature, text.encode())
    except InvalidSignature:
        raise BadEvidence("its signature does not match its text: one was altered") from None
    return text


def to_base64(data: bytes) -> str:
    return b64encode(data).decode()


def from_base64(text: str) -> bytes:
    """Decode only canonical base64, so that no altered character goes unnoticed."""
    try:
        if to_base64(data := b64decode(text, validate=True)) == text:
            return data
    except ValueError:
        pass
    raise BadEvidence(f"{text!r:.60} is not base64")
