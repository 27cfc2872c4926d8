"""Content that stays out of the log. An event holds only its salted digest."""

import secrets
from hashlib import sha256
from typing import Literal, NamedTuple, Self

type Kind = Literal["intent", "result", "arguments"]

# A run that works ahead of another has its name and this. Erasing one erases both.
AHEAD = "/ahead"


class Body(NamedTuple):
    ticket: str
    generation: int
    kind: Kind
    salt: bytes
    content: bytes

    @classmethod
    def salted(cls, ticket: str, generation: int, kind: Kind, content: bytes) -> Self:
        return cls(ticket, generation, kind, secrets.token_bytes(32), content)

    @property
    def digest(self) -> str:
        return f"sha256:{sha256(self.salt + self.content).hexdigest()}"
