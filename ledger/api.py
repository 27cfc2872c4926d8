"""`Ledger`: the Python interface."""

import os
import pwd
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ledger import fetching, parsing
from ledger.commands import Observation
from ledger.errors import BadInput
from ledger.fetching import FetchedResult
from ledger.group_commit import GroupCommit
from ledger.home import Home
from ledger.judge import Authorizer, Clock, Judge, PromotionRequest
from ledger.observer import Observer
from ledger.parsing import Invalid, Request
from ledger.results import Result
from ledger.settings import load_settings
from ledger.state.view import State
from ledger.store import Store
from ledger.typed import TypedMethods
from ledger.writer import Writer

if TYPE_CHECKING:
    from ledger.async_commit import AsyncCommit

__all__ = ["Ledger", "PromotionRequest"]

T = TypeVar("T")


class Ledger(TypedMethods):
    """One open ledger. Threads and tasks can share it; each process opens its own."""

    def __init__(self, home: Home, judge: Judge, timeout_ms: int) -> None:
        self.home = home
        self.has_authorizer = judge.authorizer is not None
        self._judge = judge
        self._group = GroupCommit(Writer(home, judge, timeout_ms))
        self._observer = Observer(self.apply_many)

    @classmethod
    def open(
        cls,
        home: str | os.PathLike[str],
        clock: Clock | None = None,
        *,
        actor: str | None = None,
        authorizer: Authorizer | None = None,
    ) -> Self:
        """Open the ledger in the folder `home`, creating it if need be.

        `clock` returns an aware datetime. `actor` is recorded with every command, and is by default
        the OS user. `authorizer` has the last word on each promotion.
        """
        folder = Home(home)
        if not folder.has_ledger() and folder.path.exists() and not folder.path.is_dir():
            raise BadInput(f"{folder.path} is a file, and a home is a folder")
        actor = _os_user() if actor is None else actor
        if not (isinstance(actor, str) and 0 < len(actor) <= 200 and actor.isprintable()):
            raise BadInput(f"an actor is 1 to 200 printable characters, not {actor!r:.60}")
        timeout_ms = load_settings(folder).lock_timeout_ms
        return cls(folder, Judge(actor, clock, authorizer), timeout_ms)

    def apply(self, command: object) -> Result:
        """Apply one command. A refusal is a result, not an exception."""
        request = _parse(command, imported=False)
        return self._group.submit([request])[0] if isinstance(request, Request) else request

    def apply_many(self, commands: Iterable[object]) -> list[Result]:
        """Like `apply` on each in turn, with one flush for every thousand."""
        return self._apply_all([_parse(command, imported=False) for command in commands])

    def import_many(self, commands: Iterable[object]) -> list[Result]:
        """`apply_many` for history: each command also has `at`, which serves as the clock."""
        return self._apply_all([_parse(command, imported=True) for command in commands])

    async def apply_async(self, command: object) -> Result:
        """`apply` without blocking the event loop. A cancelled call may still take effect."""
        request = _parse(command, imported=False)
        return await self._async.submit(request) if isinstance(request, Request) else request

    async def apply_many_async(self, commands: Iterable[object]) -> list[Result]:
        """`apply_many` without blocking the event loop."""
        parsed = [_parse(command, imported=False) for command in commands]
        waits = [self._async.submit(item) if isinstance(item, Request) else item for item in parsed]
        return [wait if isinstance(wait, dict) else await wait for wait in waits]

    def intent(self, effect: str) -> dict[str, Any] | None:
        """The arguments of a promoted effect's call, or None if its ticket had no intent."""
        return self._read(lambda state, store: fetching.intent(state, store, effect))

    def result(self, ticket: str, *, allow_stale: bool = False) -> FetchedResult:
        """A promoted ticket's stored result, with its provenance."""
        now = self._judge.read_clock()
        return self._read(
            lambda state, store: fetching.promoted_result(state, store, ticket, now, allow_stale)
        )

    def result_to_validate(self, ticket: str, generation: int) -> FetchedResult:
        """For a validator: the stored result of a ticket that is PREPARED."""
        now = self._judge.read_clock()
        return self._read(
            lambda state, store: fetching.prepared_result(state, store, ticket, generation, now)
        )

    def observe(self, observation: Observation) -> None:
        """Have it recorded within a second, in a batch. A crash can lose it."""
        self._observer.add(observation)

    def read_state(self, read: Callable[[State], T]) -> T:
        """For specledger's own workers: the state, caught up and still, while `read` runs."""
        return self._read(lambda state, _: read(state))

    def close(self) -> None:
        self._observer.close()
        self._group.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _async(self) -> "AsyncCommit":
        from ledger.async_commit import AsyncCommit  # asyncio is slow to import.

        return AsyncCommit(self._group)

    def _read(self, read: Callable[[State, Store], T]) -> T:
        return self._group.with_writer(lambda writer: writer.read(read))

    def _apply_all(self, parsed: list[Request | Result]) -> list[Result]:
        results = iter(self._group.submit([item for item in parsed if isinstance(item, Request)]))
        return [next(results) if isinstance(item, Request) else item for item in parsed]


def _parse(command: object, *, imported: bool) -> Request | Result:
    try:
        return parsing.parse(command, imported=imported)
    except Invalid as fault:
        return fault.result(parsing.id_of(command))


def check_forms(commands: Iterable[object], *, imported: bool) -> list[Result]:
    """Find the `invalid` ones, with no ledger."""
    parsed = (_parse(command, imported=imported) for command in commands)
    return [{"id": p.command.id, "ok": True} if isinstance(p, Request) else p for p in parsed]


def _os_user() -> str:
    # Not from the environment, where anyone can claim any name.
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid:{os.getuid()}"
