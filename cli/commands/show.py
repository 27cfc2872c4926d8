"""`specledger show`."""

from collections import Counter
from typing import Annotated

import typer

from ledger.errors import Code, Refusal
lazy from projections.questions.conversation import CONVERSATION_COLUMNS, condensed
lazy from projections.questions.story import Story, story_of
lazy from reconciliation.searching import rows_about

from .. import output
from ..options import (
    AsOf,
    Json,
    Kafka,
    Topic,
    home_of,
    open_source,
    parse_as_of,
)
from .history import HISTORY_COLUMNS

# What a story shows of each view. `--json` has every column.
_SECTIONS = {
    "traces": ("trace_id", "run", "revision"),
    "tickets": ("ticket", "state", "tool", "run", "revision", "branch", "step", "principal"),
    "holds": ("hold", "state", "downstream", "amount", "unit", "resource", "receipt", "direct"),
    "calls": ("call", "tool", "speculated", "branch", "outcome", "error", "started_at"),
    "decisions": ("decision", "branch", "actor", "principal", "approval", "promotion"),
    "effects": ("effect", "state", "tool", "amount", "taken", "unit", "ref"),
    "breaks": ("key", "state", "detail", "accepted_by", "accepted_until", "accepted_reason"),
    "policy_tools": ("generation", "tool", "class", "needs_approval", "actor", "evidence"),
}


def show(
    context: typer.Context,
    id: Annotated[str, typer.Argument(help="Any receipt, run, effect, break or trace id.")],
    json: Json = False,
    as_of: AsOf = None,
    kafka: Kafka = None,
    topic: Topic = None,
) -> None:
    """Tell the story of a ticket, hold, run, decision, receipt, effect, violation or break.

    Example: specledger show seat-12a
    """
    try:
        story = read_story(context, id, as_of, kafka, topic)
    except Refusal as refusal:
        is_unknown = refusal.code == Code.NOT_FOUND and kafka is None and topic is None
        if not (is_unknown and (ticket := _ticket_in_journals(context, id))):
            raise
        story = read_story(context, ticket, as_of)
        story.id, story.kinds = id, ["reference"]
    if json:
        output.print_json(story)
        return
    output.say(f"{id}: {', '.join(story.kinds) or 'named only in refusals'}")
    if story.conversation:
        _print_conversation(story)
    shown = condensed(story)
    for view, columns in _SECTIONS.items():
        if rows := getattr(shown, view):
            output.say()
            output.print_rows(rows, columns, json=False)
    print_history(shown)
    if left_out := len(story.history) - len(shown.history):
        output.say()
        events = output.count(left_out, "more event")
        output.say(f"The calls and guesses have {events}: add --json, or use `history --run`.")


def read_story(
    context: typer.Context,
    id: str,
    as_of: str | None = None,
    kafka: str | None = None,
    topic: str | None = None,
) -> Story:
    point = parse_as_of(as_of)
    with open_source(context, kafka, topic) as source, output.progress_bar("Reading") as progress:
        return story_of(*source, id, point, progress)


def _ticket_in_journals(context: typer.Context, reference: str) -> str | None:
    """The log lacks the references that only a provider's file has, such as a second charge's."""
    tickets = {row.ticket for row in rows_about(home_of(context), reference)}
    return tickets.pop() if len(tickets) == 1 else None


def _print_conversation(story: Story) -> None:
    ways = Counter(row["how"] for row in story.conversation)
    output.say(", ".join(f"{how}: {number:,}" for how, number in ways.most_common()))
    output.say()
    output.print_rows(story.conversation, CONVERSATION_COLUMNS, json=False)


def print_history(story: Story) -> None:
    output.say()
    output.print_rows(story.history, HISTORY_COLUMNS, json=False)
