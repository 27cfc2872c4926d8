"""What every framework's `Prefetch` has: its options, and its runs that are under way."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import TypedDict, Unpack

from ledger import Ledger
from ledger.errors import BadInput
from ledger.inputs.moments import Duration
from ledger.model.ids import new_id
from speculation.adapters.agent_run import AgentRun
from speculation.adapters.hosted import HostedSession
from speculation.loop.session import ToolSession

type Name[Context] = str | Callable[[Context], str]

_logger = logging.getLogger("specledger")


class SessionOptions(TypedDict, total=False):
    ttl: Duration
    budget: int
    concurrency: int
    patience: Duration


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
        self._runs: dict[Hashable, AgentRun] = {}
        self._opening = threading.RLock()
        self._tripped: set[str] = set()
        self._reported: set[str] = set()

    def run_of(
        self,
        key: Hashable,
        context: Context,
        conversation: object,
        on_open: Callable[[HostedSession], object] = lambda _: None,
    ) -> AgentRun:
        """`key` is the framework's own object for one run, so no two runs share a guess."""
        with self._opening:
            if (run := self._runs.get(key)) is None:
                session = self._open(context, conversation)
                self._runs[key] = run = AgentRun(session, self._tripped)
                session.closed.add_done_callback(lambda _: self._runs.pop(key))
                on_open(session)
        return run

    def report_guard(self, guard: object) -> None:
        """Say once why an agent gains nothing."""
        name = guard if isinstance(guard, str) else getattr(guard, "__name__", type(guard).__name__)
        if name not in self._reported:
            self._reported.add(name)
            _logger.warning("no tool is guessed, since %s may refuse or change a call", name)

    def _open(self, context: Context, conversation: object) -> HostedSession:
        principal, run = self._principal, self._run_name
        if run is None:
            run = str(conversation) if conversation else new_id("run")
        acting_for = principal(context) if callable(principal) else principal
        return HostedSession(
            run(context) if callable(run) else run,
            lambda name: self._new_session(run=name, principal=acting_for),
        )
