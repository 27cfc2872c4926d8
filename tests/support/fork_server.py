"""Runs `specledger` in a fork of a process that has done the imports, which cost most of a command.

A fork has the caller's arguments, folder and environment. It cannot show a fault in the order of
imports, and all forks share one hash seed.
"""

import atexit
import gc
import importlib
import json
import os
import select
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

lazy import typer.main

lazy from ledger.cli.main import app, main
lazy from ledger.log import catalog

# A fork gets no threads, so these must start none. That rules out Polars, whose import does.
PRELOADED = [
    *("httpcore", "psycopg", "typer._adapters", "ledger.stores.sqlite.writer"),
    *("ledger.api", "ledger.kafka.relay", "ledger.providers.stripe"),
    *("ledgerd.http.server", "ledgerd.status", "ledgerd.worker"),
    *("projections.audit", "projections.evidence.verify", "projections.questions.query"),
    *("reconciliation.reconcile", "assurance.gate"),
]
_NUMBER = struct.Struct("i")


class Forked(subprocess.Popen):
    """A `Popen` for `specledger`. Its options are only those for the three streams."""

    def __init__(self, command, *, stdin=None, stdout=None, stderr=None, text=False):
        super().__init__(command, stdin=stdin, stdout=stdout, stderr=stderr, text=text)

    def _execute_child(self, command, *options):
        """`Popen` calls this with both ends of each stream's pipe, or -1 where it has none."""
        stdin, _, _, stdout, _, stderr = pipes = options[9:15]
        streams = [ours if end < 0 else end for ours, end in enumerate([stdin, stdout, stderr])]
        self._call, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server(), [b"."], [theirs.fileno(), *streams])
        self._close_pipe_fds(*pipes)
        request = [list(map(os.fspath, command)), str(Path.cwd()), dict(os.environ)]
        self._call.sendall(json.dumps(request).encode() + b"\n")
        self.pid = self._receive()

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            answer = select.poll()
            answer.register(self._call, select.POLLIN)
            if not answer.poll(None if timeout is None else max(timeout, 0) * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._call:
                self.returncode = self._receive()
        return self.returncode

    def _receive(self):
        return _NUMBER.unpack(self._call.recv(_NUMBER.size, socket.MSG_WAITALL))[0]


def run_forked(command, input, timeout):
    """Like `subprocess.run`, with the output captured as text."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with Forked(command, text=True, **pipes) as process:
        try:
            printed = process.communicate(input, timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, *printed)


@cache
def _server():
    """One for each process that runs tests. It ends when the socket closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        # Python notes at its start whether `sys.stdout` can seek, so it must be a pipe already.
        command = [sys.executable, "-P", __file__]
        process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _fork_for_each_call():
    """It returns only in a fork, with the descriptors of that fork's call."""
    with socket.socket(fileno=os.dup(0)) as calls:
        while descriptors := socket.recv_fds(calls, 1, 4)[1]:
            if os.fork() == 0:
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    sys.exit()


def _become_command(call, *streams):
    """It returns in a second fork. The first stays to report how that one ends."""
    with socket.socket(fileno=call) as caller, caller.makefile() as requests:
        sys.argv, folder, environment = json.loads(requests.readline())
        if pid := os.fork():
            for descriptor in streams:
                os.close(descriptor)
            with suppress(ConnectionError):
                caller.sendall(_NUMBER.pack(pid))
                caller.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
            os._exit(0)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)


def _run_and_exit():
    """It exits as Python would, but frees no modules, which in a fork costs more than a command."""
    try:
        sys.exit(main())
    except SystemExit as ending:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(ending.code or 0)


def _preload():
    """What each command would do for itself, and no argument or setting can change."""
    for name in PRELOADED:
        importlib.import_module(name)
    for name in catalog.names():
        _ = catalog.schema(name).prefix
    typer.main.get_command = cache(typer.main.get_command)
    typer.main.get_command(app)
    assert len([*Path("/proc/self/task").glob("*")]) <= 1, "an import started a thread"
    gc.freeze()  # Or each fork's collector would touch, and so copy, every page.


if __name__ == "__main__":
    _preload()
    _become_command(*_fork_for_each_call())
    _run_and_exit()
