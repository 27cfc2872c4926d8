"""Sharing the server's room between tokens. Use these only from its event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

from ledgerd.http.answers import Overloaded
from ledgerd.identities import Identity


class Budget:
    """What does not fit is refused at once, and does not queue.

    Operators have a pool of their own. In either pool, a token may hold no more than it leaves
    free: `quota` when it is alone, and less beside other busy tokens. So a newcomer finds room.
    """

    def __init__(self, quota: int, what: str) -> None:
        self._what = what
        self._free = dict.fromkeys((False, True), 2 * quota)
        self._held: dict[str, int] = {}

    def take(self, identity: Identity, amount: int) -> None:
        held = self._held.get(identity.account, 0) + amount
        free = self._free[identity.is_operator] - amount
        if held > free:
            raise Overloaded(f"this token has too many {self._what}: try again")
        self._held[identity.account], self._free[identity.is_operator] = held, free

    def give_back(self, identity: Identity, amount: int) -> None:
        self._free[identity.is_operator] += amount
        if held := self._held.pop(identity.account, 0) - amount:
            self._held[identity.account] = held


class Lane:
    """A few threads for blocking work, at which tokens take turns."""

    def __init__(self, threads: int, quota: int, what: str) -> None:
        self._threads, self._thread_count = ThreadPoolExecutor(threads, "specledger"), threads
        self._places = Budget(quota, what)
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def run[T](self, identity: Identity, work: Callable[[], T]) -> T:
        self._places.take(identity, 1)
        try:
            # The rest of a token's work waits here, where it is in no other token's way.
            turns = self._turns.setdefault(identity.account, asyncio.Semaphore(self._thread_count))
            async with turns:
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        finally:
            self._places.give_back(identity, 1)
