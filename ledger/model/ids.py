"""Ids that specledger makes itself."""

import uuid
from hashlib import sha256


def new_id(op: str) -> str:
    return f"{op.replace('_', '-')}-{uuid.uuid4().hex}"


def foreign_id(name: str) -> str:
    """What the log calls a row that is not ours, since that row's own text must stay out of it."""
    return f"row-{sha256(name.encode()).hexdigest()[:16]}"
