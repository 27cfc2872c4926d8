"""How often each rule has been right. It holds names, paths and counts, and never a value."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from ledger import Ledger
from speculation.learning.rules import Rule

# A key in an output may be a user's value, however much it reads like a field's name. So a rule is
# known only by its digest until it has explained calls from this many different events.
PROOF = 3
_KEY_LENGTH_MAX = 1_000
_PRIOR = 0.05
# How many trials of its own a case needs to count as much as the wider one around it.
_WEIGHT = 1.5


class Case(NamedTuple):
    """The circumstances of a guess."""

    # Its place among the rule's calls that are yet to be made, or -1 for one that has been made.
    rank: int
    # Whether the event just before gave one of its arguments.
    is_new: bool
    # The tool that has just returned, or the user.
    after: str


class Score(NamedTuple):
    tried: int = 0
    right: int = 0


type _Key = tuple[Rule, Case | None] | str


class Habits:
    """One process's copy of the ledger's counts, and what it has yet to add to them."""

    def __init__(self) -> None:
        # The proven rules. It is replaced, never changed, so that a session can see that it grew.
        self.rules: tuple[Rule, ...] = ()
        self._totals: dict[_Key, list[int]] = {}
        self._sums: defaultdict[object, list[int]] = defaultdict(lambda: [0, 0])
        self._stored: dict[str, Score] = {}
        self._unshared: defaultdict[_Key, list[int]] = defaultdict(lambda: [0, 0])
        self._stamp = 0
        self._lock, self._sharing = threading.Lock(), threading.Lock()

    def note_explanation(self, rule: Rule) -> bool:
        """Whether this is the explanation that proves the rule."""
        if (rule, None) in self._totals or len(rule.text) > _KEY_LENGTH_MAX - 200:
            return False
        self._note(digest := rule.digest, 1, 1)
        if is_proven := self._totals.get(digest, [0])[0] >= PROOF:
            self._note((rule, None), 1, 1)
        return is_proven

    def note_trial(self, rule: Rule, case: Case, is_right: bool) -> None:
        self._note((rule, case), 1, is_right)

    def chance(self, rule: Rule, case: Case) -> float:
        chance = _PRIOR
        wider = self._sums.get((rule, case.rank, case.is_new))
        for tried, right in filter(None, (wider, self._totals.get((rule, case)))):
            chance = (right + _WEIGHT * chance) / (tried + _WEIGHT)
        return chance

    def scores(self) -> Iterator[tuple[Rule, Case, Score]]:
        for key, total in self._totals.items():
            if not isinstance(key, str) and key[1] is not None:
                yield key[0], key[1], Score(*total)

    def share(self, ledger: Ledger) -> None:
        """Add our counts to the ledger's, and take in those of other processes."""
        with self._sharing:
            with self._lock:
                sent = {key: Score(*counts) for key, counts in self._unshared.items()}
            if sent:
                ledger.habits.add({_spelled(key): score for key, score in sent.items()})
                self._note_sent(sent)
            news = ledger.habits.read(self._stamp)
            if len(self._stored.keys() | news.counts.keys()) != news.keys:  # Some were dropped.
                news = ledger.habits.read()
                self._start_afresh()
            for text, counts in news.counts.items():
                self._take_in(text, Score(*counts))
            self._stamp = news.stamp

    def _note(self, key: _Key, tried: int, right: int) -> None:
        with self._lock:
            _add(self._unshared[key], tried, right)
            self._count(key, tried, right)

    def _note_sent(self, sent: dict[_Key, Score]) -> None:
        with self._lock:
            for key, (tried, right) in sent.items():
                _add(self._unshared[key], -tried, -right)
                if not self._unshared[key][0]:
                    del self._unshared[key]
                before = self._stored.get(text := _spelled(key), Score())
                self._stored[text] = Score(before.tried + tried, before.right + right)

    def _start_afresh(self) -> None:
        with self._lock:
            self.rules, self._totals, self._stored = (), {}, {}
            self._sums.clear()
            for key, counts in self._unshared.items():
                self._count(key, *counts)

    def _take_in(self, text: str, score: Score) -> None:
        with self._lock:
            before, self._stored[text] = self._stored.get(text, Score()), score
            with suppress(msgspec.DecodeError):  # A later release may count other things.
                key = _DECODER.decode(text) if text.startswith("[") else text
                self._count(key, score.tried - before.tried, score.right - before.right)

    def _count(self, key: _Key, tried: int, right: int) -> None:
        is_new = key not in self._totals
        _add(self._totals.setdefault(key, [0, 0]), tried, right)
        if isinstance(key, str):
            return
        rule, case = key
        if case is not None:
            _add(self._sums[rule, case.rank, case.is_new], tried, right)
        elif is_new:
            self.rules = (*self.rules, rule)


_DECODER = msgspec.json.Decoder(tuple[Rule, Case | None])


def _spelled(key: _Key) -> str:
    return key if isinstance(key, str) else msgspec.json.encode(key).decode()


def _add(counts: list[int], tried: int, right: int) -> None:
    counts[0] += tried
    counts[1] += right
