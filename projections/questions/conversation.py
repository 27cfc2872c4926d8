"""A conversation's story as people read it. Each guess has ten events, which would bury it."""

import msgspec

from ledger.model.ids import is_guess
from projections.questions.excerpt import Row
from projections.questions.story import Story

CONVERSATION_COLUMNS = ("started_at", "tool", "how", "outcome", "error", "reason", "call")
_OF_CALLS = ("callStarted.", "callEnded.", "speculationObserved.")


def condensed(story: Story) -> Story:
    """Without what its `conversation` already tells. Any other story is left as it is."""
    if not story.conversation:
        return story
    return msgspec.structs.replace(
        story,
        tickets=_not_of_guesses(story.tickets),
        decisions=_not_of_guesses(story.decisions),
        promotions=_not_of_guesses(story.promotions),
        calls=[],
        history=[event for event in story.history if not _is_routine(event)],
    )


def _not_of_guesses(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not is_guess(row["run"])]


def _is_routine(event: Row) -> bool:
    if event["type"].startswith("commandRefused."):
        return False
    return event["type"].startswith(_OF_CALLS) or is_guess(event["run"] or "")
