"""The client, on this process's standard input and output.

Threads serve them, since asyncio cannot take a file, and would make a shared terminal non-blocking.
"""

import asyncio
import os
import threading
from contextlib import suppress
from queue import SimpleQueue

from speculation.mcp.lines import Lines

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_READ_BYTES = 2**20


class ClientPipes:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        # None marks the end of each.
        self._incoming: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._outgoing: SimpleQueue[bytes | None] = SimpleQueue()
        self._is_flushed = asyncio.Event()
        self._output = os.dup(_STDOUT)
        os.dup2(_STDERR, _STDOUT)  # A stray `print` must not reach the client.
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True).start()

    async def receive(self) -> bytes | None:
        """The next line, or None once the client has gone."""
        return await self._incoming.get()

    def send(self, line: bytes) -> None:
        self._outgoing.put(line)

    async def flush(self) -> None:
        self._outgoing.put(None)
        await self._is_flushed.wait()

    def _read(self) -> None:
        lines = Lines()
        with suppress(OSError):
            while data := os.read(_STDIN, _READ_BYTES):
                self._hand_over(*lines.feed(data))
        self._hand_over(*lines.feed(b"\n"), None)

    def _write(self) -> None:
        try:
            with os.fdopen(self._output, "wb") as output:
                while (line := self._outgoing.get()) is not None:
                    output.write(line + b"\n")
                    output.flush()
        except OSError:
            self._hand_over(None)
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._is_flushed.set)

    def _hand_over(self, *lines: bytes | None) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            for line in lines:
                if line != b"":
                    self._loop.call_soon_threadsafe(self._incoming.put_nowait, line)
