"""Ids that specledger makes itself."""

import re
import uuid
from hashlib import sha256

# A promotion discards its run's other tickets, so each guess has a run: `chat-1/guess/<hex>`.
GUESS = "/guess/"
# Python, Polars and DuckDB read this pattern alike.
GUESS_ENDING = rf"{GUESS}[0-9a-fA-F]+\z"


def new_id(op: str) -> str:
    return f"{op.replace('_', '-')}-{uuid.uuid4().hex}"


def conversation_of(run: str) -> str:
    """The run itself, or for a guess's run the one that it was made for."""
    return re.sub(GUESS_ENDING, "", run)


def is_guess(run: str) -> bool:
    return conversation_of(run) != run


def foreign_id(name: str) -> str:
    """What the log calls a row that is not ours, since that row's own text must stay out of it."""
    return f"row-{sha256(name.encode()).hexdigest()[:16]}"
