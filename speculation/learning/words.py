"""The words of a text that could be arguments, each under the names of its shapes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import lru_cache

_TEXT_LENGTH_MAX = 20_000
_WORD_LENGTH_MAX = 200
_WORD = re.compile(r"[^\s\"'`,;()<>\[\]{}*|!\u2018\u2019\u201c\u201d]+")
_MAILBOX = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}(?=@\w)")
_QUOTED = re.compile(
    r"\"([^\"\n]{1,200})\"|`([^`\n]{1,200})`|\u201c([^\u201d\n]{1,200})\u201d|"
    r"(?<!\w)'([^'\n]{1,200})'(?!\w)"
)
_NAME = re.compile(r"(?<=[\w,] )[A-Z][a-z]+(?: [A-Z][a-z]+)*\b")
_FULL_NAME = re.compile(r"\b([A-Z][a-z]+) ([A-Z][a-z]+)\b(?! [A-Z][a-z])")
_IS_ID = re.compile(r"\d{3}|\w@\w")
_RUN = re.compile(r"[^\W_]+|.")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?:,? (?P<year>\d{4}))?"
_DATES = [
    re.compile(rf"\b{_MONTH} {_DAY}\b{_YEAR}", re.I),
    re.compile(rf"\b{_DAY} (?:of )?{_MONTH}{_YEAR}", re.I),
]


def words_in(text: str) -> Iterator[tuple[str, str | int]]:
    text = text[:_TEXT_LENGTH_MAX]
    for found in (*_WORD.findall(text), *_MAILBOX.findall(text)):
        word = found.rstrip(".:?")
        # A plain word is too common to be worth a guess.
        if word and len(word) <= _WORD_LENGTH_MAX and not (word.isalpha() and word[1:].islower()):
            for shape in _shapes_of(word):
                yield shape, word
            if word.isascii() and (digits := word.removeprefix("#")).isdigit():
                yield f"number of {len(digits)} digits", int(digits)
    for quoted in _QUOTED.findall(text):
        yield "quotation", "".join(quoted)
    for name in _NAME.findall(text):
        yield "name", name


def respelled(text: str) -> Iterator[tuple[str, str]]:
    """What a model makes of words as people type them: `w123` may be `#W123`."""
    text = text[:_TEXT_LENGTH_MAX]
    for found in _WORD.findall(text):
        word = found.rstrip(".:?")
        if len(word) <= _WORD_LENGTH_MAX and _IS_ID.search(word):
            bare = word.removeprefix("#")
            for other in dict.fromkeys((bare, bare.lower(), bare.upper(), f"#{bare.upper()}")):
                if other != word:
                    yield from ((shape, other) for shape in _shapes_of(other)[:1])
    for first, last in _FULL_NAME.findall(text):
        yield from (("first name", first), ("last name", last))


def dates_in(text: str, usual_year: int) -> Iterator[str]:
    """The dates that are spelled out in English, in ISO form."""
    found = (match for pattern in _DATES for match in pattern.finditer(text[:_TEXT_LENGTH_MAX]))
    for match in sorted(found, key=re.Match.start):
        month = _MONTHS.index(match["month"].lower()) + 1
        with suppress(ValueError):
            yield date(int(match["year"] or usual_year), month, int(match["day"])).isoformat()


@lru_cache(maxsize=1_024)
def _shapes_of(word: str) -> tuple[str, ...]:
    """`mia_li_3668` is `a_a_9999`, and is also among the words made of `9_a`."""
    runs = [_shape_of_run(run) for run in _RUN.findall(word)]
    if len(runs) == 1 and len(word) == 1:
        return ()
    return "word like " + "".join(runs)[:40], "word of " + "".join(sorted(set("".join(runs))))


def _shape_of_run(run: str) -> str:
    if not run.isalnum():
        return run if run.isascii() and run.isprintable() else "?"
    if run.isdigit():
        return "9" * len(run)
    return "X" * len(run) if run.isupper() else "a"
