"""Follows one conversation, learns from it, and says which calls are likely to come next.

After each event, every rule makes its calls of what has been seen. Each of those is a trial, which
is right if the model soon makes that call. A trial costs nothing, so all of them are scored, and
the likely ones become guesses.
"""

from collections import defaultdict, deque
from typing import Any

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

CHANCE_MIN = 0.3
# A trial stays open for this many events.
_HORIZON = 2
_RANKS = 6
_START = "start"

type _Call = tuple[str, Arguments]


class Guesser:
    def __init__(self, habits: Habits) -> None:
        self._habits, self._seen = habits, Sources()
        self._event = 0
        self._made: set[_Call] = set()
        self._under_way: defaultdict[str, deque[dict[str, Any]]] = defaultdict(deque)
        self._explained: set[tuple[Rule, int]] = set()
        self._bound: dict[Rule, list[Binding]] = {}
        # The open trials of each recent event, by their calls.
        self._trials: deque[dict[_Call, list[tuple[Rule, Case]]]] = deque()
        self._chances: dict[_Call, float] = {}
        self._after = _START

    def begin(self) -> None:
        self._open_trials(_START, set())

    def heard(self, text: str) -> None:
        self._event += 1
        self._open_trials(USER, self._seen.add_words(self._event, text))

    def asked(self, tool: str, arguments: dict[str, Any]) -> None:
        if (flat := flattened(arguments)) is None:
            return
        call = tool, flat
        for trials in self._trials:
            for rule, case in trials.pop(call, ()):
                self._habits.note_trial(rule, case, True)
        for rule, event in explanations(tool, flat, self._seen):
            if (rule, event) not in self._explained:
                self._explained.add((rule, event))
                if self._habits.note_explanation(rule):
                    self._habits.note_trial(rule, Case(0, event == self._event, self._after), True)
        self._made.add(call)
        self._chances.pop(call, None)

    def returned(self, tool: str, arguments: dict[str, Any], output: object) -> None:
        self._event += 1
        self._open_trials(tool, self._seen.add_call(self._event, tool, arguments, output))

    def end(self) -> None:
        while self._trials:
            self._close_oldest()

    def likely(self) -> list[tuple[str, dict[str, Any]]]:
        """Each call's tool and arguments, the likeliest first."""
        calls = sorted(self._chances, key=self._chances.__getitem__, reverse=True)
        return [(tool, unflattened(arguments)) for tool, arguments in calls]

    def _open_trials(self, after: str, changed: set[Source]) -> None:
        if len(self._trials) == _HORIZON:
            self._close_oldest()
        trials: defaultdict[_Call, list[tuple[Rule, Case]]] = defaultdict(list)
        self._trials.append(trials)
        self._chances, self._after = {}, after
        for rule in self._habits.rules:
            if rule not in self._bound or any(source in changed for _, source in rule.sources):
                self._bound[rule] = bindings(rule, self._seen)
            rank = repeats = 0
            for arguments, event in self._bound[rule]:
                call = rule.tool, arguments
                if call in self._made:
                    if (repeats := repeats + 1) > 1:
                        continue
                    case = Case(-1, event == self._event, after)
                else:
                    case, rank = Case(rank, event == self._event, after), rank + 1
                trials[call].append((rule, case))
                if (chance := self._habits.chance(rule, case)) >= self._chances.get(
                    call, CHANCE_MIN
                ):
                    self._chances[call] = chance
                if rank == _RANKS:
                    break

    def _close_oldest(self) -> None:
        for made_by in self._trials.popleft().values():
            for rule, case in made_by:
                self._habits.note_trial(rule, case, False)
