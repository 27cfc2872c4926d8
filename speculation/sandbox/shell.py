"""A sandbox that stays alive: bubblewrap under strace, around a shell that runs each command.

The shell is process 1, which no command can signal. Its program is unreadable, so the kernel also
keeps commands out of its memory and its descriptors.
"""

import fcntl
import json
import os
import resource
import select
import shlex
import socket
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from speculation.sandbox.descriptors import in_memory, kill_process, of_process
from speculation.sandbox.remedies import program
from speculation.sandbox.seccomp import seccomp_filter

_PROGRAM, _INPUT = "/.sandbox/sh", "/.sandbox/input"
_TRACE_PIPE_BYTES = 2**20
# Its own complaints, such as "Killed", are not the command's. `cd` shows in the trace, and so marks
# the place at which a command starts or has ended.
_START = "exec 3>&2 2>/dev/null; cd .; unset OLDPWD\n"
# Ending is the sure way to be rid of whatever a command has left running.
_RUN = (
    "(exec {words}) <{input} 2>&3 3>&-; echo $? >&0; kill -s 0 -- -1 && exit; cd .; unset OLDPWD\n"
)


class Shell:
    def __init__(self, layout: Sequence[str], tracing: Sequence[str], scratch: Path) -> None:
        self.tracing = tracing
        # Whether process 1 has become the shell, and whether that is ready for commands.
        self.has_started = self.is_ready = False
        self._input, self._reports = scratch / "input", bytearray()
        self._first: int | None = None
        self._handle: int | None = None
        self._input.touch()
        with ExitStack() as resources:
            self._resources = resources
            # A named pipe, since a descriptor that strace inherited would reach the command too.
            os.mkfifo(trace_pipe := scratch / "trace")
            resources.callback(trace_pipe.unlink)
            self.trace = self._kept(os.open(trace_pipe, os.O_RDWR | os.O_NONBLOCK))
            with suppress(PermissionError):
                fcntl.fcntl(self.trace, fcntl.F_SETPIPE_SZ, _TRACE_PIPE_BYTES)
            self.control, theirs = map(resources.enter_context, socket.socketpair())
            self.control.sendall(_START.encode())
            self.stdout, stdout, self.stderr, stderr = map(self._kept, (*os.pipe(), *os.pipe()))
            self._outputs = stdout, stderr
            self._process = self._spawn(layout, ["-o", str(trace_pipe)], theirs)
            # It becomes readable when strace ends, after the sandbox's last process.
            self.ended = self._kept(of_process(self._process.pid))
            self._resources = resources.pop_all()

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    @property
    def first_process(self) -> int | None:
        """The shell's id on the host, once bubblewrap has said it."""
        if self._first is None:
            with suppress(BlockingIOError):
                self._reports += os.read(self._status, 4_096)
            if b"\n" in self._reports:
                self._first = json.loads(self._reports.partition(b"\n")[0])["child-pid"]
                with suppress(ProcessLookupError):
                    self._handle = self._kept(of_process(self._first))
        return self._first

    def limit(self, data_bytes: int, file_bytes: int) -> None:
        assert self.first_process is not None
        limits = {resource.RLIMIT_DATA: data_bytes, resource.RLIMIT_FSIZE: file_bytes}
        for kind, most in (limits | {resource.RLIMIT_CORE: 0}).items():
            if (hard := resource.getrlimit(kind)[1]) != resource.RLIM_INFINITY:
                most = min(most, hard)
            resource.prlimit(self.first_process, kind, (most, most))

    def send(self, command: Sequence[str], input: bytes) -> None:
        if input:
            self._input.write_bytes(input)
        for descriptor in self._outputs:  # The last command may have made them non-blocking.
            fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
        line = _RUN.format(words=shlex.join(command), input=_INPUT if input else "/dev/null")
        with suppress(BrokenPipeError):
            self.control.sendall(os.fsencode(line))

    def kill(self) -> None:
        """Kill the namespace by killing its first process. strace stays, to finish its trace."""
        if self.first_process is None:
            self._process.kill()
        elif self._handle is not None:
            kill_process(self._handle)

    def close(self) -> None:
        with self._resources:
            self._end()

    def _kept(self, descriptor: int) -> int:
        self._resources.callback(os.close, descriptor)
        return descriptor

    def _spawn(
        self, layout: Sequence[str], output: Sequence[str], control: socket.socket
    ) -> subprocess.Popen[bytes]:
        self._status, status_writer = os.pipe()
        os.set_blocking(self._kept(self._status), False)
        with ExitStack() as passed, control:

            def given(descriptor: int) -> str:
                passed.callback(os.close, descriptor)
                descriptors.append(descriptor)
                return str(descriptor)

            descriptors: list[int] = []
            words = [
                *layout,
                *("--json-status-fd", given(status_writer)),
                *("--seccomp", given(in_memory(seccomp_filter()))),
                *("--perms", "0111", "--file", given(in_memory(_shell_program())), _PROGRAM),
                *("--ro-bind", str(self._input), _INPUT, "--remount-ro", "/", "--as-pid-1"),
            ]
            # In a file, the arguments are not on a command line that others can read.
            settings = given(in_memory(b"".join(os.fsencode(word) + b"\0" for word in words)))
            command = [
                *(program("setpriv", "util-linux"), "--pdeathsig", "KILL"),
                *(program("strace", "strace"), *self.tracing, *output),
                *(program("bwrap", "bubblewrap 0.11 or later"), "--args", settings),
                *("--", _PROGRAM, "-s"),
            ]

            def start() -> subprocess.Popen[bytes]:
                return subprocess.Popen(
                    command,
                    stdin=control.fileno(),
                    stdout=self._outputs[0],
                    stderr=self._outputs[1],
                    pass_fds=descriptors,
                    env={},
                    start_new_session=True,
                )

            return _parent_thread(os.getpid()).submit(start).result()

    def _end(self) -> None:
        """Until strace has ended, the overlay may still be mounted. It may have more to write."""
        waiting = select.poll()
        for descriptor in (self.trace, self.ended):
            waiting.register(descriptor, select.POLLIN)
        while not self.has_ended:
            self.kill()
            with suppress(BlockingIOError):
                os.read(self.trace, _TRACE_PIPE_BYTES)
            waiting.poll(1_000)


@cache
def _shell_program() -> bytes:
    return Path("/bin/sh").read_bytes()


@cache
def _parent_thread(process: int) -> ThreadPoolExecutor:
    """The kernel kills a sandbox when the thread that started it ends, so that one must last."""
    return ThreadPoolExecutor(max_workers=1, thread_name_prefix="sandboxes")
