"""Carrying out a `Ledger`'s calls in this process."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

from ledger.errors import BrokenLog, Code, Unavailable
from ledger.home import Home
from ledger.model.access import Caller
from ledger.model.parsing import Request
from ledger.model.results import Result, unrecorded
from ledger.reads.lookups import Reading
from ledger.rules.scope import check_scope
from ledger.settings import load_settings
from ledger.state.view import State
from ledger.stores import habits_of, open_store
from ledger.stores.delivery_errors import wipe_errors
from ledger.stores.interfaces import HabitTable, Store
from ledger.write.group_commit import Busy, GroupCommit
from ledger.write.judge import Judge
from ledger.write.kept_state import NeedsLock
from ledger.write.writer import READ_WAIT_SECONDS, Faults, Writer
lazy from ledger.reads import inspection

_SCRUB_PAUSE_SECONDS = 0.3


class LocalEngine:
    def __init__(self, home: Home, judge: Judge, faults: Faults | None = None) -> None:
        self._home, self._judge = home, judge
        self._timeout_ms = load_settings(home).lock_timeout_ms
        self._group = GroupCommit(Writer(home, judge, faults))

    def submit(self, requests: Sequence[Request]) -> list[Result]:
        return self._group.submit(requests)

    def finish_erasures(self, results: list[Result]) -> list[Result]:
        """Scrub the store. If that fails, so do the erasures, and no other command."""
        deadline = time.monotonic() + self._timeout_ms / 1000
        try:
            while not self._group.with_writer(Writer.scrub):
                if time.monotonic() > deadline:
                    raise Unavailable("a reader, such as a backup, keeps the erased bodies in use")
                time.sleep(_SCRUB_PAUSE_SECONDS)
            wipe_errors(self._home, self._timeout_ms)
        except Unavailable as error:
            return [
                unrecorded(result["id"], Code.UNAVAILABLE, str(error))
                if "erased" in result
                else result
                for result in results
            ]
        return results

    def open_habits(self) -> HabitTable:
        return habits_of(self._home)

    def check_writable(self) -> None:
        self._group.check_writable()

    def close(self) -> None:
        self._group.close()

    def look_up[T](
        self, lookup: Callable[..., T], terms: dict[str, Any], caller: Caller | None
    ) -> T:
        def read(state: State, store: Store) -> T:
            now = max(self._judge.read_clock(), state.head.time or 0)
            if caller is not None:
                check_scope(caller, state, terms, now)
            return lookup(Reading(state, store, now, caller is None or caller.may_deliver), **terms)

        # With no lock, a body can be deleted between reading the state and reading the body.
        with suppress(BrokenLog):
            return self._read(read)
        return self._read(read)

    def read_state[T](self, read: Callable[[State], T]) -> T:
        return self._read(lambda state, _: read(state))

    def _read[T](self, read: Callable[[State, Store], T]) -> T:
        def through(writer: Writer) -> T:
            return writer.read(read)

        with suppress(Busy, NeedsLock):
            return self._group.with_idle_writer(READ_WAIT_SECONDS, through)
        with closing(open_store(self._home)) as store:
            if found := inspection.ask_snapshot(self._home, lambda state: read(state, store)):
                return found[0]
            # A writer may be rebuilding the snapshot. On a long log, waiting beats doing the same.
            if store.end() > inspection.TAIL_EVENTS_MAX:
                with suppress(NeedsLock):
                    return self._group.with_writer(through)
            return inspection.inspect(self._home, read, store)
