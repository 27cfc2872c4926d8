"""`ToolSession`: one conversation's tool calls, with the likely reads started early."""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self

from ledger import Ledger
from ledger.errors import BadInput, Code, SpecledgerError
from ledger.inputs.moments import Duration, milliseconds
from ledger.model.results import require_ok
from speculation.checks import Checks
from speculation.errors import NotAllowed
from speculation.learning.thrift import Thrift
from speculation.logbook import Logbook, new_plan
from speculation.loop.calls import Call
from speculation.loop.doubt import leaves_doubt
from speculation.loop.guess import Unusable
from speculation.loop.guesses import Guesses
from speculation.loop.learner import Learner, shared_by
from speculation.loop.limits import Backoff
from speculation.loop.scores import Scores
from speculation.loop.shadow import Shadow
from speculation.loop.standing import Standing, may_write, standing_of
from speculation.recorder import Recorder, command
from speculation.running import invoke, once_idle, speculating, uninterrupted
from speculation.tickets import Issuer
from speculation.tools import READ_CLASSES, Tool, Work, name_of
from speculation.tracing import Span, span

type Run = Callable[[], Awaitable[Any]]

_POLICY_POLL_SECONDS = 0.5
# A write that was given up on may still land, and a guess made before then would miss it.
_DOUBT_SECONDS = 60


