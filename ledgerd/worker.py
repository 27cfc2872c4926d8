"""The worker: records expiries, delivers the outbox, runs scheduled jobs, and sends alerts."""

import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, nullcontext
from functools import partial

import msgspec

from ledger import Ledger
from ledger.complaints import Complaints
from ledger.delivery.dispatcher import Dispatcher
from ledger.errors import Refusal, Unavailable
from ledger.home import Home
from ledger.reads import questions
from ledger.settings import load_settings
from ledger.stores import require_ledger
from ledgerd import alerts
from ledgerd.jobs import JobRunner
from ledgerd.loops import Loop

_POLL_SECONDS = 0.1
_ALERTS_STOP_SECONDS = 5


class Summary(msgspec.Struct):
    expired: int
    released: int
    applied: int
    failed: int
    # Those that a downstream has, and has not finished.
    pending: int
    # Why each delivery was given up, by id.
    undelivered: dict[str, str]
    # How many are waiting for a tool that no downstream is bound to, by tool.
    unbound: dict[str, int]
    # The exit status of each job that ran.
    jobs: dict[str, int]


class Worker:
    """Any number can run on one ledger. With `once`, it does what is due now, or gives up."""

    def __init__(
        self,
        home: Home,
        *,
        once: bool,
        ledger: Ledger | None = None,
        complaints: Complaints | None = None,
        sends_alerts: bool = True,
    ) -> None:
        """A server shares its own `ledger`, so that events are not folded twice."""
        self._complaints = complaints or Complaints()
        require_ledger(home)
        settings = load_settings(home)
        self._home, self._once = home, once
        self._sends_alerts = sends_alerts and settings.alerts.is_on
        self._seen_position = 0
        self._last_origin = sys.maxsize
        self._expired = 0
        with ExitStack() as resources:
            self._ledger = ledger or resources.enter_context(Ledger.open(home))
            self._jobs = resources.enter_context(closing(JobRunner(self._ledger, home, settings)))
            dispatcher = Dispatcher(self._ledger, home, settings, patient=not once)
            self._dispatcher = resources.enter_context(closing(dispatcher))
            for name in set(settings.live_downstreams_by_tool().values()):
                dispatcher.connect(name)
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def run(self, stop: threading.Event) -> Summary:
        with closing(self):
            if self._once:
                self._run_once(stop)
            else:
                self._follow(stop)
        done, unbound = self._dispatcher.done, self._dispatcher.unbound.values()
        return Summary(
            expired=self._expired,
            released=done["released"],
            applied=done["applied"],
            failed=done["failed"],
            pending=done["pending"],
            undelivered=self._dispatcher.given_up,
            unbound=Counter(sorted(task.tools[0] for task in unbound)),
            jobs=self._jobs.exit_statuses,
        )

    def _run_once(self, stop: threading.Event) -> None:
        # It must end even while others keep writing.
        self._last_origin = self._ledger.ask(questions.position)
        self._poll()
        while self._dispatcher.waiting and not stop.is_set():
            self._deliver_for_a_while()
            self._poll()
        # Jobs come last, so that a reconciliation sees what was just delivered.
        with alerts.sending_afterwards(self._home, stop) if self._sends_alerts else nullcontext():
            if not stop.is_set():
                self._jobs.start_due()
            while self._jobs.reap() and not stop.is_set():
                time.sleep(_POLL_SECONDS)

    def _follow(self, stop: threading.Event) -> None:
        if self._sends_alerts:
            # On a thread of its own, so that a slow receiver holds up nothing.
            loop = Loop("alerts", partial(alerts.keep_sending, self._home))
            loop.start()
            self._resources.callback(loop.stop, _ALERTS_STOP_SECONDS)
        while not stop.is_set():
            try:
                self._poll()
                self._jobs.reap()
                self._jobs.start_due()
                self._complaints.note(None)
            except (Unavailable, Refusal) as error:
                self._complaints.note(error)
            self._deliver_for_a_while()

    def _deliver_for_a_while(self) -> None:
        """Until it is time to poll, or sooner if that may bring the next effect of a promotion."""
        dispatcher, deadline = self._dispatcher, time.monotonic() + _POLL_SECONDS
        was_busy = dispatcher.waiting > 0
        while (left := deadline - time.monotonic()) > 0 and (dispatcher.waiting or not was_busy):
            dispatcher.step(left)

    def _poll(self) -> None:
        self._ledger.backlog.write_out()
        if self._ledger.ask(questions.is_expiry_due):
            self._expired += self._ledger.expire().expired
        self._seen_position, tasks = self._ledger.ask(questions.outbox_news, self._seen_position)
        self._dispatcher.add(task for task in tasks if task.origin <= self._last_origin)
