"""Carrying out a `Ledger`'s calls in this process."""

from collections.abc import Callable, Sequence
from typing import Any

from ledger.home import Home
from ledger.model.access import Caller
from ledger.model.parsing import Request
from ledger.model.results import Result
from ledger.reads.lookups import Reading
from ledger.rules.scope import check_scope
from ledger.state.view import State
from ledger.stores.interfaces import Store
from ledger.write.group_commit import GroupCommit
from ledger.write.judge import Judge
from ledger.write.writer import Faults, Writer


class LocalEngine:
    def __init__(self, home: Home, judge: Judge, faults: Faults | None = None) -> None:
        self._judge = judge
        self._group = GroupCommit(Writer(home, judge, faults))

    def submit(self, requests: Sequence[Request]) -> list[Result]:
        return self._group.submit(requests)

    def check_writable(self) -> None:
        self._group.with_writer(Writer.check_writable)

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

        return self._group.with_writer(lambda writer: writer.read(read))

    def read_state[T](self, read: Callable[[State], T]) -> T:
        return self._group.with_writer(lambda writer: writer.read(lambda state, _: read(state)))
