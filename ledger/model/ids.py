"""Ids for the commands that specledger makes itself."""

import uuid


def new_id(op: str) -> str:
    return f"{op.replace('_', '-')}-{uuid.uuid4().hex}"
