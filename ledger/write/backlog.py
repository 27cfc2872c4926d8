"""Records of what an agent did while the ledger was down. They wait on disk until it is back."""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from ledger.errors import Code, SpecledgerError
from ledger.home import flush
from ledger.model.results import Result

_SUFFIX = ".jsonl"
_REFUSED_SUFFIX = ".refused"
_RETRY_SECONDS = 1
# So few that their commands share one commit, and nothing comes between a hold and its taking.
_SLIPS_PER_COMMIT = 80
_ESSENTIAL = ("start_call", "issue_direct_hold", "take_hold")
_NOT_RECORDED = (Code.FORBIDDEN, Code.UNAUTHENTICATED)

_logger = logging.getLogger("specledger")


class Slip:
    """One call's commands, in a file that stays locked until the call or its process ends."""

    def __init__(self, folder: Path, on_close: Callable[[], None]) -> None:
        self._folder, self._on_close = folder, on_close
        self._file: BinaryIO | None = None
        self.is_used = False

    def add(self, commands: Iterable[Mapping[str, Any]]) -> None:
        """They are on disk when it returns, or else a warning says that they are lost."""
        self.is_used = True
        try:
            file = self._file = self._file or self._create()
            # As one line, so that a crash leaves all of them or none.
            file.write(msgspec.json.encode(list(commands)) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        except OSError as error:
            _logger.error("a call is not recorded: cannot write in %s: %s", self._folder, error)

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
            self._on_close()

    def _create(self) -> BinaryIO:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._folder / f"{time.time_ns()}-{os.urandom(6).hex()}"
        file = os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        fcntl.flock(file, fcntl.LOCK_EX)
        draft.rename(draft.with_suffix(_SUFFIX))
        flush(self._folder)
        flush(self._folder.parent)
        return file


class Backlog:
    def __init__(self, folder: Path, apply_many: Callable[[list[Any]], list[Result]]) -> None:
        self._folder, self._apply_many = folder, apply_many
        self._closing, self._lock = threading.Event(), threading.Lock()
        self._thread: threading.Thread | None = None
        self._process = os.getpid()

    def new_slip(self) -> Slip:
        return Slip(self._folder, self.write_out_soon)

    def write_out_soon(self) -> None:
        """Keep trying in the background, until nothing waits or the ledger is closed."""
        with self._lock:
            if self._thread is None and not self._closing.is_set() and waiting(self._folder):
                self._thread = threading.Thread(target=self._run, name="specledger", daemon=True)
                self._thread.start()

    def write_out(self) -> None:
        """Record what waits, as far as the ledger answers. Repeating a command is harmless."""
        paths = iter(waiting(self._folder))
        with suppress(OSError, SpecledgerError):
            while (some := list(islice(paths, _SLIPS_PER_COMMIT))) and self._write(some):
                pass

    def close(self) -> None:
        self._closing.set()
        if (thread := self._thread) is not None and os.getpid() == self._process:
            thread.join()

    def _run(self) -> None:
        while True:
            is_last = self._closing.is_set()
            self.write_out()
            with self._lock:
                if is_last or not waiting(self._folder):
                    self._thread = None
                    return
            self._closing.wait(_RETRY_SECONDS)

    def _write(self, paths: list[Path]) -> bool:
        with ExitStack() as held:
            slips = {}
            for path in paths:
                with suppress(FileNotFoundError, BlockingIOError):
                    file = held.enter_context(path.open("rb"))
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    slips[path] = _commands_in(file)
            results = self._apply_many([command for slip in slips.values() for command in slip])
            if any(result.get("code") == Code.UNAVAILABLE for result in results):
                return False
            in_turn = iter(results)
            for path, commands in slips.items():
                _put_away(path, commands, list(islice(in_turn, len(commands))))
        return True


def _put_away(path: Path, commands: list[Any], results: list[Result]) -> None:
    if results and results[0].get("code") in _NOT_RECORDED:
        return  # It is for another token.
    for command, result in zip(commands, results, strict=True):
        if not result["ok"] and (result["code"] == Code.INVALID or command["op"] in _ESSENTIAL):
            kept = path.replace(path.with_suffix(_REFUSED_SUFFIX))
            _logger.error("a call is not recorded (%s): see %s", result["message"], kept)
            return
    path.unlink(missing_ok=True)


def waiting(folder: Path) -> list[Path]:
    """The slips, oldest first."""
    return _listed(folder, _SUFFIX)


def refused(folder: Path) -> list[Path]:
    return _listed(folder, _REFUSED_SUFFIX)


def _listed(folder: Path, suffix: str) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.suffix == suffix)
    except OSError:
        return []


def _commands_in(file: BinaryIO) -> list[Any]:
    commands = []
    for line in file:
        try:
            commands += msgspec.json.decode(line, type=list[Any])
        except msgspec.DecodeError, UnicodeError:
            _logger.warning("%s has a record that was cut short", file.name)
    return commands
