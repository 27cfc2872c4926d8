"""The one way into the store: take the lock, catch up, judge, commit."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Literal

from ledger.errors import Refusal, Unavailable
from ledger.home import Home
from ledger.model.parsing import Request
from ledger.model.results import Result
from ledger.settings import load_settings
from ledger.state.snapshot import Snapshot
from ledger.state.view import State
from ledger.stores import archive_of, open_store, reader_of
from ledger.stores.interfaces import LockHeld, Store
from ledger.stores.locks import Turnstile
from ledger.write.batch import Batch
from ledger.write.judge import Judge
from ledger.write.kept_state import KeptState, NeedsLock

type FaultPoint = Literal["before_commit", "after_commit", "before_snapshot", "after_snapshot"]

# How long a read waits for the writer before it goes its own, slower way.
READ_WAIT_SECONDS = 0.25


class Faults:
    """A trial overrides this class to stop a writer at a named point."""

    # Snapshots are rare, so a trial can ask for one after each commit.
    forces_snapshot = False

    def reach(self, point: FaultPoint) -> None:
        pass


class Writer:
    """The ledger's writer. Only one thread may use it at a time."""

    def __init__(self, home: Home, judge: Judge, faults: Faults | None = None) -> None:
        self._home = home
        self._judge = judge
        self._faults = faults or Faults()
        timeout_ms = load_settings(home).lock_timeout_ms
        self._reader = reader_of(home)
        try:
            with ExitStack() as resources:
                home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._lock = Turnstile(home.path, "writer", timeout_ms)
                resources.callback(self._lock.close)
                if not self._reader.exists():
                    self._create_store()
                self._store = open_store(home)
                resources.callback(self._store.close)
                self._kept = KeptState(home, timeout_ms, self._store, self._lock)
                resources.callback(self._kept.close)
                self._resources = resources.pop_all()
        except OSError as error:
            raise Unavailable(f"cannot write to {home.path}: {error.strerror}") from error

    def commit(self, requests: Sequence[Request]) -> list[Result]:
        """Judge the requests in order, and return their results once they are on disk.

        A wave takes several commits. Other writers get turns between them, and carry it on.
        """
        results: list[Result] = []
        while True:
            judged, is_paused = self._commit_part(requests[len(results) :])
            results += judged
            if self._kept.is_save_due(len(requests)) or self._faults.forces_snapshot:
                self._faults.reach("before_snapshot")
                self._kept.save()
                self._faults.reach("after_snapshot")
            if len(results) == len(requests) and not is_paused:
                return results

    def read[T](self, read: Callable[[State, Store], T]) -> T:
        """It takes the lock only to open the snapshot, and raises NeedsLock if it cannot soon."""

        def answer_of(snapshot: Snapshot) -> T | Refusal:
            try:
                return read(snapshot.state, self._store)
            # A refusal changes nothing, so the state in memory is still good.
            except Refusal as refusal:
                return refusal
            finally:
                snapshot.state.trim()

        try:
            answer = self._kept.use(answer_of, has_lock=False)
        except NeedsLock:
            try:
                if not self._lock.take_within(READ_WAIT_SECONDS):
                    raise
                answer = self._kept.use(answer_of, has_lock=True)
            finally:
                self._lock.release()
        if isinstance(answer, Refusal):
            raise answer
        return answer

    def check_writable(self) -> None:
        """Go the way of a command, and record nothing."""

        def rehearse(snapshot: Snapshot) -> None:
            with self._store.exclusively():
                self._store.touch()

        self._in_turn(rehearse)

    def scrub(self) -> bool:
        """False if a reader is in the way. It does not wait, since that would hold up commands."""
        return self._in_turn(lambda _: self._store.scrub())

    def close(self) -> None:
        with self._resources:
            # The store's write-ahead log may be emptied only under the lock.
            if self._store.has_remnants and self._lock.take_within(READ_WAIT_SECONDS):
                try:
                    self._store.drop_remnants()
                finally:
                    self._lock.release()

    def _commit_part(self, requests: Sequence[Request]) -> tuple[list[Result], bool]:
        def write(snapshot: Snapshot) -> tuple[list[Result], bool]:
            state = snapshot.state
            try:
                with self._store.exclusively():
                    if self._store.is_shared:
                        snapshot.catch_up(write_behind=False)
                    batch = Batch(self._reader, self._store, state)
                    results = self._judge.judge(state, batch, requests)
                    self._faults.reach("before_commit")
                    batch.commit()
            except LockHeld:
                # Other hosts' turns at a wave are no reason to refuse this caller.
                reached = state.head.position
                snapshot.catch_up(write_behind=False)
                if state.head.position == reached or not state.is_in_wave:
                    raise
                results = []
            else:
                self._faults.reach("after_commit")
            if len(results) < len(requests) or state.is_paused:
                self._lock.show_progress()
            return results, state.is_paused

        return self._in_turn(write)

    def _create_store(self) -> None:
        with self._lock:
            if not self._reader.exists():
                archive_of(self._home).create((), ())
                self._reader.founding()  # So that its key can be handed out before any event.

    def _in_turn[T](self, work: Callable[[Snapshot], T]) -> T:
        try:
            with self._lock:
                return self._kept.use(work, has_lock=True)
        except BaseException:
            self._lock.release()  # Ctrl-C can come while the lock is being taken or released.
            raise
