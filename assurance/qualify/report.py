"""What a trial found, and the evidence that a clean one earns."""

from hashlib import sha256

import msgspec

from ledger.model.canonical import canonical_json
from ledger.rules.policy import QUALIFIED


class Leak(msgspec.Struct, frozen=True):
    sample: int
    kind: str
    target: str
    # The detail is reported from inside the sandbox, so it decides nothing.
    detail: str = ""


class Report(msgspec.Struct, kw_only=True):
    adapter: list[str]
    tool: str | None = None
    digest: str | None = None
    samples: int
    inputs_sha256: str
    isolated: bool = True
    leaks: list[Leak] = []
    # Why the trial may have missed something.
    unseen: list[str] = []

    @property
    def evidence(self) -> dict[str, str] | None:
        """The `interception` evidence, or None if the verdict is FORBIDDEN."""
        if self.leaks or self.unseen or self.digest is None:
            return None
        own_hash = sha256(canonical_json(msgspec.to_builtins(self))).hexdigest()
        return {"kind": "interception", "ref": f"{QUALIFIED}{self.digest}/{own_hash}"}
