"""A server that is a child process."""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Self, cast

from ledger.errors import Unavailable
from speculation.mcp.lines import Lines
from speculation.mcp.messages import Message
lazy from speculation.mcp.link import Receiver

# The ledger's credentials, which would let the server write to the log that records it.
_WITHHELD_VARIABLES = (
    "SPECLEDGER_TOKEN", "SPECLEDGER_STORE", "SPECLEDGER_KAFKA_PASSWORD",
    "SPECLEDGER_KAFKA_REGISTRY_PASSWORD",
)  # fmt: skip
_EXIT_SECONDS = 2
# The SDKs' clients kill a proxy 2 s after their SIGTERM, and it must have ended its child by then.
_TERMINATE_SECONDS = 1
_LAST_OUTPUT_SECONDS = 0.5
_STDIN, _STDOUT = 0, 1


class StdioLink(asyncio.SubprocessProtocol):
    def __init__(self, receive: Receiver) -> None:
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[int] = self._loop.create_future()
        self._receive, self._lines = receive, Lines()
        self._has_output_ended = self._has_outstayed = False

    @classmethod
    async def start(cls, command: Sequence[str], receive: Receiver) -> Self:
        environment = {k: v for k, v in os.environ.items() if k not in _WITHHELD_VARIABLES}
        try:
            # In a group of its own, so that what a launcher such as npx starts can be ended too.
            _, link = await asyncio.get_running_loop().subprocess_exec(
                lambda: cls(receive), *command, stderr=None, env=environment, start_new_session=True
            )
        except OSError as error:
            raise Unavailable(f"cannot start {command[0]}: {error.strerror}") from None
        return link

    def send(self, message: Message, *, is_ordered: bool = True) -> None:
        if not self._input.is_closing():
            self._input.write(message.line + b"\n")

    def end_input(self) -> None:
        self._input.close()

    def terminate(self) -> None:
        if not self.ended.done():
            self._signal(signal.SIGTERM)
            self._loop.call_later(_TERMINATE_SECONDS, self._kill)

    async def close(self) -> None:
        try:
            self.end_input()
            await asyncio.wait([self.ended], timeout=_EXIT_SECONDS)
            self._has_outstayed = not self.ended.done()
            self.terminate()
            await asyncio.wait([self.ended], timeout=_TERMINATE_SECONDS + _EXIT_SECONDS)
        finally:
            self._kill()
            self._process.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._input = cast(asyncio.WriteTransport, self._process.get_pipe_transport(_STDIN))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        for line in self._lines.feed(data):
            message = Message.read(line)
            if message.fields or message.is_batch:
                self._receive(message, None)
            elif line.strip():  # Such as a banner.
                print(line.decode(errors="replace"), file=sys.stderr)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == _STDOUT:
            self.pipe_data_received(fd, b"\n")
            self._has_output_ended = True
            if self._process.get_returncode() is None:
                self._loop.call_later(_EXIT_SECONDS, self.terminate)
            else:
                self._end()

    def process_exited(self) -> None:
        # A process that it left behind may keep the pipe open.
        self._loop.call_later(0 if self._has_output_ended else _LAST_OUTPUT_SECONDS, self._end)

    def _end(self) -> None:
        if not self.ended.done():
            self._kill()
            status = self._process.get_returncode() or 0
            if status < 0:
                status = 0 if self._has_outstayed else 128 - status
            self.ended.set_result(status)

    def _kill(self) -> None:
        if not self.ended.done():  # After that, another group may have its id.
            self._signal(signal.SIGKILL)

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.get_pid(), number)
