"""Runs every downstream's lane on threads of its own, so that one outage stalls no other."""

import logging
import queue
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from ledger.api import Ledger
from ledger.delivery.courier import PENDING, Courier, Leased
from ledger.delivery.lane import Lane
from ledger.delivery.link import Link
from ledger.delivery.outcomes import Conflict
from ledger.downstream import Refused
from ledger.errors import BrokenLog, Code, Refusal, SpecledgerError
from ledger.home import Home
from ledger.reads import questions
from ledger.settings import Settings
from ledger.state.outbox import Task
from ledger.stores.delivery_errors import ErrorBoard

_logger = logging.getLogger("specledger")


class _Route(NamedTuple):
    name: str
    link: Link
    lane: Lane
    courier: Courier
    threads: ThreadPoolExecutor


class Dispatcher:
    """Driven by one thread, which calls `step` until `waiting` is 0, or for ever."""

    def __init__(self, ledger: Ledger, home: Home, settings: Settings, *, patient: bool) -> None:
        self.done: Counter[str] = Counter()
        self.unbound: dict[str, Task] = {}
        self._ledger, self._home, self._settings, self._patient = ledger, home, settings, patient
        self._names_by_tool = settings.live_downstreams_by_tool()
        self._unbound_tools: set[str] = set()
        self._routes: dict[str, _Route] = {}
        self._outcomes: queue.SimpleQueue[tuple[_Route, Task, Future[bool | Leased]]]
        self._outcomes = queue.SimpleQueue()
        self._errors = ErrorBoard(home)
        failing = set(self._errors.failures)
        for id in failing - ledger.ask(questions.open_deliveries, failing):
            self._errors.clear(id)

    @property
    def waiting(self) -> int:
        return sum(len(route.lane) for route in self._routes.values())

    @property
    def given_up(self) -> dict[str, str]:
        return {
            id: f"{route.name}: {reason}"
            for route in self._routes.values()
            for id, reason in route.lane.given_up.items()
        }

    def connect(self, name: str) -> _Route:
        if name not in self._routes:
            settings = self._settings.downstream(name)
            link = Link.configured(name, settings, self._home)
            self._routes[name] = _Route(
                name,
                link,
                Lane(settings, patient=self._patient),
                Courier(self._ledger, link),
                ThreadPoolExecutor(settings.concurrency, f"specledger-{name}"),
            )
        return self._routes[name]

    def add(self, tasks: Iterable[Task]) -> None:
        # What has failed before goes last, so that it cannot keep the rest from being tried.
        for task in sorted(tasks, key=lambda task: self._errors.failures.get(task.id, 0)):
            name = next(filter(None, map(self._names_by_tool.get, task.tools)), None)
            if name is not None:
                self.connect(name).lane.add(task)
            elif not self._patient:
                self.unbound[task.id] = task
            elif task.tools[0] not in self._unbound_tools:
                self._unbound_tools.add(task.tools[0])
                _logger.warning("no downstream is bound to %s, so its work waits", task.tools[0])

    def step(self, seconds: float) -> None:
        """Start the tasks that are ready, and wait at most `seconds` for one to end."""
        for route in self._routes.values():
            for task in route.lane.take_ready():
                future = route.threads.submit(route.courier.deliver, task)
                future.add_done_callback(partial(self._report, route, task))
        try:
            self._settle(*self._outcomes.get(timeout=seconds))
            while True:
                self._settle(*self._outcomes.get_nowait())
        except queue.Empty:
            pass

    def close(self) -> None:
        """Let the calls in flight end, so that their answers are recorded."""
        for route in self._routes.values():
            route.link.stop_waiting()
        for route in self._routes.values():
            route.threads.shutdown()
        while not self._outcomes.empty():
            self._settle(*self._outcomes.get())
        for route in self._routes.values():
            for id in route.lane.given_up.keys() - self._errors.failures.keys():
                self._errors.post(id, route.name, route.lane.given_up[id], failures=0)
        self._errors.close()

    def _report(self, route: _Route, task: Task, future: Future[bool | Leased]) -> None:
        self._outcomes.put((route, task, future))

    def _settle(self, route: _Route, task: Task, future: Future[bool | Leased]) -> None:
        try:
            outcome = future.result()
        except SpecledgerError as error:
            if not (isinstance(error, Refused) and task.kind == "effect"):
                self._errors.post(task.id, route.name, str(error))
                is_erased = isinstance(error, Refusal) and error.code is Code.ERASED
                answered = is_erased or isinstance(error, Refused | Conflict | BrokenLog)
                route.lane.failed(task.id, str(error), answered=answered)
                return
            _logger.warning("%s refused %s, which has failed: %s", route.name, task.id, error)
            self.done["failed"] += 1
            outcome = True
        else:
            if outcome is PENDING:
                self.done["pending"] += not self._patient
                self._errors.clear(task.id)
                route.lane.pending(task.id)
                return
            if isinstance(outcome, Leased):
                route.lane.leased(task.id, outcome.seconds)
                return
            self.done["released" if task.kind == "release" else "applied"] += outcome
        self._errors.clear(task.id)
        route.lane.finished(task.id, answered=outcome)
