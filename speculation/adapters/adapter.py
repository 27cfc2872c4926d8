"""What every framework's `Prefetch` has: its options, and its runs that are under way."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import NamedTuple, TypedDict, Unpack

from ledger import Ledger
from ledger.errors import BadInput
from ledger.inputs.moments import Duration, milliseconds
from ledger.model.ids import new_id
from speculation.adapters.agent_run import AgentRun
from speculation.adapters.conversations import Conversations
from speculation.adapters.hosted import HostedSession
from speculation.loop.session import ToolSession

type Name[Context] = str | Callable[[Context], str]

_logger = logging.getLogger("specledger")


class SessionOptions(TypedDict, total=False):
    ttl: Duration
    budget: int
    concurrency: int
    patience: Duration


class _Turn(NamedTuple):
    run: AgentRun
    # Its name and its principal, if it has a name by which a next turn can find it.
    conversation: tuple[str, str] | None


class Adapter[Context]:
    def __init__(
        self,
        ledger: Ledger | None,
        *,
        principal: Name[Context],
        run: Name[Context] | None = None,
        harmless: Iterable[type] = (),
        **options: Unpack[SessionOptions],
    ) -> None:
        """`harmless` has the classes of your other hooks that never refuse or change a call."""
        self._principal, self._run_name, self.harmless = principal, run, tuple(harmless)
        if not all(isinstance(each, type) for each in self.harmless):
            raise BadInput(f"`harmless` takes classes, not {self.harmless!r:.60}")
        self._new_session = partial(ToolSession, ledger, **options)
        self._new_session(  # A bad option fails now, rather than in the first conversation.
            run="run" if run is None or callable(run) else run,
            principal="principal" if callable(principal) else principal,
        )
        self._runs: dict[Hashable, _Turn] = {}
        self._conversations = Conversations(milliseconds(options.get("ttl", "1m")) / 1000)
        self._opening = threading.RLock()
        self._tripped: set[str] = set()
        self._reported: set[str] = set()
        self._ledger = ledger

    def run_of(
        self,
        key: Hashable,
        context: Context,
        conversation: object,
        given: object,
        on_open: Callable[[], object] = lambda: None,
    ) -> AgentRun:
        """`key` is the framework's own object for one run. `given` is what its tools can see."""
        with self._opening:
            if key not in self._runs or self._runs[key].run.session.is_closing:
                self.end_run(key, may_rest=False)
                self._runs[key] = self._begin(context, conversation, given)
                on_open()
            return self._runs[key].run

    def end_run(self, key: Hashable, *, may_rest: bool = True) -> HostedSession | None:
        """Gives its session if that is now closing, and not waiting for the next turn."""
        if (turn := self._runs.pop(key, None)) is None:
            return None
        if turn.conversation and self._conversations.end(
            turn.conversation, turn.run if may_rest else None
        ):
            return None
        turn.run.session.close_soon()
        return turn.run.session

    def finish_run(self, key: Hashable) -> None:
        if session := self.end_run(key):
            session.close()

    async def afinish_run(self, key: Hashable, *, may_rest: bool = True) -> None:
        if session := self.end_run(key, may_rest=may_rest):
            await session.aclose()

    def report_guard(self, guard: object) -> None:
        """Say once why an agent gains nothing."""
        name = guard if isinstance(guard, str) else getattr(guard, "__name__", type(guard).__name__)
        if name not in self._reported:
            self._reported.add(name)
            _logger.warning("no tool is guessed, since %s may refuse or change a call", name)

    def _begin(self, context: Context, conversation: object, given: object) -> _Turn:
        principal, name = self._principal, self._run_name or str(conversation or "")
        acting_for = principal(context) if callable(principal) else principal
        run_name = name(context) if callable(name) else name
        named = (run_name, acting_for) if name else None
        if named and (run := self._conversations.begin(named)):
            run.resume(given)
            return _Turn(run, named)
        try:
            session = HostedSession(
                run_name if name else new_id("run"),
                lambda name: self._new_session(run=name, principal=acting_for),
                self._ledger,
            )
        except BaseException:
            if named:
                self._conversations.end(named, None)
            raise
        session.closed.add_done_callback(lambda _: self._forget(session))
        return _Turn(AgentRun(session, self._tripped, given), named)

    def _forget(self, session: HostedSession) -> None:
        """A run that never ends, such as an abandoned stream, goes once its session is idle."""
        for key, turn in self._runs.copy().items():
            if turn.run.session is session:
                self.end_run(key, may_rest=False)
