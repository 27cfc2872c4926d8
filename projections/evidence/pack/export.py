"""Writing a pack."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from ledger.errors import BadEvidence, BadInput
from ledger.home import Home
from ledger.inputs.moments import Period
from ledger.log import catalog
from ledger.log.source import Source
from ledger.model.canonical import canonical_json
from ledger.proofs import merkle
from projections.audit import Audit, audit_books
from projections.books import Books, open_books
from projections.cache.projector import Progress, no_progress
from projections.cache.tree import Tree
from projections.database import literal, sql_names, sql_text
from projections.evidence.checkpoints import Lodged, Notary, last_checkpoint
from projections.evidence.pack import container, layout
from projections.evidence.receipts import proof_of
from projections.evidence.verify import verify
from projections.exports import Export, note_export
from projections.html.pack_page import render_page
from projections.questions import reports
from projections.questions.tables import write_table


class Order(msgspec.Struct, kw_only=True):
    folder: Path
    period: Period
    seed: str = ""
    sample_size: int | None = None
    # Checkpoints that the pack must be tied to.
    lodged: Sequence[Lodged] = ()


class Exported(msgspec.Struct):
    folder: str
    opening: int
    closing: int
    # Whether the log has gone past the period's end, so that nothing can still be added to it.
    is_closed: bool
    key: str
    audit: Audit


def export(
    source: Source, home: Home | None, keeper: Home, order: Order, progress: Progress = no_progress
) -> Exported:
    """`keeper` is the home that has the signing key. The folder appears whole, or not at all."""
    folder = Path(os.path.realpath(order.folder))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} exists: a pack needs a new or empty folder")
    last = last_checkpoint(keeper)
    with closing(_Draft(folder)) as draft:
        # What the cache says is about to be signed.
        for fault in verify(source, home, lodged=order.lodged, progress=progress).findings:
            lead = "" if fault.kind == "cache_altered" else "the log does not verify: "
            raise BadEvidence(lead + fault.message, fault.position)
        with open_books(source, home, progress=progress) as books:
            notary = Notary(keeper, last, books.projector)
            reports.prepare(books, order.period, seed=order.seed, sample_size=order.sample_size)
            audit = _Writer(draft.path, source, books, notary, order).write()
            is_closed = books.has_passed(order.period)
        draft.path.rename(folder)
    if is_closed and order.period.until is not None:
        note_export(keeper, Export(str(order.period), order.period.until, books.position))
    return Exported(str(folder), books.opening, books.position, is_closed, str(notary.key), audit)


class _Draft:
    def __init__(self, folder: Path) -> None:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            self.path = Path(tempfile.mkdtemp(".draft", f"{folder.name}.", folder.parent))
        except OSError as error:
            raise BadInput(f"cannot write to {folder.parent}: {error.strerror}") from None

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


class _Writer:
    def __init__(
        self, folder: Path, source: Source, books: Books, notary: Notary, order: Order
    ) -> None:
        self._folder, self._source, self._books = folder, source, books
        self._notary, self._order = notary, order
        self._tree: Tree = books.projector.tree()
        self._latest = notary.sign_whole(self._tree)

    def write(self) -> Audit:
        books, period, now = self._books, self._order.period, datetime.now(UTC)
        for name in ("checkpoints", "opening", "proofs", "reports"):
            (self._folder / name).mkdir()
        types = books.execute("SELECT DISTINCT type FROM log.headers WHERE in_period(position)")
        used = [name for (name,) in types.fetchall()]
        container.write_events(self._folder / layout.EVENTS, books.opening + 1, self._pages(), used)
        self._write_checkpoints()
        self._write_opening_state()
        for name in reports.questions():
            books.execute(f'CREATE TABLE "report {name}" AS {reports.report_query(books, name)}')
            table = write_table(books, f'FROM "report {name}"', as_csv=True)
            shutil.move(table, self._folder / f"reports/{name}.csv")
        self._write_proofs()
        rolled = list(books.select('FROM "report roll-forward"'))
        self._save(layout.ROLL_FORWARD, msgspec.json.encode(rolled))
        audit = audit_books(books, min(now, period.until or now))
        self._save("audit.json", msgspec.json.encode(audit))
        page = render_page(books, period, audit, self._notary.key, self._order.seed)
        self._save("index.html", page)
        self._save("README.txt", files(__package__).joinpath("README.txt").read_bytes())
        self._write_manifest(len(audit.findings) + audit.findings_omitted)
        return audit

    def _pages(self) -> Iterator[list[bytes]]:
        opening, closing = self._books.opening, self._books.position
        if opening == closing:
            return
        start = self._tree.bookmark_before(opening + 1)
        position = start.position
        for page in self._source.read(start):
            yield [data for _, data in page[max(opening - position, 0) : closing - position]]
            position += len(page)
            if position >= closing:
                return

    def _write_checkpoints(self) -> None:
        sign, tree = self._notary.sign_first, self._tree
        self._save(layout.OPENING_CHECKPOINT, sign(tree, self._books.opening))
        self._save(layout.CLOSING_CHECKPOINT, sign(tree, self._books.position))
        self._save(layout.LATEST_CHECKPOINT, self._latest)

    def _write_proofs(self) -> None:
        """Of the sampled promotions, and of the events that show where the period ends."""
        books, tree = self._books, self._tree

        def event_at(position: int) -> Any:
            return catalog.decode(tree.event(position), position).record

        sample = 'SELECT position FROM "report sample" WHERE type LIKE $type'
        positions = [
            row["position"] for row in books.select(sample, {"type": "promotionReceipt.v%"})
        ]
        for outwards in (range(books.opening, 0, -1), range(books.position + 1, tree.size + 1)):
            positions += (position for position, _ in layout.witnesses(outwards, event_at))
        for position in positions:
            proof = proof_of(tree, position, self._latest, self._notary.key)
            self._save(layout.proof_file(position), str(proof))

    def _write_opening_state(self) -> None:
        books = self._books
        with books.showing(books.opening):
            for name in sql_names("opening"):
                path = literal(os.fspath(self._folder / f"opening/{name}.jsonl"))
                books.execute(f"COPY ({sql_text(f'opening/{name}')}\n) TO {path} (FORMAT json)")

    def _write_manifest(self, findings: int) -> None:
        books, tree, order = self._books, self._tree, self._order
        sizes = {books.position, *(each.open(*self._notary.keys).size for each in order.lodged)}
        manifest = layout.Manifest(
            format=layout.FORMAT,
            since=order.period.since,
            until=order.period.until,
            zone=order.period.zone,
            opening=books.opening,
            closing=books.position,
            frontier=merkle.frontier_hashes(books.opening, tree.subtree),
            consistency=[
                layout.Consistency(size, merkle.consistency_path(size, tree.size, tree.subtree))
                for size in sorted(sizes)
            ],
            seed=order.seed,
            findings=findings,
            files=layout.file_digests(self._folder),
        )
        canonical = canonical_json(msgspec.to_builtins(manifest))
        self._save(layout.MANIFEST, canonical)
        self._save(layout.SIGNATURE, self._notary.sign(layout.signed_text(canonical)))

    def _save(self, name: str, content: str | bytes) -> None:
        (self._folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
