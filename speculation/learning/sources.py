"""What a conversation has seen so far, by where it was seen.

A source's name has a tool's name and a path, or a shape of word. It never has a value.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, timedelta
from enum import Enum
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from speculation.learning.words import dates_in, respelled, words_in
from speculation.values import encoded_in_part

# No tool can have this name.
USER = "(user)"

# These bound the work that an event costs, however large it is and however long the conversation.
_FACTS_PER_EVENT = 2_000
_NODES_PER_EVENT = 4_000
_EVENTS_PER_SOURCE = 12
_SOURCES_MAX = 2_000
_DEPTH_MAX = 12
_JSON_LENGTH_MAX = 2**20
_VALUE_LENGTH_MAX = 300
_LIST_ITEMS_MAX = 20
_FIELD = re.compile(r"[$@_]*(?:[A-Za-z][A-Za-z_-]{0,39}|[A-Za-z][a-z_-]{2,39}\d)\Z")
_ISO_DATE = re.compile(r"[12]\d{3}-\d\d-\d\d")

# A value with its type, since 1, 1.0 and True are equal. A list or an object stands as its JSON.
type Value = tuple[type, Any]
# Where a value was in each list or map on its path.
type Place = tuple[tuple[str, int], ...]


class Source(NamedTuple):
    # The tool, or the user.
    origin: str
    path: str


class Sighting(NamedTuple):
    event: int
    facts: list[tuple[Place, Value]]


class Sources:
    def __init__(self) -> None:
        # Each source's sightings, newest first.
        self.sightings: dict[Source, deque[Sighting]] = {}
        self._sources_of: defaultdict[Value, dict[Source, int]] = defaultdict(dict)
        self._nodes_left = 0
        self._years: set[int] = set()

    def of(self, value: Value) -> dict[Source, int]:
        """Where the value has been seen, and in which event it was last seen there."""
        return self._sources_of.get(value, {})

    def add_words(self, event: int, text: str) -> set[Source]:
        # A date with no year is in the latest that a tool has named, up to this one.
        now = datetime.now(UTC).year
        year = min(max(self._years, default=now), now)
        dates = (("date", day) for day in dates_in(text, year))
        words = enumerate((*words_in(text), *respelled(text), *dates))
        facts = ((shape, ((shape, n),), (type(word), word)) for n, (shape, word) in words)
        return self._add(event, USER, facts)

    def add_call(self, event: int, tool: str, arguments: object, output: object) -> set[Source]:
        changed = self._add(event, tool, self._facts(arguments, "input", (), _DEPTH_MAX))
        return changed | self._add(event, tool, self._facts(output, "output", (), _DEPTH_MAX))

    def _add(
        self, event: int, origin: str, facts: Iterable[tuple[str, Place, Value]]
    ) -> set[Source]:
        by_path, self._nodes_left = defaultdict(list), _NODES_PER_EVENT
        for path, place, value in islice(facts, _FACTS_PER_EVENT):
            by_path[path].append((place, value))
        changed = set()
        for path, found in by_path.items():
            changed.add(source := Source(origin, path))
            sightings = self.sightings[source] = self.sightings.pop(source, deque())
            sightings.appendleft(Sighting(event, found))
            for _, value in found:
                self._sources_of[value][source] = event
            if len(sightings) > _EVENTS_PER_SOURCE:
                self._forget(source, sightings.pop())
        while len(self.sightings) > _SOURCES_MAX:
            changed.add(stalest := next(iter(self.sightings)))
            for sighting in self.sightings.pop(stalest):
                self._forget(stalest, sighting)
        return changed

    def _forget(self, source: Source, sighting: Sighting) -> None:
        for _, value in sighting.facts:
            if self.of(value).get(source) == sighting.event:
                del self._sources_of[value][source]
                if not self._sources_of[value]:
                    del self._sources_of[value]

    def _facts(
        self, node: object, path: str, place: Place, depth: int
    ) -> Iterator[tuple[str, Place, Value]]:
        self._nodes_left -= 1
        if node is None or isinstance(node, bool) or depth <= 0 or self._nodes_left < 0:
            return
        if type(node) is str:
            yield from self._facts_in_text(node, path, place, depth)
        elif type(node) in (int, float):
            yield path, place, (type(node), node)
        elif isinstance(node, dict):
            yield from self._facts_in_object(node, path, place, depth - 1)
        elif isinstance(node, list | tuple):
            if len(node) <= _LIST_ITEMS_MAX and all(type(item) in (str, int) for item in node):
                yield path, place, (list, json.dumps(node))
            for index, item in enumerate(islice(node, _FACTS_PER_EVENT)):
                yield from self._facts(item, f"{path}[]", (*place, (path, index)), depth - 1)
        else:
            yield from self._facts(_as_plain(node), path, place, depth - 1)

    def _facts_in_text(
        self, text: str, path: str, place: Place, depth: int
    ) -> Iterator[tuple[str, Place, Value]]:
        if text.lstrip().startswith(("{", "[")) and len(text) <= _JSON_LENGTH_MAX:
            self._nodes_left -= len(text) // 500
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                yield from self._facts(msgspec.json.decode(text), path, place, depth - 1)
                return
        if len(text) <= _VALUE_LENGTH_MAX:
            yield path, place, (str, text)
        if day := _day_of(text):
            self._years.add(day.year)
            yield f"{path}, the day after", place, (str, (day + timedelta(1)).isoformat())
        if "\n" in text or text.count(" ") > 1:
            self._nodes_left -= len(text) // 5
            for index, (shape, word) in enumerate(words_in(text)):
                yield f"{path}, {shape}", (*place, (shape, index)), (type(word), word)

    def _facts_in_object(
        self, node: dict[Any, Any], path: str, place: Place, depth: int
    ) -> Iterator[tuple[str, Place, Value]]:
        is_map = _is_map(node)
        for index, (key, item) in enumerate(islice(node.items(), _FACTS_PER_EVENT)):
            if is_map or not is_field(key) or (str, key) in self._sources_of:
                within = (*place, (path, index))
                yield from self._facts(key, f"{path}.<key>", within, depth)
                yield from self._facts(item, f"{path}.*", within, depth)
            else:
                yield from self._facts(item, f"{path}.{key}", place, depth)


def is_field(key: object) -> bool:
    """Whether a key reads as a field's name. Any other may be a user's value."""
    return type(key) is str and _FIELD.match(key) is not None


def _as_plain(node: object) -> object:
    """An object's own fields, one level deep, since it may be very large."""
    if isinstance(node, msgspec.Struct):
        return msgspec.structs.asdict(node)
    if is_dataclass(node):
        return {field.name: getattr(node, field.name, None) for field in fields(node)}
    public = {k: v for k, v in getattr(node, "__dict__", {}).items() if not k.startswith("_")}
    if public and not isinstance(node, UUID | Enum):
        return public
    return msgspec.json.decode(encoded_in_part(node))


def _day_of(text: str) -> date | None:
    if found := _ISO_DATE.match(text):
        with suppress(ValueError):
            return date.fromisoformat(found[0])
    return None


def _is_map(node: dict[Any, Any]) -> bool:
    """Records of one shape, each under a name or an id."""
    first = next(iter(node.values()), None)
    if len(node) < 2 or not isinstance(first, dict):
        return False
    return all(
        isinstance(item, dict) and item.keys() == first.keys() for item in islice(node.values(), 10)
    )
