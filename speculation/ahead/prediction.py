"""Guessing the user's next instruction, and knowing when not to."""

import copy
import logging
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from speculation.ahead.messages import turns_in
from speculation.ahead.shapes import Message, instruction
from speculation.running import invoke

PROMPT = """\
This message is from the application, not from the person you are working with. Do not use any \
tool, and do not carry on with the task.

Write the one instruction that this person is most likely to type next. Go by what they set out to \
do and by where the work now stands, not by what you would advise. Use their wording and their \
language, in 2 to 12 words, as an order to you. It must not be a question, thanks or praise.

Reply with that instruction alone. If no next step is plain, reply with the word NONE."""

UNCACHED_TOKENS_MAX = 10_000
_WORDS = range(2, 13)
_LENGTH_MAX = 200
_REMEMBERED = 1_000
_RATE_GUESSES = 20

_SHORT_ANSWERS = frozenset(
    {"yes", "no", "ok", "okay", "continue", "proceed", "stop", "retry", "undo", "commit", "push"}
)
_FILTERS = {
    "question": re.compile(
        r"[?\uff1f]|^(?:what|why|how|who|which|"
        r"(?:can|could|would|will|did|are) you|is it|should [iw])\b"
    ),
    "praise": re.compile(
        r"\b(?:thanks|thank you|(?:looks?|sounds?) (?:good|great|right|fine)|well done|lgtm|"
        r"(?:good|great|nice) (?:job|work)|makes sense)\b|"
        r"^(?:great|perfect|excellent|awesome|nice|cool)\b"
    ),
    "assistant_voice": re.compile(
        r"^(?:i'll|i will|i've|i have|i'm going|i can|let me|here's|here is|here are|you should|"
        r"you can|you could|you may|you might|sure,|certainly|as an ai|the user)(?!\w)"
    ),
    "not_an_instruction": re.compile(
        r"\n|^[(\[<#*`]|^\w+:\s|^(?:no|nothing to) (?:suggest|predict|guess|next step)"
    ),
}


class Conversation(msgspec.Struct, frozen=True):
    """Where the application stands, at the end of a turn."""

    messages: Sequence[Message]
    # Everything else in the last request, such as `model`, `system` and `tools`.
    parameters: Mapping[str, Any] = {}
    interactive: bool = True
    had_error: bool = False
    planning: bool = False
    approval_pending: bool = False
    question_pending: bool = False
    rate_limited: bool = False
    # The tokens that the next request would pay for in full: the last request's uncached input, and
    # its output.
    uncached_tokens: int = 0

    def continued_with(self, text: str) -> list[Message]:
        """A copy of the messages, and then this one from the user."""
        return [*copy.deepcopy(self.messages), instruction(text, self.messages)]


class Prediction(NamedTuple):
    guess: str | None
    # The reason that there is no guess.
    silence: str | None = None
    tokens: int = 0


class Scored(NamedTuple):
    guess: str
    hit: bool


class Predictor:
    """Guesses the user's next instruction.

    `model(messages, **parameters)` returns the reply's text, or a pair of the text and the tokens
    used. With `shadow`, guesses are made and scored, and nothing runs.
    """

    def __init__(
        self, model: Callable[..., Any], *, enabled: bool = True, shadow: bool = False
    ) -> None:
        self.enabled, self.shadow = enabled, shadow
        self.scored: deque[Scored] = deque(maxlen=_REMEMBERED)
        self._model = model

    @property
    def hit_rate(self) -> float | None:
        """The share of the latest guesses that were hits, or None before any is scored."""
        hits = [each.hit for each in self.scored][-_RATE_GUESSES:]
        return sum(hits) / len(hits) if hits else None

    def score(self, guess: str, hit: bool) -> None:
        self.scored.append(Scored(guess, hit))

    def silence_for(self, conversation: Conversation) -> str | None:
        reasons = {
            "disabled": not self.enabled,
            "not_interactive": not conversation.interactive,
            "too_early": turns_in(conversation.messages) < 2,
            "after_error": conversation.had_error,
            "planning": conversation.planning,
            "approval_pending": conversation.approval_pending,
            "question_pending": conversation.question_pending,
            "rate_limited": conversation.rate_limited,
            "cache_cold": conversation.uncached_tokens > UNCACHED_TOKENS_MAX,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    async def predict(self, conversation: Conversation) -> Prediction:
        if silence := self.silence_for(conversation):
            return Prediction(None, silence)
        # Only a message is added. Any other change would miss the provider's prompt cache.
        messages = conversation.continued_with(PROMPT)
        try:
            reply = await invoke(self._model, messages, **conversation.parameters)
            text, tokens = reply if isinstance(reply, tuple) else (reply, 0)
            guess, tokens = (text or "").strip(), max(int(tokens), 0)
        except Exception as error:
            logging.getLogger("specledger").warning("the predicting model failed: %r", error)
            return Prediction(None, "model_error")
        if len(guess) > 1 and guess[0] + guess[-1] in ('""', "''", "\u201c\u201d"):
            guess = guess[1:-1].strip()
        fault = fault_of(guess)
        return Prediction(None if fault else guess, fault, tokens)


def fault_of(guess: str) -> str | None:
    text = guess.lower().replace("\u2019", "'")
    bare, words = text.rstrip(".!"), len(text.split())
    if bare in ("", "none"):
        return "no_guess"
    if words >= _WORDS.stop or len(text) > _LENGTH_MAX:
        return "too_long"
    fault = next((name for name, pattern in _FILTERS.items() if pattern.search(text)), None)
    is_short = words < _WORDS.start and not (bare in _SHORT_ANSWERS or bare.startswith("/"))
    return fault or ("too_short" if is_short else None)
