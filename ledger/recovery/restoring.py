"""Making a store again from a backup, from a topic, or from both."""

import logging
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import msgspec

from ledger.api import Ledger
from ledger.errors import BadInput, BrokenLog
from ledger.home import Home
from ledger.log import catalog
from ledger.log.chain import is_pause, whole_commands
from ledger.log.source import START, Source
from ledger.model.bodies import Body
from ledger.model.ids import new_id
from ledger.proofs.notes import VerifierKey
from ledger.proofs.signing_key import signer_for
from ledger.reads import questions
from ledger.recovery.copying import Pages, checked_pages, copy_key, draft_home
from ledger.stores import archive_of, reader_of, shelf_of, shelving
from ledger.stores.interfaces import LogReader
from ledger.stores.locks import Turnstile
from ledger.stores.sqlite.archive import SqliteArchive
from ledger.stores.sqlite.shelf import FolderShelf

_TIMEOUT_MS = 60_000

_logger = logging.getLogger("specledger")


class Restored(msgspec.Struct):
    # The last event that came back. The restore's own come after it.
    position: int
    receipt: str
    discarded: int
    withheld: int
    has_key: bool


def restore(home: Home, backup: Path | None, topic: Source | None) -> Restored:
    """The ledger appears with the restore recorded, or not at all."""
    _require_none(home)
    saved = None if backup is None else Home(backup)
    if saved is not None and not saved.store.is_file():
        raise BadInput(f"{backup} is not a backup: give a folder that `specledger backup` made")
    with draft_home(home.path) as draft:
        staged, log = archive_of(draft), reader_of(draft)
        if saved is None:
            staged.create(_extended(iter(()), topic), ())
        else:
            SqliteArchive(saved, _TIMEOUT_MS).copy_out(
                lambda pages, bodies: staged.create(_extended(checked_pages(pages), topic), bodies)
            )
        if not (position := log.end()):
            raise BadInput("there is no event to restore")
        source = " and ".join(["a backup"] * bool(saved) + ([topic.name] if topic else []))
        with Ledger.open(draft) as ledger:
            receipt = ledger.record_restore(source, id=new_id("restore"))
            ended = [catalog.type_at(data, n) for n, data in _events_after(log, position)]
            key = _newest_key(log)
            if saved is not None and not home.signing_key.exists():
                copy_key(saved, home)
            if saved is not None:
                shelving.copy_all(FolderShelf(saved.statements), shelf_of(home))
            _publish(draft, home, ledger)
        if draft.snapshot.exists() and not home.snapshot.exists():
            draft.snapshot.rename(home.snapshot)  # It spares the first writer a long fold.
    discarded, withheld = map(ended.count, ("ticketDiscarded", "effectWithheld"))
    return Restored(position, receipt.id, discarded, withheld, _signs(home, key))


def _newest_key(log: LogReader) -> VerifierKey:
    *_, (position, data) = (
        (n, data)
        for n, data in _events_after(log, 0)
        if catalog.type_at(data, n) in ("ledgerOpened", "keyRotated")
    )
    return VerifierKey.parse(catalog.decode(data, position).record["verifier_key"])


def _signs(home: Home, key: VerifierKey) -> bool:
    """The backup's key may have been replaced since, and the home may have had another."""
    try:
        signer_for(home, key)
    except BadInput:
        return False
    return True


def _publish(draft: Home, home: Home, ledger: Ledger) -> None:
    def is_kept(body: Body) -> bool:
        """The topic may have gone on to say that its ticket lost, or that it was erased."""
        return ledger.ask(questions.keeps_bodies, body.ticket)

    with closing(Turnstile(home.path, "writer", _TIMEOUT_MS)) as lock, lock:
        _require_none(home)
        target = archive_of(home)
        archive_of(draft).copy_out(
            lambda pages, bodies: target.create(pages, filter(is_kept, bodies))
        )


def _require_none(home: Home) -> None:
    if (target := reader_of(home)).exists():
        raise BadInput(f"{target.name} has a ledger already: restore into a new home or database")


def _events_after(log: LogReader, position: int) -> Iterator[tuple[int, bytes]]:
    while page := log.page(position, 10_000):
        yield from page
        position = page[-1][0]


def _extended(saved: Pages, topic: Source | None) -> Pages:
    """The saved events, and then the whole commands that only the topic has."""
    if topic is None:
        yield from saved
        return
    relayed = chain.from_iterable(topic.read(START))
    position = 0
    for page in saved:
        for (_, ours), (_, theirs) in zip(page, relayed, strict=False):
            position += 1
            if ours != theirs:
                raise BrokenLog(position, f"the backup and {topic.name} differ at event {position}")
        yield page
    whole: list[tuple[str, bytes]] = []
    for _, data in relayed:
        position += 1
        whole.append((catalog.name_of(data, position), data))
        if is_pause(data):  # The restored ledger finishes that command, if the topic does not.
            yield whole
            whole = []
        elif len(whole) % 10_000 == 0 and (count := whole_commands(whole)):
            yield whole[:count]
            del whole[:count]
    yield whole[: (count := whole_commands(whole))]
    if whole[count:]:
        _logger.warning(
            "%s ends inside a command, which is left out: relay to a new topic", topic.name
        )