class ToolSession:
    """Runs one conversation's tool calls, and starts its likely reads before the model asks.

    Use it with `async with`, on one event loop.
    """

    def __init__(
        self,
        ledger: Ledger | None,
        *,
        run: str,
        principal: str,
        tools: Iterable[Tool] = (),
        ttl: Duration = timedelta(minutes=1),
        budget: int = 32,
        concurrency: int = 8,
        patience: Duration = timedelta(seconds=2),
    ) -> None:
        plan = new_plan(ledger, run, principal)
        for name, value, least in (("budget", budget, 0), ("concurrency", concurrency, 1)):
            if type(value) is not int or value < least:
                raise BadInput(f"{name} is a whole number from {least}, not {value!r}")
        self._recorder = Recorder(ledger, milliseconds(patience) / 1000)
        self._logbook = Logbook(ledger, self._recorder, plan)
        self._issuer = Issuer(self._logbook, milliseconds(ttl), Checks())
        # The salt of each call's digest, by the id of the call or of its ticket.
        self.salts: Mapping[str, str] = self._logbook.salts
        shared = shared_by(ledger)
        self._backoff, self._scores = shared.backoff, Scores(ledger, run)
        self._own_backoff = Backoff(shared.backoff)
        self._guesses = Guesses(self._issuer, self._scores, self._own_backoff, budget, concurrency)
        self._shadow = Shadow(self._scores, self._issuer.ttl_ms)
        self._thrift = Thrift(shared.habits, self._issuer.ttl_ms / 1000)
        self._learner = Learner(ledger, shared.habits, self._guess)
        self._is_open = False
        self._writes_under_way = 0
        self._unstarted_writes: set[asyncio.Event] = set()
        self._in_doubt_until = 0.0
        self._is_busy = asyncio.Event()
        self._following: asyncio.Task[None] | None = None
        self.offer(tools)

    async def __aenter__(self) -> Self:
        if speculating() or self._following is not None:
            raise BadInput("a ToolSession is entered once, and not within a branch or a guess")
        outlook, _ = await asyncio.gather(
            self._issuer.read_outlook(), self._learner.open(self._recorder.patience_seconds)
        )
        if outlook is not None and outlook.revision:
            self._issuer.plan["revision"] = outlook.revision
        elif outlook is not None:
            await self._claim_run()
        self._following = asyncio.create_task(self._follow_policy())
        self._span = Span("session", run=self._issuer.plan["run"])
        self._is_open = True
        self._learner.begin()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_open = False
        assert self._following is not None
        self._following.cancel()
        await uninterrupted(self._close())

    def heard(self, text: str) -> None:
        """Take note of what the user said. The words are guessed from, and never stored."""
        self._require_open()
        if not isinstance(text, str):
            raise BadInput(f"`heard` takes the user's words as text, not a {type(text).__name__}")
        self._learner.heard(text)

    async def call(
        self, tool: Tool | Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Any:
        """Give a matching guess's output, or else run the call now."""
        if isinstance(tool, Tool):
            if (named := tool.named(*arguments, **keywords)) is not None:
                self._guesses.void_if_from_another_context(Call.of(tool, named))
            return await self.perform(tool, named, tool.normal_call(*arguments, **keywords))
        if not callable(tool):
            raise BadInput(f"`call` takes a tool or a function, not {tool!r:.60}")
        normally = partial(invoke, tool, *arguments, **keywords)
        named = {str(place): value for place, value in enumerate(arguments)} | keywords
        return await self.perform(name_of(tool), named, normally)

    def prefetch(self, tool: Tool, /, *arguments: Any, **keywords: Any) -> None:
        """Add a guess of your own. It runs only if the policy and the limits allow."""
        self._require_open()
        _require_read(tool)
        if (named := tool.named(*arguments, **keywords)) is None:
            raise BadInput(f"those arguments do not fit the parameters of {tool.name}")
        work = tool.work(*arguments, **keywords)
        if self._may_guess(tool):
            self._start(Call.of(tool, copy.deepcopy(named)), work)

    def void(self) -> None:
        """Drop every guess, as after a write that did not go through `call`."""
        self._void(shadow_too=True)

    # `offer` and `perform` are for adapters, whose framework owns the tools and runs them.

    def offer(self, tools: Iterable[Tool]) -> None:
        """Replace the tools that may be guessed."""
        offered = list(tools)
        for tool in offered:
            _require_read(tool)
        self._learner.offer(offered)
        if self._is_open:
            self._learner.begin()

    def recall_words(self, text: str) -> None:
        """`heard`, for an earlier turn: it is guessed from, and not learned from again."""
        self._require_open()
        self._learner.recall_words(text)

    def recall_call(self, tool: Tool | str, arguments: dict[str, Any], contents: object) -> None:
        """A call of an earlier turn, and what the model read of it. Nothing is recorded."""
        self._require_open()
        self._learner.recall_call(tool, arguments, contents)

    async def perform(
        self, tool: Tool | str, arguments: dict[str, Any] | None, normally: Run
    ) -> Any:
        """`call`, where `normally` makes the real call. A tool given by name alone may write."""
        self._require_open()
        self._is_busy.set()
        self._guesses.budget.earn()
        self._learner.asked(tool, arguments or {})
        try:
            with self._span.current_if_no_other():
                output = await self._call(tool, arguments, normally)
        except Exception:
            self._learner.returned(tool, arguments or {}, None)
            raise
        self._learner.returned(tool, arguments or {}, output)
        return output

    async def _call(self, tool: Tool | str, arguments: dict[str, Any] | None, normally: Run) -> Any:
        if isinstance(tool, str):
            with self._writing(voids_shadow=True):
                return await self._run(tool, None, arguments, normally, is_write=True)
        standing, is_write = standing_of(tool, self._issuer), may_write(tool, self._issuer)
        run = partial(self._run, tool.name, tool.digest, arguments, normally, is_write=is_write)
        if arguments is not None and standing is Standing.ALLOWED:
            return await self._read(Call.of(tool, arguments), run)
        call = Call.of(tool, arguments or {})
        is_shadow = arguments is not None and standing is Standing.SHADOW
        guessed_at, asked_at = self._shadow.claim(call), datetime.now(UTC)
        try:
            if not is_write:
                return await run()
            # The estimate is of allowing the tools in shadow, which would then void nothing.
            with self._writing(voids_shadow=not is_shadow):
                return await run()
        finally:
            if is_shadow:
                self._shadow.score(call, guessed_at, asked_at)

    async def _read(self, call: Call, run: Run) -> Any:
        tool = call.tool
        self._thrift.note_read(call)
        if (guess := self._guesses.claim(call)) is not None:
            plan = self._issuer.plan
            with span("call", run=plan["run"], tool=tool.name) as traced:
                self._logbook.link_trace()
                try:
                    output = await self._guesses.use(call, guess)
                except Unusable as why:
                    traced.note(ticket=guess.ticket, outcome="missed", reason=str(why))
                else:
                    traced.note(ticket=guess.ticket, outcome="promoted")
                    return output
        asked_at = datetime.now(UTC)
        try:
            output = await run()
        except Exception:
            self._backoff.note_failure(tool.digest)
            raise
        finally:
            self._scores.not_guessed("normal", call, asked_at)
        self._backoff.seconds[tool.digest] = (datetime.now(UTC) - asked_at).total_seconds()
        for backoff in (self._backoff, self._own_backoff):
            backoff.note_success(tool.digest)
        return output

    async def _run(
        self, name: str, digest: str | None, arguments: object, normally: Run, *, is_write: bool
    ) -> Any:
        """A write is on the record before it runs. No call overtakes one that waits so."""
        earlier, has_started = self._unstarted_writes.copy(), asyncio.Event()
        if is_write:
            self._unstarted_writes.add(has_started)

        async def in_order() -> Any:
            for write in earlier:
                await write.wait()
            has_started.set()
            return await normally()

        try:
            return await self._logbook.call(
                in_order, name, digest, arguments, waits_for="start" if is_write else "neither"
            )
        finally:
            has_started.set()
            self._unstarted_writes.discard(has_started)

    @contextmanager
    def _writing(self, *, voids_shadow: bool) -> Iterator[None]:
        self._void(shadow_too=voids_shadow)
        self._writes_under_way += 1
        with once_idle(self._end_write):
            try:
                yield
            except BaseException as error:
                if leaves_doubt(error):
                    self._in_doubt_until = time.monotonic() + _DOUBT_SECONDS
                raise

    def _void(self, *, shadow_too: bool) -> None:
        self._guesses.void("write")
        self._thrift.void()
        if shadow_too:
            self._shadow.void("write")

    def _end_write(self) -> None:
        self._writes_under_way -= 1

    def _guess(self, tool: Tool, arguments: dict[str, Any], chance: float) -> None:
        # Another application's tool of this name may have taught the rule.
        if not self._may_guess(tool) or (named := tool.named(**arguments)) is None:
            return
        call = Call.of(tool, named)
        if standing_of(tool, self._issuer) is Standing.ALLOWED:
            self._thrift.note_candidate(call, chance)
        if chance >= self._thrift.bar and call not in self._guesses:
            self._start(call, tool.work(**arguments))

    def _may_guess(self, tool: Tool) -> bool:
        self._is_busy.set()
        is_unsettled = self._writes_under_way or time.monotonic() < self._in_doubt_until
        if not self._is_open or is_unsettled or self._recorder.is_offline:
            return False
        return standing_of(tool, self._issuer) is not Standing.BARRED

    def _start(self, call: Call, work: Work) -> None:
        if standing_of(call.tool, self._issuer) is Standing.SHADOW:
            self._shadow.start(call)
        else:
            with self._span.current_if_no_other():
                self._guesses.start(call, work, self._issuer.policy[call.tool.digest])

    async def _follow_policy(self) -> None:
        """While the session is busy, notice a new policy, and a ledger that answers again."""
        probe = command("set_plan", **self._issuer.plan)
        while self._logbook.ledger is not None:
            await asyncio.sleep(_POLICY_POLL_SECONDS)
            await self._is_busy.wait()
            if not self._guesses.are_running:
                self._is_busy.clear()
            policy = self._issuer.policy
            with suppress(SpecledgerError):
                if self._recorder.is_offline and await self._recorder.send(probe) is not None:
                    self._recorder.is_offline = False
                await self._issuer.read_outlook()
            if self._issuer.policy != policy:
                self._guesses.void("new_policy")
                self._learner.guess_again()

    async def _claim_run(self) -> None:
        """Another principal may be opening a run of this name at the same moment."""
        results = await self._recorder.send(command("set_plan", **self._issuer.plan))
        if results and results[0].get("code") == Code.WRONG_PRINCIPAL:
            require_ok(results[0])

    def _require_open(self) -> None:
        if not self._is_open:
            raise BadInput("a ToolSession works only within `async with`")
        if speculating():
            raise NotAllowed("a branch or a guess cannot use the session: it may lose")

    async def _close(self) -> None:
        await self._guesses.close()
        self._shadow.void("not_asked_for")
        await asyncio.gather(self._learner.close(), self._recorder.flush())
        await self._logbook.close()
        self._span.end()


def _require_read(tool: object) -> None:
    if not (isinstance(tool, Tool) and tool.classes == READ_CLASSES):
        what = tool.name if isinstance(tool, Tool) else name_of(tool)
        raise BadInput(f"only a ReadTool can be guessed, and {what} is not one: just `call` it")
