"""The one way into the store: take the lock, catch up, judge, commit."""

import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Literal, NamedTuple

import msgspec

from ledger.errors import Refusal, Unavailable
from ledger.home import Home
from ledger.model.parsing import Request
from ledger.model.results import Result
from ledger.settings import load_settings
from ledger.state.saving import Saver
from ledger.state.snapshot import Snapshot
from ledger.state.view import State
from ledger.stores import archive_of, open_store, reader_of, sqlite_files
from ledger.stores.delivery_errors import wipe_errors
from ledger.stores.interfaces import Disconnected, Store
from ledger.stores.locks import Turnstile
from ledger.write.batch import Batch
from ledger.write.judge import Judge

type FaultPoint = Literal["before_commit", "after_commit", "before_snapshot", "after_snapshot"]

# A process that closes leaves a short tail, so that the next one starts quickly.
_CLOSING_TAIL_BYTES_MAX = 32 * 2**10

# After this long a writer catches up even if it has had its home to itself, so that it has little
# to fold while other hosts wait.
_TRUST_SECONDS = 1

_SNAPSHOT_PRAGMAS = (
    "synchronous = NORMAL",  # The snapshot can be rebuilt, so a crash may lose its latest writes.
    "secure_delete = OFF",  # The snapshot holds no bodies.
    "cache_size = -32768",
    f"journal_size_limit = {2**28}",
)

_logger = logging.getLogger("specledger")


class Faults:
    """A trial overrides this class to stop a writer at a named point."""

    # Snapshots are rare, so a trial can ask for one after each commit.
    forces_snapshot = False

    def reach(self, point: FaultPoint) -> None:
        pass


class _OpenSnapshot(NamedTuple):
    database: sqlite3.Connection
    saver: Saver
    snapshot: Snapshot


class Writer:
    """The ledger's writer. Only one thread may use it at a time."""

    def __init__(self, home: Home, judge: Judge, faults: Faults | None = None) -> None:
        self._home = home
        self._judge = judge
        self._faults = faults or Faults()
        self._timeout_ms = timeout_ms = load_settings(home).lock_timeout_ms
        self._reader = reader_of(home)
        self._trusted_until = 0.0
        self._is_in_doubt = False
        self._open: _OpenSnapshot | None = None
        try:
            with ExitStack() as resources:
                home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._lock = Turnstile(home.path, "writer", timeout_ms)
                resources.callback(self._lock.close)
                if not self._reader.exists():
                    self._create_store()
                self._store = open_store(home)
                resources.callback(self._store.close)
                self._resources = resources.pop_all()
        except OSError as error:
            raise Unavailable(f"cannot write to {home.path}: {error.strerror}") from error

    def commit(self, requests: Sequence[Request]) -> list[Result]:
        """Judge the requests in order, and return their results once they are on disk."""

        def write(snapshot: Snapshot) -> list[Result]:
            with self._store.exclusively():
                if self._store.is_shared:
                    snapshot.catch_up(write_behind=False)
                batch = Batch(self._reader, self._store, snapshot.state)
                results = self._judge.judge(snapshot.state, batch, requests)
                self._faults.reach("before_commit")
                batch.commit()
            self._faults.reach("after_commit")
            # A replay scrubs too: the first try may have stopped between its commit and its scrub.
            if any("erased" in result for result in results):
                self._store.scrub()
                wipe_errors(self._home, self._timeout_ms)
            return results

        results = self._in_turn(write, trusts_memory=True)
        assert self._open is not None
        _, saver, snapshot = self._open
        if snapshot.is_due(len(requests)) or self._faults.forces_snapshot:
            self._faults.reach("before_snapshot")
            snapshot.write_later(saver)
            self._faults.reach("after_snapshot")
        return results

    def read[T](self, read: Callable[[State, Store], T]) -> T:
        def answer_of(snapshot: Snapshot) -> T | Refusal:
            try:
                return read(snapshot.state, self._store)
            # A refusal changes nothing, so the state in memory is still good.
            except Refusal as refusal:
                return refusal

        if isinstance(answer := self._in_turn(answer_of, trusts_memory=False), Refusal):
            raise answer
        return answer

    def check_writable(self) -> None:
        """Go the way of a command, and record nothing."""

        def rehearse(snapshot: Snapshot) -> None:
            with self._store.exclusively():
                self._store.touch()

        self._in_turn(rehearse, trusts_memory=True)

    def close(self) -> None:
        with self._resources:
            if self._is_in_doubt:
                self._start_over()
            if self._open and self._open.snapshot.tail_bytes >= _CLOSING_TAIL_BYTES_MAX:
                self._open.snapshot.write_later(self._open.saver)
            self._drop_snapshot()

    def _create_store(self) -> None:
        with self._lock:
            if not self._reader.exists():
                archive_of(self._home).create((), ())
                self._reader.founding()  # So that its key can be handed out before any event.

    def _in_turn[T](self, work: Callable[[Snapshot], T], *, trusts_memory: bool) -> T:
        try:
            with self._lock:
                return self._with_repairs(work, trusts_memory)
        except BaseException:
            self._lock.release()  # Ctrl-C can come while the lock is being taken or released.
            raise

    def _with_repairs[T](self, work: Callable[[Snapshot], T], trusts_memory: bool) -> T:
        try:
            try:
                return self._caught_up(work, trusts_memory)
            except Disconnected:
                return self._caught_up(work, trusts_memory)
            except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
                if isinstance(error, sqlite3.Error) and not sqlite_files.is_damage(error):
                    raise
                _logger.warning("rebuilding %s from the log: %s", self._home.snapshot, error)
                sqlite_files.remove(self._home.snapshot)
                return self._caught_up(work, trusts_memory)
        except sqlite3.Error as error:
            raise Unavailable(f"cannot use {self._home.snapshot}: {error}") from error
        except OSError as error:
            raise Unavailable(f"cannot write to {self._home.path}: {error}") from error

    def _caught_up[T](self, work: Callable[[Snapshot], T], trusts_memory: bool) -> T:
        if self._is_in_doubt:  # Ctrl-C cut the clearing up short.
            self._start_over()
        self._is_in_doubt = True
        try:
            database, _, snapshot = self._open or self._open_snapshot()
            # If nobody has had the lock since we did, the home's log has not grown. Another
            # process's save may still end, but it changes only rows that we have in memory.
            was_ours, is_recent = self._lock.sign(), time.monotonic() < self._trusted_until
            if not (was_ours and is_recent and trusts_memory and snapshot.is_steady):
                database.execute("BEGIN")
                if not snapshot.attach():
                    snapshot.start_afresh()
                snapshot.catch_up(write_behind=True)
                self._trusted_until = time.monotonic() + _TRUST_SECONDS
            result = work(snapshot)
            database.rollback()
        except BaseException:
            self._start_over()
            raise
        self._is_in_doubt = False
        return result

    def _start_over(self) -> None:
        """Drop the open transaction and the state in memory: they may hold uncommitted events."""
        self._store.abandon()
        self._drop_snapshot()
        self._is_in_doubt = False

    def _open_snapshot(self) -> _OpenSnapshot:
        connect = partial(
            sqlite_files.connect, self._home.snapshot, self._timeout_ms, *_SNAPSHOT_PRAGMAS
        )
        database = connect()
        self._open = _OpenSnapshot(database, Saver(connect()), Snapshot(database, self._store.read))
        return self._open

    def _drop_snapshot(self) -> None:
        if self._open is not None:
            (database, saver, snapshot), self._open = self._open, None
            database.rollback()
            snapshot.settle()
            saver.close()
            database.close()
