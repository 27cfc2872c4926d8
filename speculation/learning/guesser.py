"""Follows one conversation, learns from it, and says which calls are likely to come next.

After each event, every rule makes its calls of what has been seen. Each of those is a trial, which
is right if the model soon makes that call. A trial runs nothing, so all of them are scored.
"""

from collections import defaultdict, deque
from collections.abc import Container, Iterator
from operator import attrgetter, itemgetter
from typing import Any, Literal, NamedTuple

from speculation.learning.habits import Case, Habits
from speculation.learning.rules import (
    Arguments,
    Binding,
    Rule,
    bindings,
    explanations,
    flattened,
    unflattened,
)
from speculation.learning.sources import USER, Source, Sources

# A trial stays open for this many events.
_HORIZON = 2
_RANKS = 6
# A call with more explanations than this is no reason to try any of them before it is proven.
_EXPLANATIONS_FEW = 4
_REMEMBERED = 10_000
_START = "(start)"

type _Call = tuple[str, Arguments]


class Candidate(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    chance: float


class Guesser:
    def __init__(self, habits: Habits, tools: Container[str]) -> None:
        """Only calls of `tools` are learned. What any tool takes and gives can be a source."""
        self._habits, self._tools, self._seen = habits, tools, Sources()
        self._event, self._calls, self._after = 0, 0, _START
        self._made: dict[_Call, None] = {}
        self._called: set[str] = set()
        # The rules that are unproven, and so are known only here. Rules go by their digests.
        self._hunches: dict[str, Rule] = {}
        self._explained: dict[tuple[str, int | _Call], None] = {}
        self._bound: dict[str, list[Binding]] = {}
        # The number and the arguments of the latest call that each rule got right.
        self._last_right: dict[str, tuple[int, Arguments]] = {}
        # The open trials of each recent event, by their calls.
        self._trials: deque[dict[_Call, list[tuple[str, Case]]]] = deque()
        self._chances: dict[_Call, float] = {}

    def begin(self) -> None:
        """Call it again if the tools come late. It does nothing once something has happened."""
        if not (self._event or self._calls):
            self._trials.clear()
            self._open_trials(_START, set())

    def heard(self, text: str) -> None:
        self._event += 1
        self._open_trials(USER, self._seen.add_words(self._event, text))

    def asked(self, tool: str, arguments: dict[str, Any]) -> None:
        self._calls += 1
        if tool not in self._tools or (flat := flattened(arguments)) is None:
            return
        call = tool, flat
        for trials in self._trials:
            for trial in trials.pop(call, ()):
                self._habits.note(trial, 1, 1)
        self._explain(call)
        self._called.add(tool)
        _remember(self._made, call)
        self._chances.pop(call, None)

    def returned(self, tool: str, arguments: dict[str, Any], output: object) -> None:
        self._event += 1
        self._open_trials(tool, self._seen.add_call(self._event, tool, arguments, output))

    def recall_words(self, text: str) -> None:
        """What is recalled can be guessed from, and opens no trials: it was scored at the time."""
        self._seen.add_words(self._recall(), text)

    def recall_call(self, tool: str, arguments: dict[str, Any], output: object) -> None:
        self._seen.add_call(self._recall(), tool, arguments, output)
        self._called.add(tool)
        if (flat := flattened(arguments)) is not None:
            _remember(self._made, (tool, flat))

    def end(self) -> None:
        while self._trials:
            self._close_oldest()

    def likely(self, chance_min: float) -> Iterator[Candidate]:
        """The likeliest first."""
        likely = [pair for pair in self._chances.items() if pair[1] >= chance_min]
        for (tool, arguments), chance in sorted(likely, key=itemgetter(1), reverse=True):
            yield Candidate(tool, unflattened(arguments), chance)

    def _recall(self) -> int:
        """The number of the recalled event. This was not the conversation's start after all."""
        self._trials.clear()
        self._bound, self._chances = {}, {}
        self._event += 1
        return self._event

    def _explain(self, call: _Call) -> None:
        tool, arguments = call
        found = list(explanations(tool, arguments, self._seen))
        for rule, event in found:
            digest = rule.digest
            # The same output, read again, is no more proof that its keys are fields.
            if (digest, event) not in self._explained and (digest, call) not in self._explained:
                _remember(self._explained, (digest, call))
                _remember(self._explained, (digest, event))
                self._habits.note_explanation(rule, digest)
                if len(found) <= _EXPLANATIONS_FEW and digest not in self._bound:
                    _remember(self._hunches, digest, rule, most=100)
                    rank = -1 if call in self._made else 0
                    self._habits.note((digest, self._case(rule, rank, event, "never")), 1, 1)
                    self._bound[digest] = bindings(rule, self._seen)
        for digest, rule in self._rules():
            bound = self._bound.get(digest, ()) if rule.tool == tool else ()
            if any(each.arguments == arguments for each in bound):
                self._last_right[digest] = self._calls, arguments

    def _rules(self) -> list[tuple[str, Rule]]:
        known = {**self._hunches, **self._habits.best_rules()}
        return [(digest, rule) for digest, rule in known.items() if rule.tool in self._tools]

    def _open_trials(self, after: str, changed: set[Source]) -> None:
        if len(self._trials) == _HORIZON:
            self._close_oldest()
        trials: defaultdict[_Call, list[tuple[str, Case]]] = defaultdict(list)
        self._trials.append(trials)
        self._chances, self._after = {}, after
        before, self._bound = self._bound, {}
        for digest, rule in self._rules():
            is_stale = digest not in before or any(pair[1] in changed for pair in rule.sources)
            self._bound[digest] = bindings(rule, self._seen) if is_stale else before[digest]
            for call, case in self._calls_of(rule, digest):
                trials[call].append((digest, case))
                chance = self._habits.chance(digest, case)
                self._chances[call] = max(chance, self._chances.get(call, 0))

    def _calls_of(self, rule: Rule, digest: str) -> Iterator[tuple[_Call, Case]]:
        bound = self._bound[digest]
        number, latest = self._last_right.get(digest, (None, None))
        was_right: Literal["never", "earlier", "last"] = "never" if number is None else "earlier"
        if number == self._calls:
            was_right, bound = "last", _onward_from(latest, bound)
        rank, has_repeat = 0, False
        for arguments, event in bound:
            if (call := (rule.tool, arguments)) not in self._made:
                yield call, self._case(rule, rank, event, was_right)
                if (rank := rank + 1) == _RANKS:
                    return
            elif not has_repeat:
                has_repeat = True
                yield call, self._case(rule, -1, event, was_right)

    def _case(
        self, rule: Rule, rank: int, event: int, was_right: Literal["never", "earlier", "last"]
    ) -> Case:
        is_new = event == self._event
        return Case(rule.tool, self._after, rank, is_new, was_right, rule.tool in self._called)

    def _close_oldest(self) -> None:
        for trials in self._trials.popleft().values():
            for trial in trials:
                self._habits.note(trial, 1, 0)


def _onward_from(latest: Arguments | None, bound: list[Binding]) -> list[Binding]:
    """A model that works through a list goes on from where it is, in the order that it saw."""
    in_order = sorted(bound, key=attrgetter("event"))
    for number, binding in enumerate(in_order, 1):
        if binding.arguments == latest:
            return in_order[number:] + in_order[:number]
    return bound


def _remember(
    memory: dict[Any, Any], key: object, value: object = None, most: int = _REMEMBERED
) -> None:
    """A conversation can last for days, so the oldest is forgotten."""
    memory[key] = value
    if len(memory) > most:
        del memory[next(iter(memory))]
