"""The habits of a ledger that a server keeps."""

from itertools import batched

import msgspec

from ledger.model.habits import Counts, HabitCounts
lazy from ledger.remote.client import Client

# So many of the longest keys, with every character escaped, still fit in a request.
_KEYS_AT_ONCE = 500


class RemoteHabits:
    def __init__(self, client: Client) -> None:
        self._client = client

    def add(self, counts: Counts) -> None:
        """A part whose answer is lost is sent again. Counting it twice does a guess little harm."""
        for some in batched(counts.items(), _KEYS_AT_ONCE, strict=False):
            self._client.post("/v1/add_habits", dict[str, bool], msgspec.json.encode(dict(some)))

    def read(self, since: int) -> HabitCounts:
        return self._client.get("/v1/habits", HabitCounts, since=since)

    def forget(self) -> None:
        self._client.post("/v1/forget_habits", dict[str, bool], b"{}")

    def close(self) -> None:
        pass  # The client is the engine's.
