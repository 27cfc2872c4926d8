"""`Ledger`: the Python interface."""

import os
import pwd
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import repeat
from operator import contains
from typing import Any, Concatenate, Protocol, Self
lazy import asyncio

from ledger.errors import BadInput
from ledger.home import Home
from ledger.model.access import Caller
from ledger.model.commands import Observation
from ledger.model.parsing import Request, parse_or_refuse
from ledger.model.results import Result
from ledger.reads import lookups
from ledger.reads.body_reading import FetchedResult
from ledger.remote.engine import RemoteEngine
from ledger.state.view import State
from ledger.stores import refuse_token, server_of
from ledger.stores.interfaces import HabitTable
from ledger.typed import TypedMethods
from ledger.write.backlog import Backlog
from ledger.write.engine import LocalEngine
from ledger.write.habits import Habits
from ledger.write.judge import Authorizer, Clock, Judge, PromotionRequest
from ledger.write.observer import Observer
lazy from ledger.write.async_commit import AsyncCommit

__all__ = ["Ledger", "PromotionRequest"]


class Engine(Protocol):
    """What carries out a `Ledger`'s calls: this process, or a server."""

    def submit(self, requests: Sequence[Request]) -> list[Result]: ...

    def finish_erasures(self, results: list[Result]) -> list[Result]: ...

    def look_up[T](
        self, lookup: Callable[..., T], terms: dict[str, Any], caller: Caller | None
    ) -> T: ...

    def read_state[T](self, read: Callable[[State], T]) -> T: ...

    def open_habits(self) -> HabitTable: ...

    def check_writable(self) -> None: ...

    def close(self) -> None: ...


