"""A patch: for each path, its version before and after, and where its new content comes from."""

from typing import Annotated

from msgspec import Meta, Struct, json

from speculation.file_metadata import Metadata
from speculation.file_state import Version

_Version = Annotated[str, Meta(pattern=r"\A(folder|link:[^\x00]+|file:[0-7]{3}:[0-9a-f]{64})\Z")]


class Edit(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Replaces bytes `start` to `end` of the old content with `text`, or with decoded `base64`."""

    start: Annotated[int, Meta(ge=0)]
    end: Annotated[int, Meta(ge=0)]
    text: str = ""
    base64: str = ""


class Step(Struct, omit_defaults=True, forbid_unknown_fields=True):
    path: str
    before: _Version | None
    after: _Version | None
    edits: list[Edit] = []
    # The mode of the folder, if this step makes one and states no metadata.
    mode: Annotated[int, Meta(ge=0o700, le=0o777)] | None = None
    # Without these, a file keeps the attributes that it has, and a new one inherits its folder's.
    metadata_before: Metadata | None = None
    metadata_after: Metadata | None = None
    # A file that has the new content before the patch.
    source: str | None = None
    # A file that this one is a hard link to, after the patch.
    twin: str | None = None


class Patch(Struct, forbid_unknown_fields=True):
    steps: list[Step]

    def size(self) -> int:
        return len(json.encode(self))

    def versions(self) -> dict[str, Version]:
        """What the patch leaves at each path that it touches. A new link touches its twin."""
        twins = {step.twin: step.after for step in self.steps if step.twin}
        return twins | {step.path: step.after for step in self.steps}


class Bundled(Struct, forbid_unknown_fields=True):
    """The intent of a patch that is too large for one. Its steps and content are in a bundle."""

    # The SHA-256 of the bundle's index, which has the steps, and so the digest of each file.
    bundle: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    step_count: int
    content_bytes: int
