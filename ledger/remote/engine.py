"""Carrying out a `Ledger`'s calls through a server."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_type_hints

import msgspec

from ledger.errors import BadInput, Code, Unavailable
from ledger.model.access import Caller
from ledger.model.instants import to_text
from ledger.model.parsing import COMMIT_COMMANDS_MAX, Request
from ledger.model.results import Result, unrecorded
from ledger.remote.habits import RemoteHabits
lazy from ledger.remote.client import Client

_REQUEST_BYTES_MAX = 2 * 2**20


class RemoteEngine:
    def __init__(self, url: str, token: str | None) -> None:
        self._client = Client(url, token)
        self._is_closed = False

    def submit(self, requests: Sequence[Request]) -> list[Result]:
        """Send the commands in order.

        After a request fails, the rest are not sent, since they would take effect out of order.
        """
        self._require_open()
        results: list[Result] = []
        try:
            for path, commands in _in_requests(requests):
                results += self._client.post(path, list[Result], b"[%b]" % b",".join(commands))
                if results[-1].get("code") == Code.UNAVAILABLE:
                    raise Unavailable(results[-1]["message"])
        except Unavailable as error:
            untold = requests[len(results) :]
            results += (unrecorded(r.command.id, Code.UNAVAILABLE, str(error)) for r in untold)
        return results

    def finish_erasures(self, results: list[Result]) -> list[Result]:
        return results  # The server has done that.

    def look_up[T](
        self, lookup: Callable[..., T], terms: dict[str, Any], caller: Caller | None
    ) -> T:
        self._require_open()
        kind: type[T] = get_type_hints(lookup)["return"]
        return self._client.get(f"/v1/{lookup.__name__}", kind, **terms)

    def read_state[T](self, read: Callable[..., T]) -> T:
        raise BadInput(f"this needs the store itself: run it in the home of {self._client.url}")

    def open_habits(self) -> RemoteHabits:
        return RemoteHabits(self._client)

    def check_writable(self) -> None:
        raise BadInput(f"ask {self._client.url} for /readyz")

    def close(self) -> None:
        self._is_closed = True
        self._client.close()

    def _require_open(self) -> None:
        if self._is_closed:
            raise BadInput("this Ledger is closed")


def _in_requests(requests: Sequence[Request]) -> Iterator[tuple[str, list[bytes]]]:
    commands: list[bytes] = []
    size, path = 0, ""
    for request in requests:
        fields = msgspec.to_builtins(request.command)
        if request.imported_at is not None:
            fields["at"] = to_text(request.imported_at)
        if size > _REQUEST_BYTES_MAX or len(commands) == COMMIT_COMMANDS_MAX:
            yield path, commands
            commands, size = [], 0
        path = "/v1/commands" if request.imported_at is None else "/v1/imports"
        commands.append(msgspec.json.encode(fields))
        size += len(commands[-1])
    if commands:
        yield path, commands