class Ledger(TypedMethods):
    """One open ledger. Threads and tasks can share it; each process opens its own."""

    def __init__(self, home: Home, engine: Engine, *, has_authorizer: bool = False) -> None:
        self.home = home
        self.has_authorizer = has_authorizer
        self._engine = engine
        self._observer = Observer(self.apply_many)
        # For specledger's own use.
        self.backlog = Backlog(home.backlog, self.apply_many)
        self.before_close: set[Callable[[], None]] = set()
        self.habits = Habits(engine.open_habits())

    @classmethod
    def open(
        cls,
        home: str | os.PathLike[str] | Home,
        clock: Clock | None = None,
        *,
        actor: str | None = None,
        authorizer: Authorizer | None = None,
        token: str | None = None,
    ) -> Self:
        """Open the ledger in the folder `home`, creating it if need be, or at a server's URL.

        `clock` returns an aware datetime. `actor` is recorded with every command, and is by default
        the OS user. `authorizer` has the last word on each promotion. A server takes none of these
        three. It takes a `token`, by default the value of SPECLEDGER_TOKEN.
        """
        folder = home if isinstance(home, Home) else Home(home)
        if (url := server_of(folder)) is not None:
            if (clock, actor, authorizer) != (None, None, None):
                raise BadInput("a server has its own clock, actor and authority: give only a token")
            return cls(folder, RemoteEngine(url, token))._catching_up()
        if folder.path.exists() and not folder.path.is_dir():
            raise BadInput(f"{folder.path} is a file, and a home is a folder")
        refuse_token(token)
        actor = os_user() if actor is None else actor
        if not (isinstance(actor, str) and 0 < len(actor) <= 200 and actor.isprintable()):
            raise BadInput(f"an actor is 1 to 200 printable characters, not {actor!r:.60}")
        engine = LocalEngine(folder, Judge(actor, clock, authorizer))
        return cls(folder, engine, has_authorizer=authorizer is not None)._catching_up()

    def apply(self, command: object) -> Result:
        """Apply one command. A refusal is a result, not an exception."""
        request = parse_or_refuse(command, imported=False)
        return self._submit([request])[0] if isinstance(request, Request) else request

    def apply_many(self, commands: Iterable[object]) -> list[Result]:
        """Like `apply` on each in turn, with one flush for every thousand."""
        return self._apply_all([parse_or_refuse(command, imported=False) for command in commands])

    def import_many(self, commands: Iterable[object]) -> list[Result]:
        """`apply_many` for history: each command also has `at`, which serves as the clock."""
        return self._apply_all([parse_or_refuse(command, imported=True) for command in commands])

    async def apply_async(self, command: object) -> Result:
        """`apply` without blocking the event loop. A cancelled call may still take effect."""
        request = parse_or_refuse(command, imported=False)
        return (await self._submit_async([request]))[0] if isinstance(request, Request) else request

    async def apply_many_async(self, commands: Iterable[object]) -> list[Result]:
        """`apply_many` without blocking the event loop."""
        return await self.submit_async(
            [parse_or_refuse(command, imported=False) for command in commands]
        )

    def intent(self, effect: str) -> dict[str, Any] | None:
        """The arguments of a promoted effect's call, or None if its ticket had no intent."""
        return self.look_up(lookups.intent, effect=effect)

    def hold_arguments(self, hold: str) -> dict[str, Any] | None:
        """The private arguments that place a hold. They can be read while its ticket is live."""
        return self.look_up(lookups.hold_arguments, hold=hold)

    def result(self, ticket: str, *, allow_stale: bool = False) -> FetchedResult:
        """A promoted ticket's stored result, with its provenance."""
        return self.look_up(lookups.result, ticket=ticket, allow_stale=allow_stale)

    def result_to_validate(self, ticket: str, generation: int) -> FetchedResult:
        """For a validator: the stored result of a ticket that is PREPARED."""
        return self.look_up(lookups.result_to_validate, ticket=ticket, generation=generation)

    def observe(self, observation: Observation) -> None:
        """Record the observation within a second, in a batch. A crash can lose it."""
        self._observer.add(observation)

    def look_up[T](
        self, lookup: Callable[..., T], caller: Caller | None = None, /, **terms: Any
    ) -> T:
        """For specledger's own use: the answer to one of `ledger.reads.lookups`."""
        return self._engine.look_up(lookup, terms, caller)

    def ask[**P, T](
        self, question: Callable[Concatenate[State, P], T], /, *terms: P.args, **named: P.kwargs
    ) -> T:
        """For specledger's own use: the answer to one of `ledger.reads.questions`."""
        return self._engine.read_state(lambda state: question(state, *terms, **named))

    def check_writable(self) -> None:
        """For specledger's own use: raise Unavailable if a command could not be recorded now."""
        self._engine.check_writable()

    async def submit_async(
        self, parsed: list[Request | Result], *, is_urgent: bool = False
    ) -> list[Result]:
        """For specledger's own use: apply parsed commands, and pass refusals through in place.

        Urgent commands have a line of their own, and so join the very next commit.
        """
        requests = _requests_among(parsed)
        return _in_place(parsed, await self._submit_async(requests, is_urgent) if requests else [])

    def close(self) -> None:
        for finish in self.before_close.copy():
            finish()
        self.backlog.close()
        self._observer.close()
        self.habits.close()
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _catching_up(self) -> Self:
        self.backlog.write_out_soon()
        return self

    @cached_property
    def _async(self) -> AsyncCommit:
        return AsyncCommit(self._engine.submit)

    @cached_property
    def _urgent(self) -> AsyncCommit:
        return AsyncCommit(self._engine.submit)

    def _apply_all(self, parsed: list[Request | Result]) -> list[Result]:
        return _in_place(parsed, self._submit(_requests_among(parsed)))

    def _submit(self, requests: list[Request]) -> list[Result]:
        results = self._engine.submit(requests)
        return self._engine.finish_erasures(results) if _has_erasure(results) else results

    async def _submit_async(self, requests: list[Request], is_urgent: bool = False) -> list[Result]:
        results = await (self._urgent if is_urgent else self._async).submit(requests)
        if _has_erasure(results):
            return await asyncio.to_thread(self._engine.finish_erasures, results)
        return results


def _has_erasure(results: list[Result]) -> bool:
    """A replay counts too: the first try may have stopped between its commit and its scrub."""
    return any(map(contains, results, repeat("erased")))


def _requests_among(parsed: list[Request | Result]) -> list[Request]:
    return [item for item in parsed if isinstance(item, Request)]


def _in_place(parsed: list[Request | Result], results: list[Result]) -> list[Result]:
    if len(results) == len(parsed):
        return results
    in_turn = iter(results)
    return [next(in_turn) if isinstance(item, Request) else item for item in parsed]


def os_user() -> str:
    # The name is not read from the environment, where anyone can claim any name.
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid:{os.getuid()}"
