"""Learning from recorded conversations, and saying what has been learned."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from ledger import Ledger
from speculation.learning.guesser import Guesser
from speculation.learning.habits import Habits, Score
from speculation.learning.rules import Rule, short_name
from speculation.learning.sources import USER, Source
from speculation.learning.thrift import USUAL_BAR
from speculation.learning.transcripts import Asked, Happening, Returned, Said


class Lesson(msgspec.Struct):
    tool: str
    # Where each argument comes from.
    arguments: dict[str, str]
    # How many of the model's calls the rule has explained.
    explained: int
    # Its trials in the cases where it is likely enough to be guessed.
    tried: int
    right: int


def learn(ledger: Ledger, conversations: Iterable[list[Happening]]) -> None:
    habits = Habits()
    habits.share(ledger)
    for happenings in conversations:
        tools = {short_name(each.tool) for each in happenings if isinstance(each, Asked)}
        # A rule must also be tried where its tool is never called.
        guesser = Guesser(habits, tools | {rule.tool for rule in habits.rules.values()})
        guesser.begin()
        for happening in happenings:
            match happening:
                case Said(text):
                    guesser.heard(text)
                case Asked(tool, arguments):
                    guesser.asked(short_name(tool), arguments)
                case Returned(tool, arguments, output):
                    guesser.returned(short_name(tool), arguments, output)
        guesser.end()
    habits.share(ledger)


def lessons(ledger: Ledger) -> list[Lesson]:
    """The rules in use, by tool, with the best first."""
    habits = Habits()
    habits.share(ledger)
    scores: defaultdict[str, Score] = defaultdict(Score)
    for digest, case, score in habits.trials():
        if habits.chance(digest, case) >= USUAL_BAR:
            total = scores[digest]
            scores[digest] = Score(total.tried + score.tried, total.right + score.right)
    found = [
        Lesson(rule.tool, _arguments(rule), habits.score(rule).tried, *scores[digest])
        for digest, rule in habits.best_rules().items()
    ]
    return sorted(
        found,
        key=lambda lesson: (lesson.tool, -lesson.right, -lesson.explained, str(lesson.arguments)),
    )


def _arguments(rule: Rule) -> dict[str, str]:
    return {".".join(slot): _told(source) for slot, source in rule.sources}


def _told(source: Source) -> str:
    return f"the user's {source.path}" if source.origin == USER else " ".join(source)
