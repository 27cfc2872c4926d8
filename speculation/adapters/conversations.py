"""A framework makes a run of each turn. A conversation's session rests between them."""

import threading
from collections import Counter
from collections.abc import Hashable

from speculation.adapters.agent_run import AgentRun
from speculation.adapters.session_loop import session_loop

_RESTING_MAX = 1_000


class Conversations:
    def __init__(self, rest_seconds: float) -> None:
        self._rest_seconds, self._lock = rest_seconds, threading.RLock()
        # Each with a token for this rest of it, oldest first.
        self._resting: dict[Hashable, tuple[AgentRun, object]] = {}
        self._under_way: Counter[Hashable] = Counter()
        # Runs that overlap do not see each other's writes, so neither's guesses may outlive it.
        self._overlapping: set[Hashable] = set()

    def begin(self, conversation: Hashable) -> AgentRun | None:
        """The session that the conversation's last turn left, if it is still there."""
        with self._lock:
            if self._under_way[conversation]:
                self._overlapping.add(conversation)
            self._under_way[conversation] += 1
            run, _ = self._resting.pop(conversation, (None, None))
        return None if run is None or run.session.is_closing or run.session.is_inherited else run

    def end(self, conversation: Hashable, run: AgentRun | None) -> bool:
        """Whether the run's session now rests. If not, the caller closes it."""
        with self._lock:
            self._under_way[conversation] -= 1
            is_alone = conversation not in self._overlapping
            if not self._under_way[conversation]:
                del self._under_way[conversation]
                self._overlapping.discard(conversation)
            if run is None or not is_alone:
                return False
            self._resting[conversation] = run, (token := object())
            if len(self._resting) > _RESTING_MAX:
                self._resting.pop(next(iter(self._resting)))[0].session.close_soon()
        loop = session_loop()
        loop.call_soon_threadsafe(
            loop.call_later, self._rest_seconds, self._close, conversation, token
        )
        return True

    def _close(self, conversation: Hashable, token: object) -> None:
        with self._lock:
            if (rest := self._resting.get(conversation)) and rest[1] is token:
                del self._resting[conversation]
                rest[0].session.close_soon()
