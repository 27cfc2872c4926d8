"""What a server is, apart from HTTP: one open ledger, and the loops that keep it going."""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import partial

import msgspec

from ledger import Ledger
from ledger.complaints import Complaints, pass_on_warnings
from ledger.errors import Unavailable
from ledger.home import Home
from ledger.settings import load_settings
from ledger.stores.stored_log import StoredLog
from ledgerd import alerts, notes, problems, status
from ledgerd.identities import Identities
from ledgerd.loops import Loop, every
from ledgerd.readiness import Readiness
from ledgerd.tokens import Tokens
from ledgerd.worker import Worker
from projections.audit import Audit, audit
from projections.books import AsOf
lazy from ledger.kafka.address import TopicAddress
lazy from ledger.kafka.relay import Relay, follow

_PROJECT_SECONDS = 5
# Readers catch up on fewer events than this by themselves, sooner than a process could start.
_PROJECT_EVENTS_MIN = 20_000
_PROJECT_SECONDS_MAX = 60
_CHECKPOINT_SECONDS = 60
_DRAIN_SECONDS = 20
# The projector keeps what it has done, so a long catch-up goes on in the next process.
PROCESS_SECONDS_MAX = 600
# An audit that took long is shown again for this many times as long.
_AUDIT_REUSE_FACTOR = 100


class Service:
    def __init__(self, home: Home) -> None:
        settings = load_settings(home)
        self.home, self.log = home, StoredLog(home)
        self.identities = Identities(Tokens(home))
        self.is_draining = False
        # The positions that the relay and the projector have reached, once they are known.
        self.relayed: int | None = None
        self.projected = 0
        self._projected_at, self._signed = 0.0, -1
        self._audit: tuple[Audit, float] | None = None
        self._auditing = threading.Lock()
        self.downstreams = sorted(set(settings.live_downstreams_by_tool().values()))
        self.ledger = Ledger.open(home)
        self.readiness = Readiness(home.path, self.ledger.check_writable, self.log.end)
        with closing(Worker(home, once=False, ledger=self.ledger, sends_alerts=False)):
            pass  # A mistake in the worker's settings stops the server now, not a loop later.
        self.loops = [
            Loop("worker", self._work, notes_often=True),
            Loop("projector", every(_PROJECT_SECONDS, self._project)),
        ]
        if settings.alerts.is_on:
            self.loops.append(Loop("alerts", partial(alerts.keep_sending, home)))
        if home.signing_key.exists():
            self.loops.append(Loop("checkpoints", every(_CHECKPOINT_SECONDS, self._sign)))
        else:
            logging.getLogger("specledger").warning(
                "%s is missing, so this server signs nothing", home.signing_key
            )
        if settings.kafka.servers is not None or settings.kafka.topic is not None:
            connect = partial(Relay, home, TopicAddress.of(settings.kafka))
            reached = partial(setattr, self, "relayed")
            self.relayed = 0
            relay = partial(follow, connect, reached=reached)
            self.loops.append(Loop("relay", relay, notes_often=True))

    def start(self) -> None:
        for loop in self.loops:
            loop.start()

    def close(self) -> None:
        """Stop the loops, the relay last, so that it publishes the other loops' last events."""
        self.readiness.close()
        deadline = time.monotonic() + _DRAIN_SECONDS
        for loop in self.loops:
            loop.stop(max(deadline - time.monotonic(), _DRAIN_SECONDS / 4))
        self.ledger.close()

    def status(self) -> status.Status:
        self.readiness.refresh()
        found = status.status(self.home, self.ledger)
        found.loops = [loop.status() for loop in self.loops]
        found.problems += problems.failing_loops(found.loops)
        if (fault := self.readiness.fault) is not None:
            found.problems.append(problems.cannot_record(fault))
        return found

    def audit(self, as_of: AsOf = None) -> Audit:
        report = audit(self.log, self.home, as_of)
        if as_of is None:
            notes.note_audit(self.home, report)
        return report

    def recent_audit(self) -> Audit:
        with self._auditing:
            if self._audit is None or time.monotonic() > self._audit[1]:
                started = time.monotonic()
                report = self.audit()
                seconds = time.monotonic() - started
                self._audit = (
                    report,
                    time.monotonic() + (seconds > 1) * seconds * _AUDIT_REUSE_FACTOR,
                )
            return self._audit[0]

    def _work(self, stop: threading.Event, complaints: Complaints) -> None:
        Worker(
            self.home, once=False, ledger=self.ledger, complaints=complaints, sends_alerts=False
        ).run(stop)

    def _project(self) -> None:
        behind, waited = self.log.end() - self.projected, time.monotonic() - self._projected_at
        if behind >= _PROJECT_EVENTS_MIN or (behind and waited > _PROJECT_SECONDS_MAX):
            answer = self._run("project", "--once", "--json")
            self.projected = msgspec.json.decode(answer, type=dict[str, int])["position"]
            self._projected_at = time.monotonic()

    def _sign(self) -> None:
        if (end := self.log.end()) != self._signed:
            self._run("checkpoint")
            self._signed = end

    def _run(self, *arguments: str) -> bytes:
        """Run a CLI command in a low-priority process, so that requests do not wait for it."""
        program = ["nice", sys.executable, "-P", "-m", "ledger.cli"]
        command = [*program, "--home", os.fspath(self.home.path)]
        try:
            done = subprocess.run(
                [*command, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=PROCESS_SECONDS_MAX,
            )
        except subprocess.TimeoutExpired:
            raise Unavailable(f"{arguments[0]} took over {PROCESS_SECONDS_MAX:g} s") from None
        if done.returncode:
            words = done.stderr.decode(errors="replace").strip().removeprefix("specledger: ")
            raise Unavailable(words[-500:] or f"{arguments[0]} ended with status {done.returncode}")
        pass_on_warnings(done.stderr)
        return done.stdout
