"""The ledger's signing key. Its public half is in the log's first event."""

from hashlib import sha256

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger.errors import BadInput
from ledger.home import Home, replace_private
from ledger.proofs.notes import Signer, VerifierKey


def founding_key(home: Home) -> tuple[str, VerifierKey]:
    """Call it under the writer lock: it may make the key."""
    if not home.signing_key.exists():
        pem = Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        replace_private(home.signing_key, pem)
    return identity(home)


def identity(home: Home) -> tuple[str, VerifierKey]:
    """The id and the key with which a log in this home will open."""
    public = _private_key(home).public_key().public_bytes_raw()
    ledger_id = sha256(public).hexdigest()[:32]
    return ledger_id, VerifierKey(f"specledger/{ledger_id}", public)


def signer_for(home: Home, key: VerifierKey) -> Signer:
    signer = Signer(key.name, _private_key(home))
    if signer.key != key:
        raise BadInput(f"{home.signing_key} is not the key of the log {key.name}")
    return signer


def _private_key(home: Home) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(home.signing_key.read_bytes(), password=None)
    except OSError as error:
        raise BadInput(
            f"cannot read the signing key {home.signing_key}: {error.strerror}"
        ) from None
    except (ValueError, TypeError) as error:
        raise BadInput(f"{home.signing_key} is not an unencrypted PEM key") from error
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInput(f"{home.signing_key} is not an Ed25519 key")
    return key
