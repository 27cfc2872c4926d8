"""Playing scripts on a real ledger through two handles, and noticing where it differs."""

from collections.abc import Callable
from contextlib import suppress

from assurance.simulation.ops import moment
from assurance.simulation.records import Rows
from assurance.simulation.script import Commit, Script
from ledger.api import Ledger, PromotionRequest
from ledger.home import Home
from ledger.reads import questions
from ledger.write.engine import LocalEngine
from ledger.write.judge import Judge
from ledger.write.writer import FaultPoint, Faults


class Difference(Exception):
    """`seed` is None when it is not known which seed is at fault."""

    def __init__(self, what: str, seed: int | None = None) -> None:
        super().__init__(what)
        self.seed = seed


class _Crash(BaseException):
    """A simulated crash. It is a BaseException so that no error handler catches it."""


def _raise_crash() -> None:
    raise _Crash


class Stage(Faults):
    def __init__(self, home: Home, crash: Callable[[], None] = _raise_crash) -> None:
        self._home, self._crash = home, crash
        self._commit = Commit(0)
        self._judge = Judge("", lambda: moment(self._commit.clock), self._authorize)
        self._handles: dict[int, Ledger] = {}

    def play(self, script: Script) -> int:
        """Return the log's position before the drain."""
        for commit in script.commits:
            self.commit(commit)
        position = _check_state(self._handle(1), script.rows)
        self.commit(script.drain)
        return position

    def commit(self, commit: Commit) -> None:
        self._commit, self.forces_snapshot = commit, commit.writes_snapshot
        if commit.reopens:
            self._close(commit.handle)
        ledger = self._handle(commit.handle)
        self._judge.actor = commit.actor
        if commit.crash is not None:
            with suppress(_Crash):
                ledger.apply_many(commit.commands)
                raise Difference(f"a commit did not reach {commit.crash}")
            self._close(commit.handle)
            return
        results = ledger.apply_many(commit.commands)
        for command, expected, result in zip(commit.commands, commit.results, results, strict=True):
            if result != expected and expected != {k: result[k] for k in result if k != "message"}:
                raise Difference(f"{command['op']} gave {result}, and the model {expected}")

    def reach(self, point: FaultPoint) -> None:
        if point == self._commit.crash:
            self._crash()

    def close(self) -> None:
        for number in list(self._handles):
            self._close(number)

    def _close(self, number: int) -> None:
        # Closing can write a snapshot, which is not the one that is meant to crash.
        commit, self._commit = self._commit, Commit(self._commit.clock)
        if ledger := self._handles.pop(number, None):
            ledger.close()
        self._commit = commit

    def _handle(self, number: int) -> Ledger:
        if number not in self._handles:
            engine = LocalEngine(self._home, self._judge, self)
            self._handles[number] = Ledger(self._home, engine, has_authorizer=True)
        return self._handles[number]

    def _authorize(self, _: PromotionRequest) -> bool:
        if self._commit.authorizer == "down":
            raise ConnectionError("the authorizer is down")
        return self._commit.authorizer == "yes"


def _check_state(ledger: Ledger, rows: Rows) -> int:
    position, records = ledger.ask(questions.records, rows)
    for (table, id), expected in rows.items():
        if (found := records[table, id]) != expected:
            raise Difference(f"the state has {id} in {table} as {found}, and the model {expected}")
    return position
