"""Callers that wait at the same time share one commit, and so one flush."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from ledger.errors import BadInput, BrokenLog, Code, Unavailable
from ledger.model.parsing import COMMIT_COMMANDS_MAX, Request
from ledger.model.results import Result, unrecorded
from ledger.write.writer import Writer


class Busy(Exception):
    """Another thread has the writer."""


class _Job:
    __slots__ = ("outcome", "requests")

    def __init__(self, requests: Sequence[Request]) -> None:
        self.requests = requests
        self.outcome: list[Result] | BaseException | None = None


class GroupCommit:
    """Whichever thread has the writer commits for all that are waiting."""

    def __init__(self, writer: Writer) -> None:
        self._writer: Writer | None = writer
        self._waiting: deque[_Job] = deque()
        self._mutex = threading.RLock()  # It knows its owner, which `_leave` needs.
        self._turn_ended = threading.Condition(self._mutex)
        self._is_awaited = False
        self._recent_callers = 0
        self._owner: int | None = None  # The thread that has the writer.
        self._process = os.getpid()

    def submit(self, requests: Sequence[Request]) -> list[Result]:
        """Commit the requests in order.

        After a commit fails, the rest are not tried, since they would take effect out of order.
        """
        results: list[Result] = []
        try:
            for start in range(0, len(requests), COMMIT_COMMANDS_MAX):
                results += self._submit(_Job(requests[start : start + COMMIT_COMMANDS_MAX]))
        except (Unavailable, BrokenLog) as error:
            untold = requests[len(results) :]
            message = f"the log is broken: {error}" if type(error) is BrokenLog else str(error)
            results += (unrecorded(r.command.id, Code.UNAVAILABLE, message) for r in untold)
        return results

    def with_writer[T](self, work: Callable[[Writer], T]) -> T:
        self._check_caller()
        try:
            self._take_turn()
            return work(self._open_writer())
        finally:
            self._leave()

    def check_writable(self) -> None:
        def check(writer: Writer) -> None:
            try:
                writer.check_writable()
            except Unavailable as error:
                self._fail_waiting(error)
                raise

        self.with_writer(check)

    def with_idle_writer[T](self, seconds: float, work: Callable[[Writer], T]) -> T:
        """Raise `Busy` if other threads keep the writer for that long."""
        self._check_caller()
        try:
            if not self._take_turn(deadline=time.monotonic() + seconds):
                raise Busy
            return work(self._open_writer())
        finally:
            self._leave()

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # The locks and connections are the parent's.
        self._check_caller()
        try:
            self._take_turn()
            writer, self._writer = self._writer, None
            if writer is not None:
                writer.close()
        finally:
            self._leave()

    def _submit(self, job: _Job) -> list[Result]:
        self._check_caller()
        self._waiting.append(job)
        while job.outcome is None:
            try:
                if self._take_turn(unless_done=job):
                    self._commit_waiting()
                self._end_turn()
            except BaseException:  # Not `finally`, since Ctrl-C can come within `_end_turn`.
                self._leave()
                raise
        if isinstance(job.outcome, BaseException):
            raise job.outcome
        return job.outcome

    def _take_turn(self, unless_done: _Job | None = None, deadline: float | None = None) -> bool:
        with self._mutex:
            while unless_done is None or unless_done.outcome is None:
                if self._owner is None:
                    self._owner = threading.get_ident()
                    return True
                self._is_awaited = True
                if deadline is None:
                    self._turn_ended.wait()
                elif (left := deadline - time.monotonic()) <= 0 or not self._turn_ended.wait(left):
                    break
        return False

    def _leave(self) -> None:
        """End the turn, even after Ctrl-C, which can leave a lock that `with` has just taken."""
        with suppress(RuntimeError):  # As usual, this thread does not have it.
            self._mutex.release()
        self._end_turn()

    def _end_turn(self) -> None:
        if self._owner == threading.get_ident():
            with self._mutex:
                if self._is_awaited:
                    self._turn_ended.notify_all()
                    self._is_awaited = False
                self._owner = None

    def _commit_waiting(self) -> None:
        jobs: list[_Job] = []
        requests: list[Request] = []
        try:
            self._gather()
            while self._waiting and len(requests) < COMMIT_COMMANDS_MAX:
                jobs.append(self._waiting.popleft())
                requests += jobs[-1].requests
            results = self._open_writer().commit(requests)
            self._recent_callers = len(jobs) + len(self._waiting)
            start = 0
            for job in jobs:
                job.outcome = results[start : start + len(job.requests)]
                start += len(job.requests)
        except Unavailable as error:
            _fail(jobs, error)
            self._fail_waiting(error)
        except Exception as error:
            _fail(jobs, error)
        except BaseException:
            _fail(jobs, Unavailable("the commit was interrupted"))
            raise

    def _fail_waiting(self, error: Unavailable) -> None:
        """The queued callers have waited too, and must not each wait out another timeout."""
        while self._waiting:
            self._waiting.popleft().outcome = error

    def _gather(self) -> None:
        """Yield the GIL, so that threads that were just answered can queue their next commands."""
        seen = 0
        while seen < len(self._waiting) < self._recent_callers:
            seen = len(self._waiting)
            time.sleep(0)

    def _open_writer(self) -> Writer:
        if self._writer is None:
            raise BadInput("this Ledger is closed")
        return self._writer

    def _check_caller(self) -> None:
        if os.getpid() != self._process:
            raise BadInput("a Ledger cannot cross a fork: open one in each process")
        if self._owner == threading.get_ident():
            raise BadInput("a clock or an authorizer cannot call the ledger that is calling it")


def _fail(jobs: list[_Job], error: BaseException) -> None:
    for job in jobs:
        job.outcome = error
