"""The state that a writer keeps between commands, and what it does when that cannot be trusted."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

import apsw
import msgspec

from ledger.errors import Unavailable
from ledger.home import Home
from ledger.state import snapshot_file
from ledger.state.saving import Saver
from ledger.state.snapshot import Snapshot
from ledger.stores import sqlite_files
from ledger.stores.interfaces import Disconnected, Store
from ledger.stores.locks import Turnstile

# A process that closes leaves a short tail, so that the next one starts quickly.
_CLOSING_TAIL_BYTES_MAX = 32 * 2**10

# After this long a writer catches up even if it has had its home to itself, so that it has little
# to fold while other hosts wait.
_TRUST_SECONDS = 1

_logger = logging.getLogger("specledger")


class NeedsLock(Exception):
    """The snapshot must be opened, made or replaced, which only the lock's holder may do."""


class _Open(NamedTuple):
    inode: int
    database: apsw.Connection
    saver: Saver
    snapshot: Snapshot


class KeptState:
    def __init__(self, home: Home, timeout_ms: int, store: Store, lock: Turnstile) -> None:
        self._home, self._timeout_ms = home, timeout_ms
        self._store, self._lock = store, lock
        self._trusted_until = 0.0
        self._is_in_doubt = False
        self._open: _Open | None = None

    def use[T](self, work: Callable[[Snapshot], T], *, has_lock: bool) -> T:
        """Call `work` with a state that is level with the log. It may be called twice."""
        try:
            try:
                return self._caught_up(work, has_lock)
            except Disconnected:
                return self._caught_up(work, has_lock)
            except (apsw.Error, msgspec.DecodeError) as error:
                if (damage := snapshot_file.damage_in(error)) is None:
                    raise
                if not has_lock:
                    raise NeedsLock from None
                self._remove(None if type(error) is snapshot_file.Unchecked else damage)
                return self._caught_up(work, has_lock)
        except apsw.Error as error:
            raise Unavailable(f"cannot use {self._home.snapshot}: {error}") from error
        except OSError as error:
            raise Unavailable(f"cannot write to {self._home.path}: {error}") from error

    def is_save_due(self, commands_at_once: int) -> bool:
        return self._open is not None and self._open.snapshot.is_due(commands_at_once)

    def save(self) -> None:
        assert self._open is not None
        self._open.snapshot.write_later(self._open.saver)

    def close(self) -> None:
        if self._is_in_doubt:
            self._start_over()
        if (was_open := self._open) is None:
            return
        if was_open.snapshot.tail_bytes >= _CLOSING_TAIL_BYTES_MAX:
            self.save()
        self._drop()
        if (damage := was_open.saver.damage) and self._lock.try_take():
            with suppress(OSError):
                self._remove(damage)

    def _caught_up[T](self, work: Callable[[Snapshot], T], has_lock: bool) -> T:
        if self._is_in_doubt:  # Ctrl-C cut the clearing up short.
            self._start_over()
        self._is_in_doubt = True
        try:
            # If nobody has had the lock since we did, this home has not added to the log. Another
            # process's save may still end, but it changes only rows that we have in memory. With
            # other hosts that is not so: a look-up can save what they wrote, and takes no lock.
            is_recent = has_lock and self._lock.sign() and time.monotonic() < self._trusted_until
            is_recent = is_recent and self._is_steady
            if is_recent and not self._store.is_shared:
                assert self._open is not None
                result = work(self._open.snapshot)
            else:
                was_open, opened = self._open, self._attach(has_lock)
                # A shared store's writer catches up in any case, once it has the store's lock.
                if not (is_recent and opened is was_open):
                    self._catch_up(opened.snapshot, has_lock)
                result = work(opened.snapshot)
                opened.database.execute("ROLLBACK")
        except BaseException:
            self._start_over()
            raise
        self._is_in_doubt = False
        return result

    @property
    def _is_steady(self) -> bool:
        return self._open is not None and self._open.snapshot.is_steady

    def _attach(self, has_lock: bool) -> _Open:
        if self._open is not None and self._open.inode != self._inode():
            self._drop()
        if self._open is None and not has_lock:
            raise NeedsLock
        opened = self._open = self._open or self._connect()
        if opened.saver.damage:
            raise snapshot_file.Damaged(opened.saver.damage)
        opened.database.execute("BEGIN")
        if not opened.snapshot.attach():
            if not has_lock:
                raise NeedsLock
            opened.snapshot.start_afresh()
        return opened

    def _catch_up(self, snapshot: Snapshot, has_lock: bool) -> None:
        if has_lock:
            snapshot.catch_up(write_behind=True, progress=self._lock.show_progress)
        else:
            snapshot.catch_up(write_behind=True, until=self._store.end())
        self._trusted_until = time.monotonic() + _TRUST_SECONDS

    def _connect(self) -> _Open:
        path, timeout_ms = self._home.snapshot, self._timeout_ms
        with ExitStack() as files:
            database = files.enter_context(closing(snapshot_file.connect(path, timeout_ms)))
            inode = path.stat().st_ino
            saver = Saver(snapshot_file.connect(path, timeout_ms))
            files.pop_all()
        return _Open(inode, database, saver, Snapshot(database, self._store.read))

    def _inode(self) -> int | None:
        with suppress(FileNotFoundError):
            return self._home.snapshot.stat().st_ino
        return None

    def _remove(self, damage: str | None) -> None:
        if damage is not None:
            _logger.warning("rebuilding %s from the log: %s", self._home.snapshot, damage)
        sqlite_files.remove(self._home.snapshot)

    def _start_over(self) -> None:
        """Drop the open transaction and the state in memory: they may hold uncommitted events."""
        self._store.abandon()
        self._drop()
        self._is_in_doubt = False

    def _drop(self) -> None:
        if self._open is not None:
            (_, database, saver, snapshot), self._open = self._open, None
            database.close(force=True)
            snapshot.wait_for_save()
            saver.close()
