"""A conversation's messages in no framework's terms, and which of them are news."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Said:
    """The user's words."""

    text: str


@dataclass(frozen=True)
class Replied:
    """The model's answer, after which the user's earlier words are no longer new."""


@dataclass(frozen=True)
class Returned:
    call_id: str
    tool: str
    arguments: dict[str, Any] = field(compare=False)
    contents: object = field(compare=False)


@dataclass(frozen=True)
class Acted:
    """Something that may have written, and that no adapter can wrap, such as a provider's tool."""

    id: Hashable


type Event = Said | Replied | Returned | Acted


class History:
    """Not every framework's messages have ids, so equal events are told apart by their number."""

    def __init__(self) -> None:
        self._seen: Counter[Event] = Counter()

    def is_continued_by(self, events: Iterable[Event]) -> bool:
        return self._seen <= Counter(events)

    def news_in(self, events: Iterable[Event]) -> list[Event]:
        news = []
        counts: Counter[Event] = Counter()
        for event in events:
            counts[event] += 1
            if counts[event] > self._seen[event]:
                news.append(event)
        self._seen |= counts
        return news


def parsed_arguments(arguments: object) -> dict[str, Any] | None:
    """None unless the model gave a JSON object."""
    if isinstance(arguments, str | None):
        try:
            arguments = json.loads(arguments or "{}")
        except ValueError, RecursionError:
            return None
    return arguments if isinstance(arguments, dict) else None
