"""Content that stays out of the log. An event holds only its salted digest."""

import secrets
from hashlib import sha256
from typing import NamedTuple, Self


class Body(NamedTuple):
    ticket: str
    generation: int
    salt: bytes
    content: bytes

    @classmethod
    def salted(cls, ticket: str, generation: int, content: bytes) -> Self:
        return cls(ticket, generation, secrets.token_bytes(32), content)

    @property
    def digest(self) -> str:
        return f"sha256:{sha256(self.salt + self.content).hexdigest()}"
