"""How often each rule has been right. It holds names, paths and counts, and never a value."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec

from ledger import Ledger
from speculation.learning.rules import Rule

# A key in an output may be a user's value, however much it reads like a field's name. So a rule is
# kept only as a digest until it has explained calls from this many different events.
_PROOF = 3
_TEXT_LENGTH_MAX = 900
_RULES_PER_TOOL = 16
_PRIOR = 0.05
# How many trials it takes for a count to weigh as much as the estimate that it refines.
_WEIGHT = 8


class Case(NamedTuple):
    """The circumstances in which a rule made a call."""

    tool: str
    # What has just happened: a tool's name, the user, or the start.
    after: str
    # Its place among the rule's calls that the model has yet to make, or -1 if it has made it.
    rank: int
    # Whether what has just happened gave one of its arguments.
    is_new: bool
    # When the rule was last right in this conversation.
    was_right: Literal["never", "earlier", "last"]
    was_tool_called: bool


class Score(NamedTuple):
    tried: int = 0
    right: int = 0


# A rule; a rule's digest and a case; or a name, such as the digest of a rule that is unproven.
type Key = Rule | tuple[str, Case] | str


class Habits:
    """One process's copy of the ledger's counts, and what it has yet to add to them."""

    def __init__(self) -> None:
        # The proven rules, by digest. It is replaced and never changed, so reading needs no lock.
        self.rules: Mapping[str, Rule] = {}
        self._best: dict[str, Rule] | None = None
        # By each key, and by what is wider than it.
        self._totals: dict[object, list[int]] = {}
        self._stored: dict[str, Score] = {}
        self._unshared: defaultdict[Key, list[int]] = defaultdict(lambda: [0, 0])
        self._stamp = 0
        self._lock, self._sharing = threading.Lock(), threading.Lock()

    def note(self, key: Key, tried: int, right: int) -> None:
        with self._lock:
            _add(self._unshared[key], tried, right)
            self._count(key, tried, right)

    def note_explanation(self, rule: Rule, digest: str) -> None:
        if digest not in self.rules:
            self.note(digest, 1, 1)
            if self.score(digest).tried < _PROOF or len(_spelled(rule)) > _TEXT_LENGTH_MAX:
                return
        self.note(rule, 1, 1)

    def best_rules(self) -> dict[str, Rule]:
        """For each tool, those that have explained the most calls. The rest are mostly chance."""
        if (best := self._best) is None:
            best, taken = {}, Counter[str]()
            for digest, rule in sorted(self.rules.items(), key=lambda r: -self.score(r[1]).tried):
                taken[rule.tool] += 1
                if taken[rule.tool] <= _RULES_PER_TOOL:
                    best[digest] = rule
            self._best = best
        return best

    def score(self, key: Key) -> Score:
        return Score(*self._totals.get(key, ()))

    def chance(self, digest: str, case: Case) -> float:
        """A rule's own record in this case is thin, so it starts from two wider ones."""
        of_tool, of_rule = (self._refined(_PRIOR, key) for key in _wider(digest, case))
        return self._refined((of_tool + of_rule) / 2, (digest, case))

    def trials(self) -> Iterator[tuple[str, Case, Score]]:
        for key, total in self._totals.items():
            if type(key) is tuple and type(key[1]) is Case:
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
            if len(self._stored) + len(news.counts.keys() - self._stored) != news.keys:
                news = ledger.habits.read()  # Some were dropped.
                self._start_afresh()
            for text, counts in news.counts.items():
                self._take_in(text, Score(*counts))
            self._stamp = news.stamp

    def _refined(self, estimate: float, key: object) -> float:
        tried, right = self._totals.get(key) or (0, 0)
        return (right + _WEIGHT * estimate) / (tried + _WEIGHT)

    def _note_sent(self, sent: dict[Key, Score]) -> None:
        with self._lock:
            for key, (tried, right) in sent.items():
                _add(self._unshared[key], -tried, -right)
                if not any(self._unshared[key]):
                    del self._unshared[key]
                before = self._stored.get(text := _spelled(key), Score())
                self._stored[text] = Score(before.tried + tried, before.right + right)

    def _start_afresh(self) -> None:
        with self._lock:
            self.rules, self._best, self._totals, self._stored = {}, None, {}, {}
            for key, counts in self._unshared.items():
                self._count(key, *counts)

    def _take_in(self, text: str, score: Score) -> None:
        with self._lock:
            before, self._stored[text] = self._stored.get(text, Score()), score
            with suppress(msgspec.DecodeError):  # A later release may count other things.
                key: Key = _DECODER.decode(text)
                self._count(key, score.tried - before.tried, score.right - before.right)

    def _count(self, key: Key, tried: int, right: int) -> None:
        if isinstance(key, Rule):
            self._best = None
            if key not in self._totals:
                self.rules = {**self.rules, key.digest: key}
        elif isinstance(key, tuple):
            for wider in _wider(*key):
                _add(self._totals.setdefault(wider, [0, 0]), tried, right)
        _add(self._totals.setdefault(key, [0, 0]), tried, right)


_DECODER = msgspec.json.Decoder(Key)


def _wider(digest: str, case: Case) -> tuple[object, object]:
    """The case under any rule, and the rule's case whatever has just happened."""
    return case, (digest, *case[2:])


def _spelled(key: Key) -> str:
    return msgspec.json.encode(key).decode()


def _add(counts: list[int], tried: int, right: int) -> None:
    counts[0] += tried
    counts[1] += right
