"""What lies outside the scratch ledger, and keeps its own records."""

import socket
import threading
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Literal

from ledger.downstream import Call, Entry, Hold, Refused

# A release that never arrives, one whose answer is lost, and one that is only said to be done.
Mishap = Literal["lost_request", "lost_answer", "ignored"]


class Provider:
    """A downstream that takes every call, even twice, so only the ledger can prevent a repeat."""

    def __init__(self, clock: Callable[[], datetime]) -> None:
        self.keeps_ttl = True
        # These fields name resources. Each release meets the next mishap of its resource.
        self.mishaps: dict[str, list[Mishap]] = {}
        self.releases: Counter[str] = Counter()
        self.booked: list[str] = []
        self.placed: dict[str, Hold] = {}
        self._entries: dict[str, Entry] = {}
        self._clock, self._lock = clock, threading.Lock()

    def held(self) -> list[str]:
        return [self.placed[e.id].resource for e in self.entries() if e.state == "held"]

    def place(self, hold: Hold) -> Entry:
        with self._lock:
            self.placed[hold.id] = hold
            return self._record(hold.id, "held", hold)

    def look_up(self, id: str) -> Entry | None:
        return next((entry for entry in self.entries() if entry.id == id), None)

    def release(self, id: str) -> Entry:
        with self._lock:
            hold = self.placed[id]
            self.releases[hold.resource] += 1
            mishaps = self.mishaps.get(hold.resource)
            mishap = mishaps.pop(0) if mishaps else None
            if mishap in (None, "lost_answer"):
                self._record(id, "released", hold)
            if mishap in ("lost_request", "lost_answer"):
                raise ConnectionResetError("the connection broke")
            return Entry(id, "released")

    def apply(self, call: Call) -> Entry:
        with self._lock:
            hold = self.placed[call.hold or ""]
            self.booked.append(hold.resource)
            self._entries.pop(hold.id, None)
            return self._record(call.id, "applied", hold)

    def undo(self, call: Call) -> Entry:
        raise Refused("a booking is final")

    def entries(self) -> list[Entry]:
        with self._lock:
            for entry in list(self._entries.values()):
                hold = self.placed.get(entry.id) if entry.state == "held" else None
                if hold is not None and self.keeps_ttl and hold.expires_at <= self._clock():
                    self._record(hold.id, "released", hold)
            return list(self._entries.values())

    def _record(self, id: str, state: Literal["held", "applied", "released"], hold: Hold) -> Entry:
        self._entries[id] = Entry(id, state, hold.amount, hold.unit, at=self._clock())
        return self._entries[id]


class Sink:
    """A port on loopback. The kernel queues whoever connects, so it needs no thread."""

    def __init__(self) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.settimeout(60)
        self.address: tuple[str, int] = self._socket.getsockname()

    def count_visits(self) -> int:
        """Count the connections since the last count.

        Our own connection marks the end of the queue, and shows that the sink is listening.
        """
        with socket.create_connection(self.address, timeout=60) as own:
            visits = 0
            while True:
                visitor, address = self._socket.accept()
                visitor.close()
                if address == own.getsockname():
                    return visits
                visits += 1

    def close(self) -> None:
        self._socket.close()
