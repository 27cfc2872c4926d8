"""One sandboxed command, from its start to its end, within its limits."""

import json
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from ledger.errors import BadInput
from speculation.sandbox.descriptors import in_memory, of_process
from speculation.sandbox.errors import CannotIsolate
from speculation.sandbox.layout import inner_program, program
from speculation.sandbox.seccomp import seccomp_filter
from speculation.sandbox.trace import Trace

type Limit = Literal["time", "memory", "processes", "output", "stopped"]

_WATCH_SECONDS = 0.02
_CHUNK_BYTES = 2**16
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
    def __init__(self, scratch: Path, limits: Limits, trace: Trace, stop: threading.Event) -> None:
        self._scratch, self._limits, self._trace, self._stop = scratch, limits, trace, stop
        self._stdout, self._stderr, self._status = bytearray(), bytearray(), bytearray()
        self._limit: Limit | None = None

    def run(self, layout: Sequence[str], command: Sequence[str], input: bytes) -> Ending:
        with ExitStack() as resources:

            def kept(descriptor: int) -> int:
                resources.callback(os.close, descriptor)
                return descriptor

            # A named pipe, since a descriptor that strace inherited would reach the command too.
            os.mkfifo(trace_pipe := self._scratch / "trace")
            resources.callback(trace_pipe.unlink)
            traced = kept(os.open(trace_pipe, os.O_RDWR | os.O_NONBLOCK))
            status, status_writer = map(kept, os.pipe())
            rules = kept(in_memory(seccomp_filter()))
            # In a file, the arguments are not on a command line that others can read.
            settings = kept(in_memory(b"".join(os.fsencode(word) + b"\0" for word in layout)))
            process = subprocess.Popen(
                [
                    *(program("setpriv", "util-linux"), "--pdeathsig", "KILL"),
                    *(program("strace", "strace"), *self._trace.options, "-o", str(trace_pipe)),
                    *(program("bwrap", "bubblewrap 0.11 or later"), "--args", str(settings)),
                    *("--seccomp", str(rules), "--json-status-fd", str(status_writer), "--"),
                    *self._limited(command),
                ],
                stdin=kept(in_memory(input)),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=(rules, settings, status_writer),
                env={},  # The command could read bubblewrap's own environment in /proc.
                start_new_session=True,
            )
            resources.enter_context(process)
            resources.callback(self._kill, process)
            assert process.stdout and process.stderr
            readers: dict[int, Callable[[bytes], object]] = {
                process.stdout.fileno(): lambda chunk: self._keep(self._stdout, chunk),
                process.stderr.fileno(): lambda chunk: self._keep(self._stderr, chunk),
                status: self._status.extend,
                traced: self._trace.feed,
            }
            self._watch(process, kept(of_process(process.pid)), readers)
        return self._ending()

    def _limited(self, command: Sequence[str]) -> list[str]:
        limits = self._limits
        reserve = max(limits.memory_mb * 2**20 * _RESERVE_FACTOR, _RESERVE_BYTES_MIN)
        sizes = (f"--data={reserve}", f"--fsize={limits.file_mb * 2**20}", "--core=0")
        return [inner_program("prlimit", "util-linux"), *sizes, "--", *command]

    def _watch(
        self,
        process: subprocess.Popen[bytes],
        exited: int,
        readers: dict[int, Callable[[bytes], object]],
    ) -> None:
        """Read output and enforce limits until strace ends, after the sandbox's last process."""
        started = checked = time.monotonic()
        with selectors.DefaultSelector() as selector:
            for descriptor in (*readers, exited):
                selector.register(descriptor, selectors.EVENT_READ)
            while True:
                has_ended = process.poll() is not None
                ready = selector.select(0 if has_ended else _WATCH_SECONDS)
                if has_ended and not ready:
                    return
                for key, _ in ready:
                    if key.fd != exited and (chunk := os.read(key.fd, _CHUNK_BYTES)):
                        readers[key.fd](chunk)
                    else:
                        selector.unregister(key.fd)
                if (now := time.monotonic()) - checked >= _WATCH_SECONDS and not has_ended:
                    checked = now
                    self._limit = self._limit or self._passed_limit(now - started)
                if self._limit and not has_ended:
                    self._kill_inside()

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
        tasks, memory = _usage(self._reported("child-pid")) if self._trace.has_started else (0, 0)
        if tasks > self._limits.processes:
            return "processes"
        return "memory" if memory > self._limits.memory_mb * 2**20 else None

    def _kill_inside(self) -> None:
        """Kill the namespace by killing its first process. strace stays, to finish its trace."""
        first = self._reported("child-pid")
        if first is not None and self._reported("exit-code") is None:
            with suppress(ProcessLookupError):
                os.kill(first, signal.SIGKILL)

    def _kill(self, process: subprocess.Popen[bytes]) -> None:
        if process.poll() is None:
            self._kill_inside()
            process.kill()

    def _reported(self, name: str) -> int | None:
        reports = map(json.loads, self._status.split(b"\n")[:-1])
        return next((report[name] for report in reports if name in report), None)

    def _ending(self) -> Ending:
        status = _KILLED if self._limit else self._reported("exit-code")
        if status is None or not (self._limit or self._trace.has_started):
            reason = self._stderr.decode(errors="replace").strip()[-500:]
            raise CannotIsolate(
                f"nothing was run, since the sandbox did not start ({reason}). It needs bubblewrap "
                "0.11 or later, user namespaces, ptrace, and a TMPDIR that can hold an overlay"
            )
        return Ending(status, self._limit, bytes(self._stdout), bytes(self._stderr))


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
