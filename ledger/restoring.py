"""Backups, and making a store again from one, from a topic, or from both."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from ledger.api import Ledger
from ledger.bodies import Body
from ledger.errors import BadInput, BrokenLog
from ledger.home import Home, flush, replace_private
from ledger.log import catalog
from ledger.log.chain import Chain, whole_commands
from ledger.log.source import START, Source
from ledger.proofs.notes import VerifierKey
from ledger.proofs.signing_key import signer_for
from ledger.stores import backend_of, require_ledger
from ledger.stores.backend import Backend
from ledger.stores.sqlite import SqliteBackend
from ledger.typed import new_id

Pages = Iterator[list[tuple[str, bytes]]]

_TIMEOUT_MS = 60_000

_logger = logging.getLogger("specledger")


class BackedUp(msgspec.Struct):
    folder: str
    position: int
    has_key: bool


class Restored(msgspec.Struct):
    # The last event that came back. The restore's own come after it.
    position: int
    receipt: str
    discarded: int
    withheld: int
    has_key: bool


def back_up(home: Home, folder: Path) -> BackedUp:
    """A backup is itself a home, with a SQLite store. Writers need not stop."""
    source = require_ledger(home)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} exists: a backup needs a new or empty folder")
    with _draft_home(folder.absolute().parent) as draft:
        copy = SqliteBackend(draft, _TIMEOUT_MS)
        source.copy_out(lambda pages, bodies: copy.create(_checked(pages), bodies))
        backed_up = BackedUp(str(folder.absolute()), copy.end(), _copy_key(home, draft))
        draft.path.rename(folder.resolve())
        flush(folder.resolve().parent)
    return backed_up


def restore(home: Home, backup: Path | None, topic: Source | None) -> Restored:
    """The ledger appears with the restore recorded, or not at all."""
    target = backend_of(home)
    _require_none(target)
    saved = None if backup is None else Home(backup)
    if saved is not None and not saved.store.is_file():
        raise BadInput(f"{backup} is not a backup: give a folder that `specledger backup` made")
    with _draft_home(home.path) as draft:
        staged = SqliteBackend(draft, _TIMEOUT_MS)
        if saved is None:
            staged.create(_extended(iter(()), topic), ())
        else:
            SqliteBackend(saved, _TIMEOUT_MS).copy_out(
                lambda pages, bodies: staged.create(_extended(_checked(pages), topic), bodies)
            )
        if not (position := staged.end()):
            raise BadInput("there is no event to restore")
        source = " and ".join(["a backup"] * bool(saved) + ([topic.name] if topic else []))
        with Ledger.open(draft) as ledger:
            receipt = ledger.record_restore(source, id=new_id("restore"))
            ended = [data for _, data in _events_after(staged, position)]
            key = _newest_key(staged)
            if saved is not None and not home.signing_key.exists():
                _copy_key(saved, home)
            _publish(staged, target, home, ledger)
        if draft.snapshot.exists() and not home.snapshot.exists():
            draft.snapshot.rename(home.snapshot)  # It spares the first writer a long fold.
    types = [catalog.name_of(data, position) for data in ended]
    counts = map(types.count, ("ticketDiscarded.v1", "effectWithheld.v1"))
    return Restored(position, receipt.id, next(counts), next(counts), _signs(home, key))


def _newest_key(backend: Backend) -> VerifierKey:
    rotation = catalog.schema("keyRotated.v1").prefix
    *_, (position, data) = (
        (n, data) for n, data in _events_after(backend, 0) if n == 1 or data.startswith(rotation)
    )
    record: Any = catalog.decode(data, position)[1]
    return VerifierKey.parse(record["verifier_key"])


def _signs(home: Home, key: VerifierKey) -> bool:
    """The backup's key may have been replaced since, and the home may have had another."""
    try:
        signer_for(home, key)
    except BadInput:
        return False
    return True


def _publish(staged: Backend, target: Backend, home: Home, ledger: Ledger) -> None:
    def is_kept(body: Body) -> bool:
        """The topic may have gone on to say that its ticket lost, or that it was erased."""
        ticket = ledger.read_state(lambda state: state.tickets.get(body.ticket))
        return ticket is not None and ticket.keeps_bodies

    with closing(SqliteBackend(home, _TIMEOUT_MS).lock("writer")) as lock, lock:
        _require_none(target)
        staged.copy_out(lambda pages, bodies: target.create(pages, filter(is_kept, bodies)))


def _require_none(target: Backend) -> None:
    if target.exists():
        raise BadInput(f"{target.name} has a ledger already: restore into a new home or database")


def _events_after(backend: Backend, position: int) -> Iterator[tuple[int, bytes]]:
    while page := backend.page(position, 10_000):
        yield from page
        position = page[-1][0]


def _checked(pages: Pages) -> Pages:
    log = Chain()
    for page in pages:
        for _, data in page:
            log.extend(data)
        yield page
    if log.position:
        last: Any = catalog.decode(data, log.position)[1]  # No later event vouches for this one.
        if not last["ends_command"]:
            raise BrokenLog(log.position, f"the log ends inside a command, at event {log.position}")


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
        if len(whole) % 10_000 == 0 and (count := whole_commands(whole)):
            yield whole[:count]
            del whole[:count]
    yield whole[: (count := whole_commands(whole))]
    if whole[count:]:
        _logger.warning(
            "%s ends inside a command, which is left out: relay to a new topic", topic.name
        )


def _copy_key(source: Home, target: Home) -> bool:
    with suppress(FileNotFoundError, PermissionError):
        replace_private(target.signing_key, source.signing_key.read_bytes())
    return target.signing_key.exists()


@contextmanager
def _draft_home(parent: Path) -> Iterator[Home]:
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(".draft", "specledger-", parent))
    except OSError as error:
        raise BadInput(f"cannot write to {parent}: {error.strerror}") from None
    try:
        yield Home(folder, is_staged=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
