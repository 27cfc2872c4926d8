"""One sandboxed command, from its start to its end, within its limits."""

import os
import selectors
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from ledger.errors import BadInput
from speculation.sandbox.errors import CannotIsolate
from speculation.sandbox.lines import Lines
from speculation.sandbox.remedies import failure_to_start
from speculation.sandbox.shell import Shell
from speculation.sandbox.trace import Trace

type Limit = Literal["time", "memory", "processes", "output", "stopped"]

_WATCH_SECONDS = 0.02
_START_SECONDS = 60
_CHUNK_BYTES = 2**16
# Waking for each line of the trace would slow strace down, and so the command.
_GATHER_SECONDS = 0.0005
_KILLED = 128 + signal.SIGKILL
# The supervisor sees the memory of all processes together, a little late. The kernel holds each
# process to this many times the limit, which leaves room for address space that is never used.
_RESERVE_FACTOR = 4
_RESERVE_BYTES_MIN = 2**30


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    seconds: float = 60
    memory_mb: int = 2_048
    processes: int = 512
    output_bytes: int = 2**20
    file_mb: int = 1_024

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if not 0 < value <= 2**31:
                raise BadInput(f"the limit {name} is above 0 and at most 2^31, not {value}")


class Ending(NamedTuple):
    exit_status: int
    limit: Limit | None
    stdout: bytes
    stderr: bytes


class Supervisor:
    def __init__(self, shell: Shell, limits: Limits, stop: threading.Event) -> None:
        self._shell, self._limits, self._stop = shell, limits, stop
        self._stdout, self._stderr, self._status = bytearray(), bytearray(), bytearray()
        self._limit: Limit | None = None

    def await_start(self) -> None:
        """What bubblewrap does is no command's doing, so its trace is not read."""
        shell, limits = self._shell, self._limits
        lines = Lines(shell, lambda *_: None)
        self._watch(lines, lambda seconds: "time" if seconds > _START_SECONDS else None)
        if not lines.is_marked:
            raise failure_to_start(self._stderr.decode(errors="replace"))
        reserve = max(limits.memory_mb * 2**20 * _RESERVE_FACTOR, _RESERVE_BYTES_MIN)
        shell.limit(reserve, limits.file_mb * 2**20)

    def run(self, command: Sequence[str], input: bytes, trace: Trace) -> Ending:
        self._shell.send(command, input)
        self._watch(lines := Lines(self._shell, trace.read), self._passed_limit)
        lines.finish()
        if not (self._limit or self._status.strip().isdigit()):
            raise CannotIsolate("the sandbox was killed from outside while its command ran")
        status = _KILLED if self._limit else int(self._status)
        return Ending(status, self._limit, bytes(self._stdout), bytes(self._stderr))

    def _watch(self, lines: Lines, passed_limit: Callable[[float], Limit | None]) -> None:
        """Read output and enforce limits until the shell makes its mark, or the sandbox ends."""
        shell = self._shell
        readers: dict[int, Callable[[bytes], object]] = {
            shell.stdout: lambda chunk: self._keep(self._stdout, chunk),
            shell.stderr: lambda chunk: self._keep(self._stderr, chunk),
            shell.control.fileno(): self._status.extend,
            shell.trace: lines.feed,
        }
        started = checked = time.monotonic()
        with selectors.PollSelector() as selector:
            for descriptor in (*readers, shell.ended):
                selector.register(descriptor, selectors.EVENT_READ)
            while True:
                is_over = lines.is_marked or shell.has_ended
                ready = selector.select(0 if is_over else _WATCH_SECONDS)
                if is_over and not ready:
                    return
                for key, _ in ready:
                    if key.fd != shell.ended and (chunk := _read(key.fd)):
                        readers[key.fd](chunk)
                    else:
                        selector.unregister(key.fd)
                if (now := time.monotonic()) - checked >= _WATCH_SECONDS and not is_over:
                    checked = now
                    self._limit = self._limit or passed_limit(now - started)
                if self._limit:
                    shell.kill()
                elif not lines.is_marked and [key.fd for key, _ in ready] == [shell.trace]:
                    time.sleep(_GATHER_SECONDS)

    def _keep(self, stream: bytearray, chunk: bytes) -> None:
        room = self._limits.output_bytes - len(self._stdout) - len(self._stderr)
        stream += chunk[:room]
        if len(chunk) > room:
            self._limit = self._limit or "output"

    def _passed_limit(self, seconds: float) -> Limit | None:
        """The limit that the command has passed, if any.

        Processes are counted here, since the kernel's own limit does not bind root.
        """
        if self._stop.is_set():
            return "stopped"
        if seconds > self._limits.seconds:
            return "time"
        tasks, memory = _usage(self._shell.first_process)
        if tasks > self._limits.processes:
            return "processes"
        return "memory" if memory > self._limits.memory_mb * 2**20 else None


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _CHUNK_BYTES)
    except ConnectionResetError:
        return b""


def _usage(first: int | None) -> tuple[int, int]:
    """The threads and the resident bytes of the sandbox's processes, except its process 1."""
    tasks = pages = 0
    with suppress(OSError):
        for process in Path(f"/proc/{first}/root/proc").iterdir():
            if process.name.isdigit() and process.name != "1":
                with suppress(OSError, IndexError):
                    fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
                    tasks, pages = tasks + int(fields[17]), pages + int(fields[21])
    return tasks, pages * os.sysconf("SC_PAGE_SIZE")
