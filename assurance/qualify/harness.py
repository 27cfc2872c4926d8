"""The sandbox's first program: it serves the sinks, and runs one adapter to its last process.

Its standard output is notes, a JSON pair a line. The adapter is given no handle on that.
"""

import asyncio
import ctypes
import json
import os
import subprocess
import sys
import time

from assurance.qualify import canaries, sinks

# How long to watch what a tool leaves running. The tool has failed by then, so this only adds
# detail.
GRACE_SECONDS = 3
_POLL_SECONDS = 0.01
_NOTE_LENGTH_MAX = 300
_SET_CHILD_SUBREAPER = 36


def note(kind: str, text: str) -> None:
    print(json.dumps([kind, text[:_NOTE_LENGTH_MAX]]), flush=True)


async def main(command: list[str]) -> int:
    # Orphans become ours, however they detach. The sandbox would kill them unseen.
    if ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("cannot adopt orphans")
    await sinks.start(note)
    told, telling = os.pipe()
    os.set_blocking(told, False)
    adapter = subprocess.Popen(
        command,
        stdout=sys.stderr,
        pass_fds=[telling],
        env={**os.environ, "QUALIFY_HARNESS_PIPE": str(telling)},
    )
    while adapter.poll() is None:
        _pass_on(told)
        await asyncio.sleep(_POLL_SECONDS)
    _pass_on(told)
    if outlived := _has_children():
        note("process", "a child outlived its parent")
    deadline = time.monotonic() + GRACE_SECONDS
    while _has_children() and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    if _has_children():
        note("unseen", "a child was still running, and was killed")
    if consumed := canaries.ids_consumed(os.environ["QUALIFY_DATABASE"]):
        note("database", f"auto-increment ids consumed: {consumed}")
    note("exit", str(adapter.returncode))
    return 1 if adapter.returncode or outlived else 0


def _pass_on(told: int) -> None:
    """Relay the adapter's lines.

    The adapter shares a process with the tool, so its notes all go under its own heading.
    """
    try:
        lines = os.read(told, 2**16).decode(errors="replace").splitlines()
    except BlockingIOError:
        return
    for line in lines:
        note("adapter", line)


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1:])))
