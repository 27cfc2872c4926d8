"""The ledger's signing key. Its public half is in the log's first event."""

from base64 import b64encode
from hashlib import sha256

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger.errors import BadInput
from ledger.home import Home, create_private, publish

_ED25519 = b"\x01"


def verifier_key(home: Home, ledger_id: str) -> str:
    """The key in C2SP signed-note form. Call it under the writer lock: it may make the key."""
    name = f"specledger/{ledger_id}"
    public = _ED25519 + _private_key(home).public_key().public_bytes_raw()
    key_id = sha256(name.encode() + b"\n" + public).digest()[:4]
    return f"{name}+{key_id.hex()}+{b64encode(public).decode()}"


def _private_key(home: Home) -> Ed25519PrivateKey:
    if not home.signing_key.exists():
        pem = Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        draft = home.signing_key.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        create_private(draft, pem)
        publish(draft, home.signing_key)
    try:
        key = serialization.load_pem_private_key(home.signing_key.read_bytes(), password=None)
    except (ValueError, TypeError) as error:
        raise BadInput(f"{home.signing_key} is not an unencrypted PEM key") from error
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInput(f"{home.signing_key} is not an Ed25519 key")
    return key
