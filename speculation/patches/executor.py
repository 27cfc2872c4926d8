"""`PatchExecutor`: a workspace as a downstream, whose effects are patches."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import msgspec
import platformdirs

from ledger.downstream import Call, Entry, Hold, Refused, short_id
from ledger.home import create_private, flush
from speculation.patches.bundles import Bundles
from speculation.patches.guards import check_patch
from speculation.patches.new_content import NewContent
from speculation.patches.pack import Content
from speculation.patches.patch import Bundled, Patch
from speculation.patches.plan import Record, move_for
from speculation.patches.transaction import Transaction

_VERDICT = "verdict.json"


class _Verdict(msgspec.Struct):
    entry: Entry | None = None
    refusal: str | None = None


class PatchExecutor:
    """Applies patches to a workspace, and is safe across processes.

    `journal` keeps the old content of changed files, for undos, and large patches until they end.
    """

    def __init__(
        self, workspace: str | os.PathLike[str], journal: str | os.PathLike[str] | None = None
    ) -> None:
        self._workspace = Path(os.path.realpath(workspace))
        name = sha256(os.fsencode(self._workspace)).hexdigest()[:32]
        usual = platformdirs.user_state_path("specledger") / "patches" / name
        self.journal = usual if journal is None else Path(journal).absolute()
        self._open, self._ended = self.journal / "open", self.journal / "ended"
        self.bundles = Bundles(self.journal / "bundles")

    def apply(self, call: Call) -> Entry:
        def run(transaction: Transaction) -> None:
            patch = _parsed(call.arguments)
            if isinstance(patch, Bundled):
                self._run(transaction, *self.bundles.read(patch))
            else:
                self._run(transaction, patch, None)

        try:
            entry = self._once(call.id, run)
        except Refused:
            self._release_bundle(call)
            raise
        self._release_bundle(call)
        return entry

    def apply_directly(self, id: str, patch: Patch, content: Content) -> Entry:
        """Apply a patch that has no ticket, and so needs no bundle."""
        return self._once(id, lambda transaction: self._run(transaction, patch, content))

    def undo(self, call: Call) -> Entry:
        def run(transaction: Transaction) -> None:
            if self._verdict(call.undoes or "").entry is None:
                raise Refused(f"{self.journal} has no patch {call.undoes}")
            done = Record(self._ended / short_id(call.undoes or ""))
            transaction.run(done.reversed_moves, done.old_content)

        return self._once(call.id, run)

    def look_up(self, id: str) -> Entry | None:
        with self._recovered():
            return self._verdict(id).entry

    def entries(self) -> list[Entry]:
        with self._recovered():
            files = (folder / _VERDICT for folder in self._ended.iterdir())
            verdicts = [msgspec.json.decode(file.read_bytes(), type=_Verdict) for file in files]
        return [verdict.entry for verdict in verdicts if verdict.entry is not None]

    def recover(self) -> None:
        """Roll back a patch that a crash left half applied. Every other method does this first."""
        if self._open.is_dir() and any(self._open.iterdir()):
            with self._recovered():
                pass

    def place(self, hold: Hold) -> Entry:
        raise Refused("a workspace has no holds")

    def release(self, id: str) -> Entry:
        return Entry(id, "released")

    def _run(self, transaction: Transaction, patch: Patch, content: Content | None) -> None:
        check_patch(patch, self._workspace)
        moves = [move_for(step) for step in patch.steps]
        transaction.run(moves, NewContent(patch, self._workspace, content))

    def _release_bundle(self, call: Call) -> None:
        with suppress(msgspec.ValidationError):
            self.bundles.path_of(msgspec.convert(call.arguments, Bundled)).unlink(missing_ok=True)

    def _once(self, id: str, run: Callable[[Transaction], None]) -> Entry:
        with self._recovered():
            verdict = self._verdict(id)
            if verdict == _Verdict():
                verdict = self._try(id, run)
        if verdict.entry is None:
            raise Refused(verdict.refusal)
        return verdict.entry

    def _try(self, id: str, run: Callable[[Transaction], None]) -> _Verdict:
        folder = self._open / short_id(id)
        folder.mkdir()
        flush(self._open)
        try:
            run(Transaction(self._workspace, folder))
            verdict = _Verdict(Entry(id, "applied", at=datetime.now(UTC)))
        except Refused as refusal:
            self._roll_back(folder)
            folder.mkdir()
            verdict = _Verdict(refusal=str(refusal))
        except BaseException:
            self._roll_back(folder)
            raise
        # Nobody reads a verdict before the commit, so it needs no draft.
        create_private(folder / _VERDICT, msgspec.json.encode(verdict))
        flush(folder / _VERDICT)
        flush(folder)
        folder.rename(self._ended / folder.name)  # This is the commit.
        flush(self._ended)
        return verdict

    def _verdict(self, id: str) -> _Verdict:
        file = self._ended / short_id(id) / _VERDICT
        return (
            msgspec.json.decode(file.read_bytes(), type=_Verdict) if file.exists() else _Verdict()
        )

    def _roll_back(self, folder: Path) -> None:
        Transaction(self._workspace, folder).roll_back()
        shutil.rmtree(folder)

    @contextmanager
    def _recovered(self) -> Iterator[None]:
        self.journal.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self._open, self._ended):
            folder.mkdir(exist_ok=True)
        # The lock is the workspace's, so that executors with different journals take turns too.
        lock = os.open(self._workspace, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for folder in list(self._open.iterdir()):
                self._roll_back(folder)
            yield
        finally:
            os.close(lock)


def _parsed(arguments: Mapping[str, object] | None) -> Patch | Bundled:
    try:
        if "bundle" in (arguments or ()):
            return msgspec.convert(arguments, Bundled)
        return msgspec.convert(arguments, Patch)
    except msgspec.ValidationError as error:
        raise Refused(f"this is not a patch: {error}") from None
