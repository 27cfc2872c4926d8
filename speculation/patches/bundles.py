"""Bundles: the steps and content of large patches, from their validation until they end."""

import secrets
from hashlib import sha256
from itertools import chain
from pathlib import Path

import msgspec

from ledger.downstream import Refused
from ledger.home import flush
from speculation.patches.pack import Content, content_in, index_of, write_pack
from speculation.patches.patch import Bundled, Patch


class Index(msgspec.Struct):
    patch: Patch
    # The size of each content, by its digest.
    sizes: dict[str, int]
    # So that two equal patches do not share a bundle, which the first to end would remove.
    salt: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))

    def intent(self) -> Bundled:
        digest = sha256(msgspec.json.encode(self)).hexdigest()
        return Bundled(digest, len(self.patch.steps), sum(self.sizes.values()))


class Bundles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path_of(self, intent: Bundled) -> Path:
        return self._folder / intent.bundle

    def write(self, intent: Bundled, index: Index, content: Content) -> None:
        journal = self._folder.parent
        for folder in (journal, self._folder):
            if not folder.is_dir():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                flush(folder.parent)
        chunks = chain.from_iterable(map(content, index.sizes))
        write_pack(self.path_of(intent), chunks, msgspec.json.encode(index))

    def read(self, intent: Bundled) -> tuple[Patch, Content]:
        path = self.path_of(intent)
        if not path.exists():
            raise Refused(f"{path} is missing: a large patch needs the journal that its agent used")
        if sha256(encoded := index_of(path)).hexdigest() != intent.bundle:
            raise Refused(f"{path} has changed since the patch was made")
        try:
            index = msgspec.json.decode(encoded, type=Index)
        except msgspec.DecodeError as error:
            raise Refused(f"{path} is not a patch: {error}") from None
        return index.patch, content_in(path, index.sizes)
