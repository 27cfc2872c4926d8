"""A tool's inputs and outputs as JSON, and their digests."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec

from ledger.errors import BadInput
from ledger.model.canonical import canonical_json

_DEPTH_MAX = 4  # A list can contain itself.


def _fields(value: object) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__dict__") and not callable(value):
        return {name: field for name, field in vars(value).items() if not name.startswith("_")}
    raise TypeError(f"a {type(value).__name__} has no JSON form")


_encode = msgspec.json.Encoder(enc_hook=_fields, order="deterministic").encode


def encoded(value: object, what: str) -> bytes:
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"{what} must be plain data: {error}") from None


def encoded_in_part(value: object, depth: int = _DEPTH_MAX) -> bytes:
    """Each part that is not plain data stands as the name of its type."""
    with suppress(Exception):  # An object's own code can raise anything.
        return _encode(value)
    with suppress(Exception):
        if depth and isinstance(value, list | tuple):
            return _encode([msgspec.Raw(encoded_in_part(item, depth - 1)) for item in value])
        fields = value if isinstance(value, dict) else _fields(value)
        if depth and isinstance(fields, dict):
            parts = {str(key): encoded_in_part(item, depth - 1) for key, item in fields.items()}
            return _encode({key: msgspec.Raw(part) for key, part in parts.items()})
    return _encode(f"<{type(value).__name__}>")


def as_json(value: object, what: str) -> Any:
    return msgspec.json.decode(encoded(value, what))


def is_same(one: Any, other: Any) -> bool:
    """Equal, and in the same types and order throughout: a tool can tell 1 from True."""
    if type(one) is not type(other):
        return False
    try:
        if isinstance(one, dict):
            return list(one) == list(other) and all(is_same(one[k], other[k]) for k in one)
        if isinstance(one, list | tuple):
            return len(one) == len(other) and all(map(is_same, one, other, strict=True))
        return (one == other) is True
    except Exception:  # An object's own code can raise anything.
        return False


def descriptor_digest(descriptor: object) -> str:
    try:
        content = canonical_json(descriptor)
    except BadInput, UnicodeError:
        # RFC 8785 has no integer beyond 2^53, and a schema's bounds often are. This form is exact.
        content = json.dumps(descriptor, sort_keys=True, separators=(",", ":")).encode()
    return f"sha256:{sha256(content).hexdigest()}"


def salted_digest(content: bytes) -> tuple[str, str]:
    """The digest and its salt. Without the salt, nobody can test a guess at the content."""
    salt = secrets.token_bytes(32)
    return f"sha256:{sha256(salt + content).hexdigest()}", salt.hex()


def texts_in(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        match waiting.pop():
            case dict() as fields:
                waiting += [*fields, *fields.values()]
            case list() as items:
                waiting += items
            case other:
                yield str(other)
