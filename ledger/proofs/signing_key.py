"""The ledger's signing key. Its public half is in the log's first event."""

from hashlib import sha256
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger.errors import BadInput
from ledger.home import Home, replace_private
from ledger.proofs.notes import Signer, VerifierKey


def founding_key(home: Home) -> tuple[str, str]:
    """The ledger id and verifier key for a new log. Creates the signing key if there is none."""
    if not home.signing_key.exists():
        new_key(home.signing_key)
    public = _private_key(home.signing_key).public_key().public_bytes_raw()
    ledger_id = sha256(public).hexdigest()[:32]
    return ledger_id, str(VerifierKey(f"specledger/{ledger_id}", public))


def new_key(path: Path) -> bytes:
    """Write a new private key to `path`, and return its public half."""
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    replace_private(path, pem)
    return key.public_key().public_bytes_raw()


def signer_for(home: Home, key: VerifierKey) -> Signer:
    signer = Signer(key.name, _private_key(home.signing_key))
    if signer.key != key:
        raise BadInput(f"{home.signing_key} is not the key that {key.name} has now")
    return signer


def _private_key(path: Path) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except OSError as error:
        raise BadInput(f"cannot read the signing key {path}: {error.strerror}") from None
    except (ValueError, TypeError) as error:
        raise BadInput(f"{path} is not an unencrypted PEM key") from error
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInput(f"{path} is not an Ed25519 key")
    return key
