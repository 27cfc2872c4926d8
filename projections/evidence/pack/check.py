"""Verifying a pack, with nothing but a key. It shares no SQL with what wrote the pack."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from ledger.errors import BadEvidence, BadInput, BrokenLog
from ledger.log import catalog
from ledger.log.chain import GENESIS, event_hash
from ledger.log.source import Bookmark, Page, checked
from ledger.proofs import merkle
from ledger.proofs.notes import VerifierKey, open_note
from ledger.proofs.tlog import Checkpoint, Proof, read_evidence
from projections.cache.projector import Progress, no_progress
from projections.evidence.checkpoints import Lodged
from projections.evidence.faults import Fault, first_to_last
from projections.evidence.pack import container, layout
from projections.evidence.pack.recount import Recount

_MANIFEST_BYTES_MAX = 64 * 2**20
_PAGE_EVENTS = 10_000
# What a file manager or a spreadsheet leaves in a folder that someone has looked at.
_LITTER = re.compile(r"\.DS_Store|Thumbs\.db|desktop\.ini|\._.*|\.~lock\..*#|~\$.*")


class PackVerification(msgspec.Struct):
    ok: bool
    findings: list[Fault]
    since: datetime | None = None
    until: datetime | None = None
    zone: str | None = None
    opening: int | None = None
    closing: int | None = None
    # Whether an event after the period shows that the pack has all of it.
    is_closed: bool = False
    audit_findings: int | None = None
    # How many of its events a lodged checkpoint vouches for.
    lodged: int = 0


def verify_pack(
    folder: Path, key: VerifierKey, lodged: Sequence[Lodged] = (), progress: Progress = no_progress
) -> PackVerification:
    if not any((folder / name).exists() for name in (layout.MANIFEST, layout.EVENTS)):
        raise BadInput(f"{folder} is not a pack: give the folder that has {layout.MANIFEST}")
    faults: list[Fault] = []
    with _noting(faults):
        manifest = _open_manifest(folder, key)
    if faults:
        return PackVerification(False, faults)
    _check_files(folder, manifest, faults)
    is_closed, vouched = False, 0
    with _noting(faults):
        pack = _Pack(folder, manifest, key)
        roots = pack.check_events({each.open(key).size for each in lodged}, progress)
        is_closed = pack.check_bounds()
        for each in lodged:
            pack.check_lodged(each, roots)
            vouched = max(vouched, min(each.open(key).size, manifest.closing) - manifest.opening)
    return PackVerification(
        not faults, first_to_last(faults), manifest.since, manifest.until, manifest.zone,
        manifest.opening, manifest.closing, is_closed, manifest.findings, vouched,
    )  # fmt: skip


@contextmanager
def _noting(faults: list[Fault]) -> Iterator[None]:
    try:
        yield
    except (BadEvidence, BrokenLog) as fault:
        faults.append(Fault("bad_pack", fault.position, fault.message))


@contextmanager
def _reading(folder: Path, name: str) -> Iterator[Path]:
    """A pack that lacks a file, or has a wrong one, does not verify."""
    if not (path := folder / name).is_file():
        raise BadEvidence(f"{name} is missing")
    try:
        yield path
    except BadEvidence as fault:
        raise BadEvidence(f"{name}: {fault}", fault.position) from None
    except (BadInput, OSError, ValueError, msgspec.DecodeError) as error:
        raise BadEvidence(f"{name}: {error}") from None


def _open_manifest(folder: Path, key: VerifierKey) -> layout.Manifest:
    with _reading(folder, layout.SIGNATURE) as path:
        signed = open_note(read_evidence(path), key)
    with _reading(folder, layout.MANIFEST) as path, path.open("rb") as file:
        content = file.read(_MANIFEST_BYTES_MAX)
        if layout.signed_text(content) != signed:
            raise BadEvidence("it is not the one that was signed")
        manifest = msgspec.json.decode(content, type=layout.Manifest)
    if manifest.format > layout.FORMAT:
        raise BadInput(f"the pack has format {manifest.format}, so it needs a newer specledger")
    return manifest


def _check_files(folder: Path, manifest: layout.Manifest, faults: list[Fault]) -> None:
    found = layout.file_digests(folder)
    for name in sorted(found.keys() | manifest.files.keys()):
        signed = manifest.files.get(name)
        if found.get(name) != signed and (signed or not _LITTER.fullmatch(Path(name).name)):
            problem = (
                "is missing" if name not in found else "was altered" if signed else "was added"
            )
            faults.append(Fault("bad_pack", None, f"{name} {problem}"))


class _Pack:
    def __init__(self, folder: Path, manifest: layout.Manifest, key: VerifierKey) -> None:
        self._folder, self._manifest, self._key = folder, manifest, key
        self._times: list[datetime] = []  # The earliest, and the last.
        names = (layout.OPENING_CHECKPOINT, layout.CLOSING_CHECKPOINT, layout.LATEST_CHECKPOINT)
        self._opening, self._closing, self._latest = map(self._checkpoint, names)
        if not self._is_extended(self._closing):
            raise BadEvidence("the latest checkpoint does not extend the closing one")
        self._proofs = {
            name: self._proof(name) for name in manifest.files if name.startswith("proofs/")
        }

    def check_events(self, sizes: set[int], progress: Progress) -> dict[int, bytes]:
        """They must grow the opening tree into the closing one. Gives the roots at these sizes."""
        manifest = self._manifest
        with _reading(self._folder, layout.MANIFEST):
            tree = merkle.Frontier(manifest.opening, manifest.frontier)
            if (tree.size, tree.root) != self._opening[1:]:
                raise BadEvidence("its frontier is not that of the opening checkpoint")
        with _reading(self._folder, layout.OPENING_STATE) as path:
            recount = Recount(path)
        roots = {tree.size: tree.root}
        before = event_hash(self._proved(tree.size).event) if tree.size else GENESIS
        for page in checked(self._pages(recount.add), Bookmark(tree.size, before, 0)):
            for _, data in page:
                tree.append(event_hash(data))
                if tree.size in sizes:
                    roots[tree.size] = tree.root
            progress(tree.size - manifest.opening, manifest.closing - manifest.opening)
        if tree.size != manifest.closing:
            raise BadEvidence(
                f"{layout.EVENTS} ends at event {tree.size}, and the period at {manifest.closing}",
                min(tree.size, manifest.closing) + 1,
            )
        if (tree.size, tree.root) != self._closing[1:]:
            raise BadEvidence(f"{layout.EVENTS} does not give the closing checkpoint's root")
        with _reading(self._folder, layout.ROLL_FORWARD) as path:
            recount.require_agreement(path)
        return roots

    def check_bounds(self) -> bool:
        """No event of the period may be left out at either end. True if the log has passed it."""
        manifest = self._manifest

        def time_beyond(outwards: range) -> datetime | None:
            times = [time for _, time in layout.witnesses(outwards, self._proved_record)]
            return times[-1] if times else None

        before = time_beyond(range(manifest.opening, 0, -1))
        after = time_beyond(range(manifest.closing + 1, self._latest.size + 1))
        if before is not None and (manifest.since is None or before >= manifest.since):
            raise BadEvidence("the pack leaves out the period's first events", manifest.opening)
        if after is not None and (manifest.until is None or after < manifest.until):
            raise BadEvidence("the pack leaves out the period's last events", manifest.closing + 1)
        earliest, last = min(self._times, default=None), self._times[-1:]
        if earliest and manifest.since and earliest < manifest.since:
            raise BadEvidence("the pack has events from before its period", manifest.opening + 1)
        if last and manifest.until and last[0] >= manifest.until:
            raise BadEvidence("the pack has events from after its period", manifest.closing)
        return after is not None and (manifest.until or after) <= datetime.now(UTC)

    def check_lodged(self, lodged: Lodged, roots: dict[int, bytes]) -> None:
        _, size, root = checkpoint = lodged.open(self._key)
        known = {**roots, 0: merkle.EMPTY_ROOT, self._latest.size: self._latest.root}
        if size not in known and size not in (proof.size for proof in self._manifest.consistency):
            raise BadEvidence(
                f"the pack has nothing to tie it to {lodged.path}, which signs {size} events: "
                "ask for one made with `export --checkpoint`"
            )
        if not (known[size] == root if size in known else self._is_extended(checkpoint)):
            raise BadEvidence(f"the pack is of another history than {lodged.path} signs")

    def _pages(self, count: Callable[[str, dict[str, Any]], None]) -> Iterator[Page]:
        page: Page = []
        events = container.read_events(self._folder / layout.EVENTS, self._manifest.opening + 1)
        try:
            for name, record, data in events:
                count(name, record)
                if record["ends_command"] or "expired_at" in record:
                    self._note_time(layout.time_of(record))
                page.append((0, data))
                if len(page) == _PAGE_EVENTS:
                    yield page
                    page = []
        except BrokenLog:
            yield page  # A break in the chain may come before it.
            raise
        yield page

    def _note_time(self, time: datetime | None) -> None:
        if time is not None:
            self._times = [min([*self._times[:1], time]), time]

    def _is_extended(self, old: Checkpoint) -> bool:
        _, size, root = self._latest
        return old.size == 0 or any(
            merkle.is_consistent(old.size, old.root, size, root, proof.path)
            for proof in self._manifest.consistency
        )

    def _checkpoint(self, name: str) -> Checkpoint:
        with _reading(self._folder, name) as path:
            return Checkpoint.open(read_evidence(path), self._key)

    def _proof(self, name: str) -> Proof:
        if ".." in Path(name).parts:
            raise BadEvidence(f"{name} is outside the pack")
        with _reading(self._folder, name) as path:
            proof = Proof.parse(read_evidence(path))
            if proof.check(self._key) != self._latest or name != layout.proof_file(proof.position):
                raise BadEvidence("it is a proof of another event, or in another checkpoint")
        return proof

    def _proved(self, position: int) -> Proof:
        name = layout.proof_file(position)
        if name not in self._proofs:
            raise BadEvidence(f"{name} is missing, so the period may not be whole")
        return self._proofs[name]

    def _proved_record(self, position: int) -> Any:
        return catalog.decode(self._proved(position).event, position).record
