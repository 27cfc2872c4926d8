"""A rule names a tool, and a source for each of its arguments."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import islice, product
from typing import Any, NamedTuple

import msgspec

from speculation.learning.sources import USER, Place, Source, Sources, Value, is_field

# These say nothing about a user, so a rule can hold them.
CONSTANT = "(always)"
_CONSTANTS: dict[str, Value] = {
    "true": (bool, True),
    "false": (bool, False),
    "null": (type(None), None),
}

_ARGUMENTS_MAX = 8
_SOURCES_PER_ARGUMENT = 6
_RULES_PER_CALL = 48
_CHOICES_MAX = 24

# An argument's name, and then the names within it if it is an object.
type Slot = tuple[str, ...]
# A call's arguments, in the order of their slots.
type Arguments = tuple[tuple[Slot, Value], ...]


class Rule(msgspec.Struct, frozen=True, cache_hash=True):
    tool: str
    sources: tuple[tuple[Slot, Source], ...]

    @property
    def digest(self) -> str:
        return sha256(msgspec.json.encode(self)).hexdigest()[:16]


class Binding(NamedTuple):
    arguments: Arguments
    # The latest event that gave one of them.
    event: int


def short_name(tool: str) -> str:
    """`shop.get_order@1` and `mcp__shop__get_order` are both `get_order`."""
    name = tool.partition("@")[0].rpartition(".")[2].rpartition("__")[2] or tool
    return name[:100].encode(errors="replace").decode()


def flattened(arguments: dict[str, Any]) -> Arguments | None:
    """None unless the arguments are JSON's own types, since a guess could not be the same call."""
    if not all(map(is_field, arguments)):
        return None
    slots: list[tuple[Slot, Value]] = []
    # The order of an object's fields is kept, since a tool may mind it.
    waiting: list[tuple[Slot, Any]] = [
        ((n,), arguments[n]) for n in sorted(arguments, reverse=True)
    ]
    while waiting and len(waiting) + len(slots) <= _ARGUMENTS_MAX:
        slot, value = waiting.pop()
        if type(value) is dict and value and len(slot) < 4 and all(map(is_field, value)):
            waiting += (((*slot, name), item) for name, item in reversed(value.items()))
        elif type(value) is list and all(type(item) in (str, int) for item in value):
            slots.append((slot, (list, json.dumps(value))))
        elif value is None or type(value) in (str, int, float, bool):
            slots.append((slot, (type(value), value)))
        else:
            return None
    return None if waiting else tuple(slots)


def unflattened(arguments: Arguments) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for slot, (kind, value) in arguments:
        within = whole
        for name in slot[:-1]:
            within = within.setdefault(name, {})
        within[slot[-1]] = json.loads(value) if kind is list else value
    return whole


def explanations(tool: str, arguments: Arguments, seen: Sources) -> Iterator[tuple[Rule, int]]:
    """The rules that could have made this call, each with the latest event that it drew on."""
    choices = []
    for slot, value in arguments:
        constants = {Source(CONSTANT, name): 0 for name in _CONSTANTS if _CONSTANTS[name] == value}
        newest_first = sorted((constants or seen.of(value)).items(), key=lambda pair: -pair[1])
        choices.append([(slot, *each) for each in newest_first[:_SOURCES_PER_ARGUMENT]])
    # Arguments that could have come together most likely did.
    by_spread = defaultdict(list)
    for chosen in islice(product(*choices), 1_000):
        by_spread[len({event for _, _, event in chosen})].append(chosen)
    for chosen in by_spread[min(by_spread, default=0)][:_RULES_PER_CALL]:
        rule = Rule(tool, tuple((slot, source) for slot, source, _ in chosen))
        yield rule, max((event for _, _, event in chosen), default=0)


def bindings(rule: Rule, seen: Sources) -> list[Binding]:
    """The calls that the rule makes of what has been seen, the newest and first-listed first."""
    groups = defaultdict(list)
    for slot, source in rule.sources:
        # The user may give each argument in another message.
        group = source if source.origin in (USER, CONSTANT) else source.origin
        groups[group].append((slot, source))
    choices = [list(islice(_choices(each, seen), _CHOICES_MAX)) for each in groups.values()]
    made = choices[0] if len(choices) == 1 else _combined(choices, rule)
    differing = [n for n, (_, source) in enumerate(rule.sources) if source.origin != CONSTANT]
    # One value for two arguments, as in "from A to A", is seldom meant.
    return [b for b in made if len({b.arguments[n][1] for n in differing}) == len(differing)]


def _combined(choices: list[list[Binding]], rule: Rule) -> list[Binding]:
    width = 4 if len(choices) < 4 else 2
    made = []
    for ranks in sorted(product(*(range(len(each[:width])) for each in choices)), key=sum):
        parts = [each[rank] for each, rank in zip(choices, ranks, strict=True)]
        values = dict(pair for part in parts for pair in part.arguments)
        arguments = tuple((slot, values[slot]) for slot, _ in rule.sources)
        made.append(Binding(arguments, max((part.event for part in parts), default=0)))
        if len(made) == _CHOICES_MAX:
            break
    return made


def _choices(group: Sequence[tuple[Slot, Source]], seen: Sources) -> Iterator[Binding]:
    """Arguments that have one origin come from one event, and from one item of each list."""
    slots, sources = zip(*group, strict=True)
    if sources[0].origin == CONSTANT:
        yield Binding(tuple((slot, _CONSTANTS[sources[0].path]) for slot in slots), 0)
        return
    by_event = [dict(seen.sightings.get(source, ())) for source in sources]
    made = set()
    for event in by_event[0]:
        if all(event in each for each in by_event):
            facts = [each[event] for each in by_event]
            for values in _in_turn(facts[0], len(slots)) if _is_one(sources) else _joined(facts):
                if values not in made:
                    made.add(values)
                    yield Binding(tuple(zip(slots, values, strict=True)), event)


def _is_one(sources: Sequence[Source]) -> bool:
    return len(set(sources)) == 1


def _in_turn(facts: list[tuple[Place, Value]], count: int) -> Iterator[tuple[Value, ...]]:
    """Neighbours in one source, as in "from A to B", in either order."""
    values = list(dict.fromkeys(value for _, value in facts))
    runs = [tuple(values[start : start + count]) for start in range(len(values) - count + 1)]
    yield from runs
    yield from (run[::-1] for run in runs if count > 1)


def _joined(facts: Sequence[list[tuple[Place, Value]]]) -> Iterator[tuple[Value, ...]]:
    rows: list[tuple[tuple[Value, ...], dict[str, int]]] = [((), {})]
    for column in facts:
        longer = (
            ((*values, value), place | dict(own))
            for values, place in rows
            for own, value in column[: 2 * _CHOICES_MAX]
            if all(place.get(path, index) == index for path, index in own)
        )
        rows = list(islice(longer, 2 * _CHOICES_MAX))
    return (values for values, _ in rows)
